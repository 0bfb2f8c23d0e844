//! Colour, and readers that go away.

use std::io::Write;

use crate::pty::Terminal;
use crate::support::{Project, eventually};

/// With one change that landed, one that was refused, and a proposal.
fn eventful() -> (Project, String) {
    let (project, plan) = Project::mounted("src/");
    project
        .inside("sed -i s/two/2/ src/a.txt && kaizafs plan new --purpose More --scope tests/")
        .ok();
    project.inside("echo '// TODO' >> src/lib.rs").refused("STUB_DETECTED");
    project.unmount();
    (project, plan)
}

#[test]
fn colour_is_for_terminals_and_adds_no_words() {
    let (project, plan) = eventful();
    let script = format!(
        "kaizafs log; kaizafs diff --plan {plan}; kaizafs review --list; kaizafs check src
        kaizafs verify; kaizafs plan show abcdef; kaizafs why; true"
    );
    let shown = |settings: &str| {
        Terminal::start(project.command(&format!("export {settings}; {script}"))).finish()
    };
    let (coloured, plain) = (shown("TERM=xterm"), shown("TERM=xterm NO_COLOR=1"));
    for styled in [
        "\x1b[31mrefused\x1b[0m",
        "\x1b[1m--- a/src/a.txt\x1b[0m",
        "\x1b[31m-two\x1b[0m",
        "\x1b[32m+2\x1b[0m",
        "\x1b[32m+// TODO\x1b[0m",
        "\x1b[32mVerified\x1b[0m",
        "\x1b[31mkaizafs: refused (PLAN_NOT_FOUND)\x1b[0m",
    ] {
        assert!(coloured.contains(styled), "no {styled:?} in {coloured}");
    }
    assert_eq!(regex::Regex::new("\x1b\\[[0-9]*m").unwrap().replace_all(&coloured, ""), plain);
    assert_eq!(shown("TERM=dumb"), plain);

    let piped = project.sh(&format!("export TERM=xterm; {script}"));
    assert!(!(piped.stdout + &piped.stderr).contains('\x1b'));
    project.sh("CLICOLOR_FORCE=1 kaizafs log").says("\x1b[31mrefused");
    assert!(!project.sh("CLICOLOR_FORCE=1 kaizafs log --json").ok().contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_quiet_and_changes_no_verdict() {
    let (project, plan) = eventful();
    let closed = || {
        let (_, mut pipe) = std::io::pipe().unwrap();
        // Another test's child has the other end until its `exec`.
        assert!(eventually(|| pipe.write(b"-").is_err()));
        pipe
    };
    for (arguments, status) in [
        ("--help", 0),
        ("log", 0),
        ("log --json", 0),
        ("log --follow --since 2200-01-01", 0),
        ("diff --plan $PLAN", 0),
        ("report $PLAN", 0),
        ("status", 0),
        ("plan list --json", 0),
        ("policy show", 0),
        ("review", 0),
        ("review --wait", 0),
        ("verify", 0),
        ("verify --trust $PLAN", 1),
        ("check src", 1),
        ("completions zsh", 0),
        ("manual", 0),
        ("demo", 0),
    ] {
        let mut command = project.command(&format!("PLAN={plan}; kaizafs {arguments}"));
        let output = command.stdout(closed()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &*said), (Some(status), ""), "{arguments}");
    }

    // A question that nobody can see has no answer.
    let mut approve = project.command("echo y | kaizafs plan approve docs/planning/more.md");
    assert_eq!(approve.stderr(closed()).status().unwrap().code(), Some(1));
    assert!(!project.sh("kaizafs plan list").ok().contains("More"));
}
