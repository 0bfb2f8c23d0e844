// Which tabs are let in, and that one stays in.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { arrives, context, finish, go, link, links, origin, page, sees, tokens, ui } from "./support.mjs";

// The link lets one tab in, and leaves nothing where a browser would store it.
await page.goto(link);
await sees("Nothing waits for you");
await sees("verified", "nav .good");
assert.equal(page.url(), `${origin}/#/`);
assert.deepEqual(await context.cookies(), []);
assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
const second = await context.newPage();
await second.goto(link);
await second.getByText("This tab needs a new link").waitFor();
ui.stdin.write("\n");
await second.goto((await links.next()).value);
await second.getByText("Nothing waits for you").waitFor();
await second.close();

// A reload goes on, under a new token.
await page.reload();
await sees("verified", "nav .good");
assert.equal(tokens.size, 2);
const [spent] = tokens;
assert.equal((await fetch(`${origin}/nav`, { headers: { authorization: spent } })).status, 401);

// So does one that comes before the last has its answer, whether or not the server has seen that.
for (const isSeen of [true, false]) {
  const held = new Promise((hold) => {
    const loseAnswer = async (route) => {
      const headers = { authorization: route.request().headers().authorization, origin };
      hold(isSeen && (await fetch(`${origin}/enter`, { method: "POST", headers })));
    };
    void page.route("**/enter", loseAnswer, { times: 1 });
  });
  await page.reload();
  await held;
  await page.reload();
  await arrives("Overview");
}
for (let reloads = 0; reloads < 16; reloads++) await page.reload();
await sees("verified", "nav .good");

// Back works long after the tab was left, when what it stored is of no use to another program.
await page.goto("about:blank");
await sleep(11_000);
const headers = { authorization: [...tokens].at(-1), origin };
assert.equal((await fetch(`${origin}/enter`, { method: "POST", headers })).status, 401);
await page.goBack();
await arrives("Overview");
assert.equal(await page.evaluate(() => sessionStorage.length), 0);

// A link opens in a new tab. A tab that nobody has opened so stays out.
for (const how of [{ modifiers: ["Control"] }, { button: "middle" }]) {
  const opened = context.waitForEvent("page");
  await page.locator("nav a", { hasText: "Plans" }).click(how);
  const tab = await opened;
  await tab.locator("h1", { hasText: "Plans" }).waitFor();
  await tab.close();
}
const stranger = await context.newPage();
await stranger.goto(`${origin}/#/plans`);
await stranger.getByText("This tab needs a new link").waitFor();
await stranger.close();

// The tab waits out a lost connection.
await go("3", "Feed");
await context.setOffline(true);
await sees("The dashboard has stopped answering");
await sleep(4000);
await context.setOffline(false);
await arrives("Feed");

// Whatever has the port after that gets no token, and is not shown.
await context.setOffline(true);
await sees("The dashboard has stopped answering");
const sent = [];
await page.route("**/*", (route) => {
  sent.push(route.request().headers().authorization);
  return route.fulfill({ body: "<h1>Type your passphrase</h1>" });
});
await context.setOffline(false);
await page.goto(`${origin}/#/plans`);
for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/proofs/*");
assert.deepEqual([...new Set(sent)], [undefined]);
await sees("The dashboard has stopped answering");
await page.unrouteAll();
await arrives("Plans");

// A tab that cannot give notice stores no token.
ui.kill();
await sees("The dashboard has stopped");
await page.evaluate("dispatchEvent(new Event('pagehide'))");
assert.equal(await page.evaluate(() => sessionStorage.length), 0);
await finish();
