//! Hooks, settings and MCP, through the real binary, and with the real agents and MCP client that
//! `scripts/test` installs from `package.json`.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

mod hooks;
mod integrate;
mod logins;
mod mcp;
mod prerequisites;
mod real;
mod real_others;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use support::Project;

/// Puts the npm packages and this directory's scripts in `$DIR/bin`, which is on `PATH` and so is
/// visible to an ordinary user in a sandbox.
fn install_tools(project: &Project) {
    link_in(project, "tests/agents/*.mjs target/agents/node_modules");
}

/// Puts these paths of the repository in `$DIR/bin`, as hard links if it can.
fn link_in(project: &Project, paths: &str) {
    let script =
        format!(r#"cp -al {paths} "$0" 2>/dev/null || cp -a --remove-destination {paths} "$0""#);
    let mut copy = Command::new("bash");
    copy.args(["-c", &script]).arg(project.dir.join("bin")).current_dir(env!("CARGO_MANIFEST_DIR"));
    assert!(copy.status().unwrap().success(), "scripts/test installs {paths}");
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
