//! Linked git worktrees share the repository's trust, policy and plans.

use crate::support::Project;

#[test]
fn a_worktree_elsewhere_needs_no_init() {
    let project = Project::new();
    let plan = project.approve("src/");
    project
        .sh(&format!(
            "git worktree add -q ../tree && mkdir ../m && kaizafs -C ../tree mount $M --plan {plan}"
        ))
        .ok();
    project
        .inside(
            "echo x >> src/a.txt && git commit -qam More && test -z \"$(git status --porcelain)\"",
        )
        .ok();
    project.inside("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
    project.sh(&format!("kaizafs plan extend {plan} locked/ && echo x >> $M/locked/a.txt && kaizafs -C ../tree verify")).ok();
    assert_eq!(
        (project.read("../tree/src/a.txt"), project.read("src/a.txt")),
        ("one\ntwo\nx\n".into(), "one\ntwo\n".into())
    );
    assert_eq!(
        project.ledger().iter().find(|entry| entry["tool"] == "write").unwrap()["worktree"],
        "tree"
    );
}

#[test]
fn a_nested_worktree_is_made_and_removed_without_scope_and_has_the_scope_inside() {
    let (project, _) = Project::mounted("src/");
    project.sh("mkdir .claude; echo {} > .claude/settings.json; ln -s a.txt locked/link; git add -A; git commit -qm More; echo work >> locked/a.txt").ok();
    project.inside("git worktree add -q .claude/worktrees/task").ok();
    let inside = |script: &str| project.inside(&format!("cd .claude/worktrees/task && {script}"));
    assert_eq!(inside("git status --porcelain; cat locked/link").ok(), "locked");
    inside("sed -i s/1/2/ src/old.rs && mkdir target && echo '// TODO' > target/x.rs && git commit -qam More").ok();
    inside("echo x >> locked/a.txt")
        .refused("OUT_OF_SCOPE")
        .says("refused .claude/worktrees/task/locked/a.txt");
    inside("echo '// TODO' >> src/lib.rs").refused("STUB_DETECTED");
    inside("echo [] > .claude/settings.json").refused("PROTECTED_PATH");
    project.inside("git merge -q task && git worktree remove .claude/worktrees/task && test ! -e .claude/worktrees/task").ok();
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_worktree_does_not_unprotect_what_lies_below_its_root() {
    let (project, _) = Project::mounted("\"**\"");
    project
        .inside(
            "mkdir workflows; echo 'on: push' > workflows/ci.yml; git add -A; git commit -qm More",
        )
        .ok();
    project.inside("git worktree add -q --detach .github").refused("PROTECTED_PATH");
    project.inside("git worktree add -q --no-checkout --detach .github && mkdir .github/workflows && echo x > .github/workflows/ci.yml").refused("PROTECTED_PATH");
}

#[test]
fn a_worktree_with_no_docs_takes_proposals() {
    Project::new().sh("git worktree add -q ../tree && cd ../tree && kaizafs plan new --purpose Try --scope src/").ok();
}

#[test]
fn a_directory_that_has_files_cannot_be_passed_off_as_a_worktree() {
    let (project, _) = Project::mounted("src/");
    project.sh("mkdir locked/src; echo old > locked/src/b.txt").ok();
    project.inside("git worktree add -q nested; echo $PWD/locked/.git > .git/worktrees/nested/gitdir; mkdir .git/worktrees/new").ok();
    project
        .inside("cp nested/.git .git/copy && mv .git/copy locked/.git")
        .refused("PROTECTED_PATH");
    project.inside("echo x >> locked/src/b.txt").refused("OUT_OF_SCOPE");
}
