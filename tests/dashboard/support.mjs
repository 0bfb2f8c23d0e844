// Starts the dashboard and Chromium, in a project that dashboard.rs has mounted at $M under $PLAN.
// With SCREENSHOTS=DIR each picture is left there.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(`${process.env.TOOLS}/`)("playwright-core");

export const sh = (script) => execFileSync("bash", ["-ec", script], { encoding: "utf8", stdio: "pipe" }).trim();
export const inside = (script) => sh(`cd "$M"; ${script} || true; kaizafs status`);
export const real = (path) => readFileSync(path, "utf8");

export const ui = spawn("kaizafs", ["ui"], { stdio: ["pipe", "pipe", "inherit"] });
process.on("exit", () => ui.kill());
export const links = createInterface({ input: ui.stdout })[Symbol.asyncIterator]();
export const link = (await links.next()).value;
export const origin = new URL(link).origin;

const browser = await chromium.launch({
  executablePath: sh("command -v chromium || command -v chromium-browser || command -v google-chrome"),
  args: ["--disable-gpu", "--disable-quic"],
});
export const context = await browser.newContext({ viewport: { width: 1200, height: 760 } });
context.setDefaultTimeout(120_000);
export const page = await context.newPage();
const faults = [];
export const tokens = new Set();
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
page.on("request", (request) => {
  if (!request.url().startsWith(origin)) faults.push(request.url());
  if (request.url().endsWith("/nav")) tokens.add(request.headers().authorization);
});

export const sees = (text, where = "main") => page.locator(where, { hasText: text }).first().waitFor();
export const button = (name) => page.getByRole("button", { name, exact: true });
export const follow = (name) => page.locator("main a", { hasText: name }).first().click();
export const rows = async (table) =>
  (await page.locator(`${table} tr`).allInnerTexts()).map((row) => row.trim().replace(/\s+/g, " "));

export async function arrives(heading) {
  await sees(heading, "main:not([aria-busy]) h1");
}

/** Presses a key that opens a page. The bar, whose links have such keys, arrives after the first page. */
export async function go(key, heading) {
  await page.locator("#nav [data-key]").first().waitFor();
  await page.keyboard.press(key);
  await arrives(heading);
}

/** Fails if anything on the page is cut off at a phone's width. */
export async function picture(name) {
  const wide = page.viewportSize();
  await page.setViewportSize({ width: 390, height: 760 });
  const isCut = (parts) => parts.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText);
  assert.deepEqual(await page.locator("html, .card").evaluateAll(isCut), [], name);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-phone.png` });
  await page.setViewportSize(wide);
  for (const colorScheme of process.env.SCREENSHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png` });
  }
}

export async function finish() {
  ui.kill();
  assert.deepEqual(faults, []);
  await browser.close();
}
