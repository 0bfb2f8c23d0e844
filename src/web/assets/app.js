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
/** What is being traded for a token. The tab may be reloaded again before the answer is here. */
let pass = "";
/** A request has failed, so another program may have the port by now. */
let isCutOff = false;
/** Counts requests for a page, so that a slow answer cannot replace a newer one. */
let turn = 0;
/** The bar as it was when the page was last rendered. */
let renderedAt = "";
/** @type {HTMLInputElement | null} the filter that has asked for the next page */
let filtering = null;
/** @type {WeakMap<HTMLElement, string>} */
const contents = new WeakMap();

/**
 * Shows why there is no page.
 * @param {"locked" | "gone"} why
 */
function halt(why) {
  [nav, notice].forEach((part) => fill(part, ""));
  fill(main, byId(why).innerHTML);
  main.ariaBusy = null;
  document.title = "kaizafs";
}

const isGone = () => contents.get(main) === byId("gone").innerHTML;

/**
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @returns {Promise<string | null>} the body, or null if the tab is locked or cut off
 */
async function ask(method, path, secret = token) {
  if (!secret || (isCutOff && secret === token)) return null;
  const headers = { Authorization: `Bearer ${secret}` };
  try {
    const answer = await fetch(path, { method, headers, keepalive: path === "/leave" });
    if (answer.status !== 401) return await answer.text();
    if (secret === token || secret === pass) {
      token = pass = "";
      halt("locked");
    }
  } catch {
    isCutOff ||= secret === token;
  }
  return null;
}

/** @param {string} text */
async function sha256(text) {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return [...new Uint8Array(hash)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Goes on, once the server has shown that it knows the token. Until then that is not sent. */
async function reconnect() {
  const challenge = crypto.randomUUID();
  const proofs = await fetch(`/proofs/${challenge}`)
    .then((answer) => answer.text())
    .catch(() => "");
  if (!proofs.includes(await sha256(`${challenge} ${await sha256(token)}`))) return halt("gone");
  isCutOff = false;
  if (main.ariaBusy || isGone()) await open();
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
  const typedIn = filtering;
  filtering = null;
  if (!(await render())) return;
  fill(notice, news);
  main.focus({ preventScroll: true });
  // Whoever has emptied the filter, or mistyped it, goes on typing.
  const [field] = /** @type {HTMLInputElement[]} */ (all("#filter"));
  if (typedIn && field && (!field.value || field.ariaInvalid)) {
    field.value = typedIn.value;
    field.focus();
  }
  scrollTo(0, 0);
}

/** A live page is left alone while it is paused, clicked, typed in or selected from. */
function mayRenew() {
  const inUse = main.ariaBusy || all("main:active, input:focus").length > 0 || String(getSelection());
  return all("[data-live]").length > 0 && !inUse && pause.ariaPressed !== "true";
}

async function refresh() {
  if (isCutOff && token) await reconnect();
  const bar = await ask("GET", "/nav");
  if (bar === null || !token) return;
  if (!nav.matches(":active")) fill(nav, bar);
  markPlace();
  if (bar !== renderedAt && mayRenew() && (await render(mayRenew))) renderedAt = bar;
}

/**
 * Trades a code, or the token from before a reload, for a new token.
 * @param {string} secret
 */
async function trade(secret) {
  pass = secret;
  const traded = await ask("POST", "/enter", secret);
  if (pass !== secret) return;
  if (traded === null) return halt("gone");
  [token, pass, isCutOff] = [traded, "", false];
  await open();
  await refresh();
}

/** This site's other tabs. One from which a link has just been opened lets the new tab in. */
const tabs = new BroadcastChannel("tabs");
const tab = crypto.randomUUID();
/** @type {{ hash: string, until: number }[]} the links that may be opening in new tabs */
let opening = [];

/** @param {MouseEvent} event */
function expectTab({ target, type, ctrlKey, metaKey, shiftKey }) {
  const link = target instanceof Element && target.closest("a");
  const mayOpen = type !== "click" || ctrlKey || metaKey || shiftKey;
  if (link && mayOpen) opening.push({ hash: link.hash, until: Date.now() + 30_000 });
}

/** @param {MessageEvent<{ tab: string, hash?: string, code?: string }>} message */
async function hear({ data }) {
  if (data.code) return data.tab === tab && !token && !pass ? trade(data.code) : undefined;
  opening = opening.filter((link) => link.until > Date.now());
  const at = opening.findIndex((link) => link.hash === data.hash);
  if (at < 0) return;
  opening.splice(at, 1);
  const code = await ask("POST", "/invite");
  if (code) tabs.postMessage({ tab: data.tab, code });
}

async function enter() {
  const code = location.hash.match(/^#code=(\w+)$/)?.[1];
  const secret = code ?? sessionStorage.getItem("pass");
  sessionStorage.removeItem("pass");
  if (code) history.replaceState(null, "", "#/");
  if (secret) return trade(secret);
  tabs.postMessage({ tab, hash: location.hash });
  await sleep();
  if (!token && !pass) halt("locked");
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

addEventListener("click", expectTab);
addEventListener("auxclick", expectTab);
addEventListener("contextmenu", expectTab);
tabs.addEventListener("message", (message) => void hear(message));

/** @param {HTMLInputElement} input */
function filter(input) {
  if (!input.dataset.link) return;
  filtering = input;
  location.hash = input.dataset.link + encodeURIComponent(input.value.trim());
}

// A filter that is emptied, as by its ×, is off at once.
addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.defaultValue && !target.value) filter(target);
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLInputElement) {
    if (key === "Enter") filter(target);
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
  // A token is stored only if the server can be told to end its use. One failed request does not
  // rule that out, since leaving a page drops its requests.
  if (isGone()) token = "";
  isCutOff = false;
  if (token || pass) sessionStorage.setItem("pass", token || pass);
  void ask("POST", "/leave");
  token = pass = "";
});
void (async () => {
  for (;;) await sleep().then(refresh);
})();
