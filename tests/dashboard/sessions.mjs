// The morning after: sessions, their diffs and their undo, and finding things in the feed.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";

import { arrives, button, finish, follow, go, link, origin, page, picture, real, rows, sees, sh } from "./support.mjs";

const run = (purpose, script, more = "") =>
  sh(`kaizafs ${more} run --scope src/ tests/ --purpose '${purpose}' -- bash -c "${script}" || true`);
const hasRows = (count) => page.waitForFunction((it) => document.querySelectorAll("main tr").length === it, count);

run(
  "Mend the <b>login</b>",
  `echo more >> tests/a.py; echo new > 'src/naïve plan.txt'; sed -i 's/$/\\r/' src/a.txt
   git add -A; git commit -qm 'Mend it'; rm Cargo.toml; exit 3`,
);
sh("git worktree add -q ../side");
run("On the side", "echo side >> tests/b.py; git commit -qam Aside", "-C ../side");

// One refusal is not "1 refusals".
await page.goto(link);
await sees(/^1 refusal$/, ".legend span");
await sees(/^1 open task$/, ".figure");

// The list has each run and mount, in every worktree.
await go("7", "Sessions");
const [mount, side, login] = await rows("main");
assert.match(mount, /^running .* mount/);
assert.match(side, /^exit 0 On the side bash in worktree side 1 commit 1 file/);
assert.match(login, /^exit 3 Mend the <b>login<\/b> bash 1 waiting 1 refused 1 commit 3 files/);
await picture("sessions");

// A session's page leads to its diff, which shows names as they are, and a change of line ends.
await follow("Mend the");
await arrives("Mend the <b>login</b>");
assert.deepEqual(await rows("#files"), ["src/a.txt +2 −2", "src/naïve plan.txt added +1 −0", "tests/a.py +1 −0"]);
await sees("Mend it", "#commits");
await sees("Cargo.toml", "#waiting");
await picture("session");
await follow("Diff");
await sees("src/naïve plan.txt", "h2");
assert.deepEqual(await page.locator(".added:has(mark)").allTextContents(), ["+one\\r", "+two\\r"]);
await sees("line ends change from LF to CRLF");
await picture("session-diff");
await page.goBack();

// The feed narrows to a session, and to part of a path, a pattern or an absolute path.
await follow(/^Feed$/);
await sees("In session");
await sees("tests/a.py");
assert.doesNotMatch(await page.textContent("main"), /b\.py/);
await follow("any session");
await sees(/tests\/b\.py in worktree side/);
const everything = (await rows("main")).length;
const filter = page.locator("#filter");
for (const [typed, found] of [["a.py", 1], ["*.py", 2], [`${process.cwd()}/tests/b.py`, 1], ["tests/**/?.py", 2]]) {
  await filter.fill(typed);
  await filter.press("Enter");
  await hasRows(found);
}
await filter.fill("/etc/passwd");
await filter.press("Enter");
await sees("is outside the workspace");
assert.equal(await filter.inputValue(), "/etc/passwd");
const { width, height } = await filter.boundingBox();
await filter.click({ position: { x: width - 18, y: height / 2 } });
await hasRows(everything);
await page.keyboard.press("Escape");

// A session is undone from its page, in its own worktree.
await go("7", "Sessions");
await follow("On the side");
await follow("Undo");
await sees(/set branch side to/, "main tr");
await picture("session-undo");
await button("Undo").click();
await sees("Put back", "#notice");
await arrives(/^On the side/);
assert.equal(sh("cd ../side; git status --porcelain; git log -1 --format=%s"), "Mend it");
sh("echo mine > tests/a.py");
await go("7", "Sessions");
await follow("Mend the");
await follow("Undo");
await button("Undo, but keep later work").click();
await arrives(/^Mend the/);
assert.deepEqual([real("src/a.txt"), real("tests/a.py")], ["one\ntwo\n", "mine\n"]);

// A long list of files goes on.
run("Many files", "for n in {1..230}; do echo x > src/many\\$n; done");
await go("4", "Plans");
await follow("Many files");
await follow(/^More$/);
await page.waitForFunction(() => document.querySelectorAll("#files tr").length === 230);
await go("7", "Sessions");
await follow("Many files");
await follow(/^More$/);
await sees("+230", "#files h2");

// A session that is killed stops running, though no command has come by to record that.
const doomed = spawn("kaizafs", ["run", "--scope", "src/", "--purpose", "Doomed", "--", "cat"]);
await page.goto(`${origin}/#/sessions`);
await sees(/running\s*Doomed/, "main tr");
doomed.kill("SIGKILL");
await sees(/killed\s*Doomed/, "main tr");
doomed.stdin.end();
await go("1", "Overview");
assert.doesNotMatch(await page.locator(".card", { hasText: "Running" }).textContent(), /Doomed/);
sh("kaizafs status");

await finish();
