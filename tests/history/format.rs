//! A store written by the first release, which every later one must open whole. Its keys guard
//! nothing. To write it anew, run this test with `KAIZA_WRITE_FIXTURE=1`.
//!
//! `killed-1` is another. Its mount was killed with two saves that a `close` had accepted.

use crate::support::Project;
use crate::{planned, session, verified};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/history/store-1");

fn write_fixture() {
    let (project, options) = planned("src/, .env");
    let work = "echo x >> src/a.txt; seq 6000 > src/chunked.txt; echo A=1 > .env; mv src/lib.rs src/main.rs
        ln -s a.txt src/link; chmod +x src/old.rs; echo x >> locked/a.txt || true; git branch kept";
    let session = session(&project, &options, work);
    project
        .sh(&format!(
            "set -e; kaizafs undo src/link --yes; echo y >> src/a.txt; kaizafs adopt --yes; kaizafs plan close {plan}
            rm -rf {FIXTURE}; mkdir -p {FIXTURE}/store; kaizafs diff --session {session} | sha256sum > {FIXTURE}/diff.sha256
            echo {plan} > {FIXTURE}/plan-id; kaizafs status --json | jq -r .trust > {FIXTURE}/workspace-id
            cd {store}; cp -r format device-key hash-key ledger documents git versions.pack {FIXTURE}/store",
            plan = &options[7..],
            store = project.store().display(),
        ))
        .ok();
}

/// A project whose store is a copy of this one.
fn project_with(store: &str) -> Project {
    let project = Project::bare();
    let script = format!(
        r#"set -e; store=$KAIZA_HOME/workspaces/first; mkdir -p $KAIZA_HOME/workspaces .kaiza; cp -r {store} $store
        mkdir -p $store/{{sessions,held,locks,git}}; echo first > .kaiza/ROOT
        jq -n '{{path: env.ROOT, device: 0, ino: 0, born: 0}}' > $store/binding"#
    );
    project.sh(&script).ok();
    project
}

#[test]
fn the_first_releases_journal_replays() {
    let project = project_with(&FIXTURE.replace("store-1", "killed-1"));
    project.sh("kaizafs recover").ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nthree\n");
    assert_eq!(project.sh("test -x src/new.txt && cat src/new.txt").ok(), "new");
    assert_eq!(project.refusals(), [""; 0]);
    verified(&project);
}

#[test]
fn the_first_releases_store_opens_whole() {
    if std::env::var_os("KAIZA_WRITE_FIXTURE").is_some() {
        write_fixture();
    }
    let project = project_with(&format!("{FIXTURE}/store"));
    project
        .sh(&format!(
            r#"set -e; kaizafs log --json | cmp - {FIXTURE}/store/ledger/*.jsonl
            session=$(basename {FIXTURE}/store/git/* .jsonl)
            kaizafs diff --session $session | sha256sum | cmp - {FIXTURE}/diff.sha256
            kaizafs diff --plan $(cat {FIXTURE}/plan-id) | grep -c ^diff | grep -x 6
            kaizafs recover; kaizafs verify --trust $(cat {FIXTURE}/workspace-id)
            git branch kept; kaizafs undo --dry-run --session $session"#
        ))
        .says("remove   .git/refs/heads/kept")
        .ok();
    verified(&project).says("2 plans");
    project
        .sh("echo 2 > $KAIZA_HOME/workspaces/first/format; kaizafs log")
        .exits(3)
        .says("newer kaizafs");
}
