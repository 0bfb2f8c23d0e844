// A person approves, reviews and undoes.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";

import { arrives, button, finish, follow, go, inside, link, origin, page, picture, real, rows, sees, sh } from "./support.mjs";

await page.goto(link);
await sees("Nothing waits for you");

// The feed is live unless it is paused, and names are text.
const markup = "<img src=x onerror=document.title=1>";
await go("3", "Feed");
await page.keyboard.press("p");
inside(`echo three >> src/a.txt; printf '%s\\n' '${markup}' > 'src/${markup}\u202e&#%.txt'`);
for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/nav");
assert.doesNotMatch(await page.textContent("main"), /a\.txt/);
await page.keyboard.press("p");
await sees("src/a.txt");
await follow(markup);
await sees(`+${markup}`, ".diff");
await sees("\\u{202e}&#%.txt", "h1");
await follow("History of this path");
await arrives("Feed");
assert.equal((await rows("main")).length, 1);
assert.equal(await page.locator("main img").count(), 0);

// A proposal is approved by keyboard alone, and what is signed is what was shown.
const proposal = (scope) =>
  `---\nSCOPE: [${scope}]\nPURPOSE: Mend the <b>tests</b>\n---\n\n<script>alert(1)</script>\n<!-- \u202e -->\n`;
sh("mkdir -p docs/planning");
writeFileSync("docs/planning/mend.md", proposal('tests/, "!tests/c.py", new/'));
await go("2", "Waiting for you");
await sees("Mend the <b>tests</b>");
await page.keyboard.press("j");
await go("Enter", "Mend the <b>tests</b>");
assert.deepEqual(await page.locator("#covers li").allTextContents(), ["tests/a.py", "tests/b.py"]);
assert.deepEqual(await page.locator("mark").allTextContents(), ["\\u{202e}"]);
await picture("proposal");
const shown = (await page.locator(".document").textContent()).replace("\\u{202e}", "\u202e");
writeFileSync("docs/planning/mend.md", proposal('"**"'));
for (const key of ["j", "j", "Enter"]) await page.keyboard.press(key);
await sees("Approved as plan", "#notice");
const id = createHash("sha256").update(shown).digest("hex");
assert.equal(real(`docs/plans/${id}.md`), shown);

// A proposal that is withdrawn while it is read is not signed.
await go("2", "Waiting for you");
await page.locator("a.row").click();
await sees("Proposed in");
sh("rm docs/planning/mend.md");
await button("Approve").click();
await sees("has been withdrawn", "#notice");

// Waiting changes are accepted and rejected, and a scope is widened.
inside("sed -i '1i // TODO: agreed' src/lib.rs");
inside("echo changed > locked/a.txt");
inside("echo x >> Cargo.toml");
await go("1", "Overview");
await sees("3", ".badge");
await picture("overview");
await go("2", "Waiting for you");
await follow("src/lib.rs");
await sees("+// TODO: agreed", ".added");
await sees("Accepting it waives stub.marker at line 1");
await picture("change");
await button("Accept").click();
await sees("Accepted, and landed", "#notice");
assert.match(real("src/lib.rs"), /^\/\/ TODO: agreed\n/);
await arrives("Waiting for you");
await follow("locked/a.txt");
await sees("-locked", ".removed");
await page.getByLabel("Why you reject it").fill("Not <b>now</b> & never");
await button("Reject").click();
await sees("Rejected", "#notice");
assert.match(sh("kaizafs log --json"), /Not <b>now<\/b> & never/);
assert.equal(real("locked/a.txt"), "locked\n");
await arrives("Waiting for you");
await follow("Cargo.toml");
await follow("Extend the plan");
await sees("What it adds");
await button("Approve").click();
await sees("in place of");
inside("echo '# more' >> Cargo.toml");
assert.match(real("Cargo.toml"), /# more\n$/);

// The counts are those of `status --json`.
const { counts } = JSON.parse(sh("kaizafs status --json"));
assert.deepEqual([counts.changes, counts.refusals], [4, 3]);
await go("5", "Counts");
await sees("4 changes and 3 refusals");
assert.deepEqual(await rows("#rules"), ["OUT_OF_SCOPE 1", "REVIEW_REQUIRED 1", "STUB_DETECTED stub.marker 1"]);
assert.deepEqual(await rows("#refused"), counts.most_refused.map((it) => `${it.path} ${it.refusals}`));
assert.equal(await page.getByRole("img", { name: "4 changes" }).count(), 2);
await picture("counts");

// The filter narrows the feed.
await go("3", "Feed");
await sees(/accept\s*src\/lib\.rs/, "main tr");
await sees(/reject\s*write locked\/a\.txt/, "main tr");
await picture("feed");
await page.keyboard.press("/");
await page.keyboard.type("locked/\n");
await page.waitForFunction(() => document.querySelectorAll("main tr").length === 1);
await sees("REVIEW_REQUIRED");

// A plan's changes are shown and undone, but for later work.
await page.keyboard.press("Escape");
await go("4", "Plans");
assert.match((await rows("main")).find((row) => row.includes("Cargo.toml")), / 4 3 \S+$/);
await picture("plans");
await page.goto(`${origin}/#/plans/${process.env.PLAN}`);
await sees("4 changes, 3 refusals", "#files");
await picture("plan");
await follow("Diff");
await sees("+three", ".added");
await page.goBack();
sh("echo later >> Cargo.toml");
await follow("Undo");
await sees("Cargo.toml", "tr:has(.warn)");
await picture("undo");
await button("Undo, but keep later work").click();
await sees("Put back 3 paths", "#notice");
assert.equal(sh("git status --porcelain src"), "");
assert.match(real("Cargo.toml"), /# more\nlater\n$/);

// A plan's page follows its task through the phases.
const phases = "[{name: first, scope: [tests/], checks: [test -d tests]}, {name: second, scope: [src/]}]";
const header = `SCOPE: [src/, tests/]\nPURPOSE: In two steps\nPHASES: ${phases}`;
writeFileSync("../phased.md", `---\n${header}\n---\n- [x] Begin\n- [ ] End\n`);
const phased = sh("kaizafs plan approve --yes ../phased.md");
await page.goto(`${origin}/#/plans/${phased}`);
await sees(/^open\s*first/, "#phases tr");
sh(`kaizafs checkpoint ${phased} --phase-done`);
await sees(/^open\s*second/, "#phases tr");
await sees(/^passed\s*test -d tests/, "#checkpoint tr");
await sees(/1 of 2 ticked.*End/, "#checklist");
await picture("phases");

// The theme follows the system's until it is switched.
const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
const light = await background();
await page.emulateMedia({ colorScheme: "dark" });
assert.notEqual(await background(), light);
await page.keyboard.press("t");
assert.equal(await background(), light);
await page.keyboard.press("t");
await page.evaluate(() => delete document.documentElement.dataset.theme);

// A ledger that is altered in place is found out, without being asked for.
sh('kaizafs unmount "$M"; kaizafs verify');
await go("6", "Ledger");
await button("Verify again").click();
await sees(/^verified as of [^,]*$/, ".lead");
await picture("ledger");
const ledger = JSON.parse(sh("kaizafs status --json")).ledger;
writeFileSync(ledger, real(ledger).replace('"path":"src/a.txt"', '"path":"src/b.txt"'), { flag: "r+" });
await sees("not verified", "nav");
await sees("one of the two was changed", "#problems");
await picture("altered");

await finish();
