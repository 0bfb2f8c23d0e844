// The server renders every page. This keeps the token, swaps pages in, and handles the keys.

const sleep = () => new Promise((wake) => setTimeout(wake, 1000));

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [main, nav, notice, pause] = [byId("main"), byId("nav"), byId("notice"), byId("pause")];

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
const all = (selector, within = document) =>
  /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/** In memory only: a browser writes its storage to disk, and sends cookies to every port. */
let token = "";
/** Counts requests for a page, so that a slow answer cannot replace a newer one. */
let turn = 0;
/** The bar as it was when the page was last rendered. */
let renderedAt = "";
/** @type {WeakMap<HTMLElement, string>} */
const contents = new WeakMap();

/**
 * Ends the tab's use of the server. Another program may take over the port.
 * @param {"locked" | "gone"} why
 */
function stop(why) {
  token = "";
  [nav, notice].forEach((part) => fill(part, ""));
  fill(main, byId(why).innerHTML);
  document.title = "kaizafs";
}

/**
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @returns {Promise<string | null>} the body, or null once the tab has stopped
 */
async function ask(method, path, secret = token) {
  if (!secret) return null;
  const headers = { Authorization: `Bearer ${secret}` };
  const send = () => fetch(path, { method, headers, keepalive: path === "/leave" });
  // A browser also drops requests when the network changes, or when the tab begins to reload.
  const again = () => (method === "GET" ? sleep().then(send) : Promise.reject());
  const answer = await send()
    .catch(again)
    .catch(() => null);
  if (answer && answer.status !== 401) return answer.text().catch(() => null);
  if (secret === token || path === "/enter") stop(answer ? "locked" : "gone");
  return null;
}

/**
 * Replaces what a part shows, if it differs, and keeps the focus on the same link or button.
 * @param {HTMLElement} part
 * @param {string} html
 */
function fill(part, html) {
  if (contents.get(part) === html) return;
  /** @param {Element} it */
  const name = (it) => `${it.className} ${it.getAttribute("href") ?? it.getAttribute("data-act")}`;
  const focused = all(":focus", part).map(name)[0];
  contents.set(part, html);
  part.innerHTML = html;
  all("a, button", part)
    .find((it) => name(it) === focused)
    ?.focus({ preventScroll: true });
}

function markPlace() {
  const section = `#/${location.hash.split(/[/?]/)[1] ?? ""}`;
  for (const link of all("a", nav)) {
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
  }
  const waiting = Number(all("nav")[0]?.dataset.waiting);
  document.title = `${waiting ? `(${waiting}) ` : ""}${all(".name")[0]?.textContent ?? ""} · kaizafs`;
}

/**
 * @param {() => boolean} [wanted] asked once the answer is here
 * @returns {Promise<boolean>} whether it is shown
 */
async function render(wanted = () => true) {
  const mine = ++turn;
  const html = await ask("GET", `/view/${location.hash.slice(2)}`);
  if (html === null || mine !== turn || !token || !wanted()) return false;
  fill(main, html);
  main.ariaBusy = null;
  return true;
}

/** Opens the page that the address names. */
async function open(news = "") {
  if (!token) return;
  main.ariaBusy = "true";
  markPlace();
  if (!(await render())) return;
  fill(notice, news);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** A live page is left alone while it is paused, clicked, typed in or selected from. */
function mayRenew() {
  const inUse = main.ariaBusy || all("main:active, input:focus").length > 0 || String(getSelection());
  return all("[data-live]").length > 0 && !inUse && pause.ariaPressed !== "true";
}

async function refresh() {
  const bar = await ask("GET", "/nav");
  if (bar === null || !token) return;
  if (!nav.matches(":active")) fill(nav, bar);
  markPlace();
  if (bar !== renderedAt && mayRenew() && (await render(mayRenew))) renderedAt = bar;
}

/** Trades the link's code, or the token from before a reload, for a new token. */
async function enter() {
  const code = location.hash.match(/^#code=(\w+)$/)?.[1];
  const secret = code ?? sessionStorage.getItem("pass");
  sessionStorage.removeItem("pass");
  if (code) history.replaceState(null, "", "#/");
  if (!secret) return stop("locked");
  token = (await ask("POST", "/enter", secret)) ?? "";
  await open();
  await refresh();
}

/** @param {HTMLElement} button */
async function act(button) {
  const buttons = /** @type {HTMLButtonElement[]} */ (all("button", main));
  buttons.forEach((it) => (it.disabled = true));
  button.ariaBusy = "true";
  const [reason] = /** @type {HTMLInputElement[]} */ (all("input[name=reason]", main));
  const query = reason?.value ? `?reason=${encodeURIComponent(reason.value)}` : "";
  const html = await ask("POST", `/act/${button.dataset.act}${query}`);
  buttons.forEach((it) => (it.disabled = false));
  button.ariaBusy = null;
  if (html === null) return;
  fill(notice, html);
  const next = all("[data-next]", notice)[0]?.dataset.next;
  if (!next) return button.focus();
  history.replaceState(null, "", `#${next}`);
  await open(html);
  await refresh();
}

/** @param {number} by */
function step(by) {
  const stops = all("a.row, summary, .button, button", main);
  const at = stops.findIndex((it) => it === document.activeElement);
  stops[Math.max(0, at + by)]?.focus();
}

addEventListener("click", ({ target, detail }) => {
  const button = target instanceof Element && target.closest("button[data-act]");
  // The second half of a double click may land on a page that the first half opened.
  if (button instanceof HTMLElement && detail < 2) void act(button);
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLInputElement) {
    if (key === "Enter" && target.dataset.link) location.hash = target.dataset.link + encodeURIComponent(target.value.trim());
    if (key === "Escape") main.focus();
    return;
  }
  if (key === "j" || key === "k") return step(key === "j" ? 1 : -1);
  if (key === "/" && all("#filter").length > 0) {
    event.preventDefault();
    return byId("filter").focus();
  }
  all("[data-key]")
    .find((it) => it.dataset.key === key)
    ?.click();
});

pause.addEventListener("click", () => (pause.ariaPressed = String(pause.ariaPressed !== "true")));

const theme = document.documentElement.dataset;
theme.theme = localStorage.getItem("theme") ?? "";
byId("theme").addEventListener("click", () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  theme.theme = (theme.theme || usual) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", theme.theme);
});

addEventListener("hashchange", () => void (location.hash.startsWith("#code=") ? enter() : open()));
addEventListener("pageshow", () => void enter());
addEventListener("pagehide", () => {
  sessionStorage.setItem("pass", token);
  void ask("POST", "/leave");
  token = "";
});
void (async () => {
  for (;;) await sleep().then(refresh);
})();
