//! Git in a run, where the repository is a submodule or uses Git LFS.

use super::run;
use crate::support::Project;

#[test]
fn a_submodule_can_be_a_workspace() {
    let project = Project::bare();
    project
        .sh("git clone -q --no-local . ../upstream
        git -c protocol.file.allow=always submodule -q add ../upstream sub; git commit -qm Sub
        cd sub; kaizafs init")
        .ok();
    let in_run = |script: &str| {
        project
            .sh(&format!("cd sub; kaizafs run --scope src/ --purpose work -- bash -ec '{script}'"))
    };
    in_run(
        "git switch -qc work; echo x >> src/a.txt; git commit -qam Work; git rebase -qf HEAD~
        git config user.name Agent; git remote add other https://example.invalid/a",
    )
    .ok();
    assert_eq!(project.sh("git -C sub log -1 --format=%s; git -C sub status -s").ok(), "Work");
    project
        .sh("cd sub; kaizafs verify --git main..work && kaizafs adopt")
        .says("nothing to adopt")
        .ok();

    // Its git directory is guarded like any other, and the superproject's is out of reach.
    in_run("git config core.fsmonitor ./watch").refused("PROTECTED_PATH");
    in_run("cp src/a.txt $(git rev-parse --git-dir)/hooks/pre-commit").refused("PROTECTED_PATH");
    in_run("git rm -q locked/a.txt").refused("OUT_OF_SCOPE");
    in_run("echo x > ../.git/hooks/pre-commit || true").ok();
    project.sh("test ! -e .git/hooks/pre-commit && test -z \"$(git -C sub status -s)\"").ok();
}

#[test]
fn an_auditor_can_read_a_repository_that_uses_lfs() {
    let project = Project::new();
    project
        .sh("git lfs install; git lfs track '*.bin'; seq 9 | tee src/a.bin > src/b.bin
        git add -A; git commit -qm Large; touch -d 2001-01-01 src/a.bin; echo more >> src/b.bin")
        .ok();
    let files = "find .git/lfs -type f | sort";
    let before = project.sh(files).ok();
    let status = run(&project, "--role auditor", "git status -s && git diff --name-only");
    assert_eq!(status.ok(), "M src/b.bin\nsrc/b.bin");
    assert_eq!(project.sh(files).ok(), before);
}

#[test]
fn a_repository_whose_objects_are_hard_linked_can_be_cloned() {
    let project = Project::new();
    project.sh("git clone -q . ../linked").ok();
    let clone = "git clone -q . target/clone && git -C target/clone fsck";
    run(&project, "--scope src/ --purpose Work", clone).ok();
}
