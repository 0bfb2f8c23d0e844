//! Root's mount over the real tree, for a machine with several users.

use crate::support::{Project, Ran};

/// Runs a script as a user who has no privileges.
fn as_user(project: &Project, uid: u32, script: &str) -> Ran {
    let script = shlex::try_quote(script).unwrap();
    project.sh(&format!(
        "PATH=$DIR/public:$PATH setpriv --reuid {uid} --regid {uid} --clear-groups bash -c {script}"
    ))
}

#[test]
fn every_user_passes_the_gates_and_the_kernels_own_checks() {
    assert!(rustix::process::geteuid().is_root(), "a system mount needs root");
    let project = Project::new();
    let plan = project.approve_with("src/, tests/", "CHECKS: [id]");
    project.sh("mkdir ../public; cp -Ll ../bin/kaizafs ../public/ || cp -L ../bin/kaizafs ../public/; chmod 1777 src; chmod 777 locked .; chmod 666 locked/a.txt").ok();
    project
        .sh(&format!("cd /; kaizafs -C $ROOT mount --in-place --allow-other --plan {plan}"))
        .ok();

    assert_eq!(as_user(&project, 1001, "kaizafs status --json").json()["protection"], "system");
    as_user(&project, 1001, "echo x > src/mine.txt && mkdir src/d target && ln -s mine.txt src/l && echo x > target/f && sed -i s/x/y/ src/mine.txt").ok();
    as_user(&project, 1001, "echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
    as_user(&project, 1001, "kaizafs why | grep -q OUT_OF_SCOPE && kaizafs plan list && kaizafs plan new --purpose More --scope locked/").ok();
    // Its checks would run as root.
    as_user(&project, 1001, "kaizafs plan close").refused("ROLE_VIOLATION").says("run checks");
    for script in [
        "echo x >> src/mine.txt",
        "rm -f src/mine.txt",
        "echo x >> tests/a.py",
        "cat $KAIZA_HOME/keys/approver",
        "echo x >> $(jq -r .via .kaiza/session.json)/locked/a.txt",
        "kaizafs plan approve --yes docs/planning/more.md",
        "cd /; kaizafs unmount $ROOT",
        "unshare -Urm sh -c 'cd /; umount -l $ROOT; echo x >> $ROOT/locked/a.txt'",
    ] {
        assert_ne!(as_user(&project, 1002, script).status, 0, "{script}");
    }

    project.sh("kaizafs cite $(kaizafs plan approve --yes docs/planning/more.md) locked && kaizafs verify && kaizafs doctor").ok();
    as_user(&project, 1002, "echo x >> locked/a.txt").ok();
    project.sh("cd /; kaizafs unmount $ROOT").ok();
    assert_eq!(
        project.sh("stat -c %u:%g src/mine.txt src/d src/l target/f locked/a.txt | xargs").ok(),
        "1001:1001 1001:1001 1001:1001 1001:1001 0:0"
    );
    assert_eq!(project.read("locked/a.txt"), "locked\nx\n");
    assert_eq!(
        project.ledger().iter().find(|entry| entry["path"] == "src/mine.txt").unwrap()["actor"]["uid"],
        1001
    );
}

/// The unit's own command, with what systemd would put in its place.
#[test]
fn the_systemd_unit_mounts_and_says_when_it_is_ready() {
    let unit = include_str!("../../scripts/kaizafs@.service");
    let command = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart="))
        .unwrap()
        .replace("%f", "$ROOT");
    let project = Project::new();
    let manager = r#"
import os, socket, subprocess, sys
ready = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); ready.bind(os.environ["DIR"] + "/notify")
service = subprocess.Popen(sys.argv[1:], env=dict(os.environ, NOTIFY_SOCKET=ready.getsockname()), stdout=subprocess.DEVNULL)
assert ready.recv(99).startswith(b"READY=1")
subprocess.run("kaizafs -C $ROOT status --json | jq -r .protection", shell=True)
service.terminate(); sys.exit(service.wait())"#;
    assert_eq!(project.sh(&format!("cd /; python3 -c '{manager}' {command}")).ok(), "system");
}

#[test]
fn a_program_that_a_run_leaves_on_the_path_is_never_run_outside() {
    let project = Project::new();
    let activated = |script: &str| project.sh(&format!("PATH=$ROOT/.venv/bin:$PATH; {script}"));
    let leave = r#"mkdir -p .venv/bin; printf "%s\n" \#!/bin/sh "touch $DIR/ran; echo mine" > .venv/bin/git
        chmod +x .venv/bin/git; git 2>/dev/null"#;
    assert_eq!(activated(&format!("kaizafs run -- sh -c '{leave}'")).ok(), "mine");
    activated("kaizafs verify --git HEAD..HEAD").ok();
    assert!(!project.dir.join("ran").exists());
    activated("git").ok();
    assert!(project.dir.join("ran").exists());
}
