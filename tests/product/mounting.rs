//! Starting and ending a mount.

use std::sync::Arc;

use kaizafs::ledger::Home;
use kaizafs::mount::{Mount, Served, ServedFile};
use kaizafs::types::RelPath;
use kaizafs::workspace::{Caller, Mounted, Session, Site, Workspace};
use rustix::fs::FileType;
use rustix::process::Signal;

use crate::support::Project;

fn is_mounted(project: &Project) -> bool {
    project.sh("grep -qF \" $M \" /proc/self/mounts").status == 0
}

#[test]
fn a_signal_unmounts_cleanly_even_while_the_mount_is_in_use() {
    for signal in [Signal::INT, Signal::TERM] {
        let (project, _) = Project::mounted("src/");
        project.inside("echo x >> src/a.txt").ok();
        let _in_use = (signal == Signal::TERM)
            .then(|| std::fs::File::open(project.dir.join("m/src/lib.rs")).unwrap());
        project.signal("m", signal);
        assert!(!is_mounted(&project));
        assert_eq!(project.read("src/a.txt"), "one\ntwo\nx\n");
        let ledger = project.ledger();
        let [.., end, seal] = ledger.as_slice() else { panic!("too short") };
        assert_eq!(
            (&end["tool"], &end["detail"]["crashed"], &seal["tool"]),
            (&"session_end".into(), &().into(), &"seal".into())
        );
    }
}

#[test]
fn a_stale_mount_is_cleared_at_the_next_start() {
    for project in [Project::new(), Project::unprivileged()] {
        let plan = project.approve("src/");
        project.mount(&format!("--plan {plan}"));
        project.inside("echo x >> src/a.txt").ok();
        project.signal("m", Signal::KILL);
        assert!(is_mounted(&project));
        project.mount(&format!("--plan {plan}"));
        assert_eq!(project.inside("cat src/a.txt").ok(), "one\ntwo\nx");
        project.unmount();
        assert!(!is_mounted(&project));
        project.sh("kaizafs verify").ok();
    }
}

#[test]
fn a_foreground_mount_ends_with_its_unmount() {
    let project = Project::new();
    let script = "mkdir ../m; coproc kaizafs mount --foreground ../m; server=$COPROC_PID; read -r -u ${COPROC[0]}
        cat ../m/src/a.txt && kaizafs unmount ../m && wait $server";
    assert_eq!(project.sh(script).ok(), "one\ntwo");
}

#[test]
fn an_unfit_mountpoint_is_refused() {
    let (project, _) = Project::mounted("src/");
    for (path, said) in [
        ("src", "apart"),
        ("..", "apart"),
        ("../none", "No such file"),
        ("../home/.gitconfig", "not a directory"),
        ("../m", "mounted already"),
    ] {
        project.sh(&format!("kaizafs mount {path}")).exits(2).says(said);
    }
    project.sh("kaizafs unmount ../home").exits(2).says("not a kaizafs mount");
    project.inside("kaizafs unmount $M; exit $?").exits(2).says("in use by bash");
}

#[test]
fn in_place_covers_the_real_tree_and_every_command_still_works() {
    for project in [Project::new(), Project::unprivileged()] {
        let plan = project.approve("src/");
        project.sh("kaizafs mount --in-place; exit $?").exits(2).says("bash (");
        project.sh(&format!("cd /; kaizafs -C $ROOT mount --in-place --plan {plan}")).ok();
        project.sh("echo x >> locked/a.txt").refused("OUT_OF_SCOPE");
        project.sh(&format!("kaizafs plan extend {plan} locked/ && echo x >> locked/a.txt && kaizafs verify && kaizafs recover && kaizafs log")).ok();
        project.sh("cd /; kaizafs unmount $ROOT").ok();
        assert_eq!(project.read("locked/a.txt"), "locked\nx\n");
    }
}

/// Panics when `.kaiza/bomb` is looked up.
struct Faulty;

impl Served for Faulty {
    fn kind(&self, path: &RelPath) -> Option<FileType> {
        assert_ne!(path.name(), b"bomb", "the fault under test");
        None
    }

    fn make(&self, _: &RelPath) -> kaizafs::types::Result<ServedFile> {
        Ok(ServedFile::Requests)
    }

    fn answer(&self, _: &Caller, _: &[u8]) -> Vec<u8> {
        Vec::new()
    }
}

#[test]
fn a_panic_in_a_handler_fails_that_request_only() {
    let project = Project::new();
    let plans = vec![project.approve("src/").parse().unwrap()];
    project.sh("mkdir ../m").ok();
    let site = Site::find(&Home::at(project.dir.join("kaiza")), &project.root).unwrap();
    let (mountpoint, started) = (project.dir.join("m"), jiff::Timestamp::now());
    let (protection, role) = Default::default();
    let mounted =
        Mounted { mountpoint, protection, role, plans, own_plan: None, started, launch: None };
    let session = Session::start(Arc::new(Workspace::open(site).unwrap()), mounted).unwrap();
    let mount = Mount::start(session.clone(), Box::new(Faulty), false).unwrap();

    // More of them than there are threads.
    let ran = project.inside("for i in {1..20}; do cat .kaiza/bomb; done; echo x >> src/a.txt");
    mount.stop().unwrap();
    session.finish().unwrap();
    session.leave();
    assert_eq!(
        ran.exits(0).says("internal error").stderr.matches("Input/output error").count(),
        20
    );
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nx\n");
}

#[test]
fn what_is_missing_is_named_with_its_fix() {
    let project = Project::unprivileged();
    project.sh("mkdir ../m; kaizafs doctor").exits(0).says("ok    FUSE");
    let without_device = "bwrap --dev-bind / / --dev /dev";
    project
        .sh(&format!("{without_device} kaizafs mount ../m"))
        .exits(3)
        .says("/dev/fuse")
        .says("modprobe fuse");
    project.sh(&format!("{without_device} kaizafs doctor")).exits(1).says("modprobe fuse");
    project.sh("PATH=$DIR/bin kaizafs mount ../m").exits(3).says("apt-get install fuse3");
    project
        .sh("bwrap --dev-bind / / --unshare-user --disable-userns kaizafs doctor")
        .exits(1)
        .says("user namespaces");
}
