//! Times the commands on a generated ledger: `cargo bench --bench history [-- ENTRIES]`.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a measurement, not the product")]

#[path = "../support/mod.rs"]
mod support;

use std::time::Instant;

use kaizafs::ledger::{Actor, Entry, FileMode, Home, Tool, Version};
use kaizafs::types::RelPath;
use kaizafs::workspace::{Site, Workspace};
use support::Project;

const FILES: usize = 20_000;
/// About what a busy session lands between two seals.
const SEAL_EVERY: usize = 1000;

fn generate(project: &Project, plan: &str, entries: usize) {
    let site = Site::find(&Home::at(project.dir.join("kaiza")), &project.root).unwrap();
    let workspace = Workspace::open(site).unwrap();
    let (law, plan) = (workspace.law().unwrap(), plan.parse().unwrap());
    let authority = vec![law.state.policy_source.unwrap().statement, law.state.newest.unwrap()];
    let mut held = vec![None; FILES];
    for first in (0..entries).step_by(SEAL_EVERY) {
        let write = |number: usize| {
            let text = format!("pub const VALUE: usize = {number};\n").into_bytes();
            let content = Some(workspace.versions.put(&text).unwrap());
            let (file, after) =
                (number % FILES, Some(Version { mode: FileMode(0o100644), content }));
            let path = RelPath::ROOT.join(format!("src/module{}/file{file}.rs", file % 200));
            let entry = Entry {
                plan_hash: Some(plan),
                authority: authority.clone(),
                actor: Some(Actor { uid: 1000, pid: 4242, program: "node".into() }),
                session: format!("{:012x}", (number / 5000 + 1) << 24),
                ..Entry::at(Tool::Write, &path)
            };
            entry.between(std::mem::replace(&mut held[file], after), after)
        };
        let mut batch: Vec<_> = (first..first + SEAL_EVERY).map(write).collect();
        workspace.lock().unwrap().append(&mut batch).unwrap();
        workspace.seal().unwrap();
    }
}

fn main() {
    let entries = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let project = Project::new();
    let plan = project.approve("src/");
    generate(&project, &plan, entries);
    println!("{entries} entries, {} MB", project.ledger_path().metadata().unwrap().len() >> 20);
    for command in [
        "status".to_owned(),
        "log -n 50".into(),
        format!("log -n 50 --plan {plan}"),
        "log --path src/module7/file7.rs".into(),
        "log -n 50 --path src/module7".into(),
        "log -n 50 --path src".into(),
        "log --session 000001".into(),
        "log --result refused".into(),
        "log -n 50 --since 1d".into(),
        "log --until 2020-01-01".into(),
        "diff --entry 500".into(),
        format!("diff --plan {plan} src/module7/file7.rs"),
        "verify".into(),
    ] {
        let time = |_| {
            let start = Instant::now();
            let ran = project.sh(&format!("TIMEFORMAT='%U+%S'; time kaizafs {command} >/dev/null"));
            ran.ok();
            (start.elapsed(), ran.stderr)
        };
        let (best, cpu) = (0..3).map(time).min().unwrap();
        println!("{:6} ms  (CPU {} s)  {command:.50}", best.as_millis(), cpu.trim());
    }
}
