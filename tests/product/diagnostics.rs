//! What a command says about itself: whom it waits for, and what `KAIZA_LOG` asks for.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Project, eventually};

/// Runs `command` while a suspended process has the lock that the Python code in `take` takes.
fn waits_for_a_suspended_process(project: &Project, take: &str, command: &str, what: &str) {
    let script = format!(
        "cd {}; python3 -c 'import fcntl, os, signal, sqlite3\n{take}\n\
         print(os.getpid(), flush=True); os.kill(os.getpid(), signal.SIGSTOP)'",
        project.store().display()
    );
    let mut owner = project.command(&script).stdout(Stdio::piped()).spawn().unwrap();
    let pid = BufReader::new(owner.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(eventually(|| fs::read_to_string(format!("/proc/{pid}/stat"))
        .unwrap()
        .contains(") T ")));

    let mut waiter = project.command(command);
    let mut waiter = waiter.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(waiter.stderr.take().unwrap()).lines().map(Result::unwrap);
    let said = lines
        .by_ref()
        .skip_while(|line| !line.contains("waiting for"))
        .take(2)
        .collect::<Vec<_>>()
        .join("\n");
    project.sh(&format!("kill -CONT {pid}")).ok();
    assert!(said.starts_with(&format!("kaizafs: waiting for {what}, which python")), "{said}");
    assert!(said.contains("suspended") && said.contains(&format!("kill -CONT {pid}")), "{said}");
    assert_eq!(lines.filter(|line| line.contains("waiting for")).count(), 0);
    assert!(waiter.wait().unwrap().success() && owner.wait().unwrap().success());
}

#[test]
fn a_command_says_whom_it_waits_for_and_then_goes_on() {
    let project = Project::new();
    let flock = r#"f = open("versions.users"); fcntl.flock(f, fcntl.LOCK_EX)"#;
    waits_for_a_suspended_process(&project, flock, "kaizafs status", "the file versions");
    let sqlite = r#"db = sqlite3.connect("ledger.index"); db.execute("BEGIN IMMEDIATE")"#;
    let changes = "kaizafs run --scope src/ --purpose Wait -- true";
    waits_for_a_suspended_process(&project, sqlite, changes, "an index of the store");
}

#[test]
fn a_session_logs_to_the_store_and_leaves_the_terminal_to_its_command() {
    let project = Project::new();
    let log = project.store().join("errors.log");
    // Only fuser is sure to have something to say.
    let inside = "echo begun >&2; cat src/a.txt; echo ${KAIZA_LOG-unset}; echo ended >&2";
    let ran = project.sh(&format!("KAIZA_LOG=debug kaizafs run -- sh -c '{inside}'"));
    assert_eq!(ran.ok(), "one\ntwo\nunset");
    ran.says("begun\nended\n");
    assert!(fs::read_to_string(&log).unwrap().contains("] debug: "));
    fs::remove_file(&log).unwrap();

    project.sh("mkdir $M; KAIZA_LOG=debug kaizafs mount $M && cat $M/src/a.txt").ok();
    project.unmount();
    assert!(fs::read_to_string(&log).unwrap().contains("] debug: "));
    fs::remove_file(&log).unwrap();
}
