// Two runs have worked apart. One is merged, and the other, which then conflicts, is discarded.

import assert from "node:assert/strict";

import { arrives, button, finish, follow, link, page, picture, real, sees, sh } from "./support.mjs";

for (const name of ["first", "second"]) {
  sh(`kaizafs run --worktree ${name} --scope src/ --purpose 'Add a line' -- sh -c 'echo ${name} >> src/a.txt'`);
}

await page.goto(link);
await page.locator("#nav a", { hasText: "Worktrees" }).click();
await arrives("Worktrees");
await sees("with second");
await picture("worktrees");

await follow(/^first$/);
await arrives("Worktree first");
await picture("worktree");
await button("Merge into this tree").click();
await sees("Merged first", "#notice");
assert.equal(real("src/a.txt"), "one\ntwo\nfirst\n");

await follow(/^second$/);
await arrives("Worktree second");
await sees("with this tree");
assert.equal(await button("Merge into this tree").count(), 0);
await button("Discard").click();
await sees("There are no worktrees");
assert.equal(real("src/a.txt"), "one\ntwo\nfirst\n");

await finish();
