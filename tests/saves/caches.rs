//! What the kernel is left to answer by itself.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Project, eventually};

const LARGE: &str = "mkdir -p target; seq 400000 > target/f.txt";

fn python(project: &Project, script: &str) -> String {
    std::fs::write(project.dir.join("script.py"), script).unwrap();
    project.inside("python3 $DIR/script.py").ok()
}

fn is_warming(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.flat_map(|it| std::fs::read(it.path().join("comm"))).any(|name| name == b"warmer\n")
}

fn with_many_files() -> Project {
    let project = Project::new();
    project.sh("mkdir -p many/{1..40}; touch many/{1..40}/{1..50}").ok();
    project
}

#[test]
fn a_new_mount_of_a_large_tree_fills_the_kernels_caches() {
    let project = with_many_files();
    let pid = project.mount("");
    // Each directory that the kernel has been told of has a watch.
    let watches = || project.sh(&format!("cat /proc/{pid}/fdinfo/* | grep -c ^inotify")).stdout;
    assert!(eventually(|| watches().trim().parse::<u32>().unwrap() > 40));
    project.unmount();
}

#[test]
fn a_checks_mount_is_not_warmed() {
    let project = with_many_files();
    let check = "touch target/began; until test -e target/go; do sleep 0.02; done";
    project.approve_with("src/", &format!("CHECKS: ['{check}']"));
    let script = "mkdir target; kaizafs plan close >&2 &
        until test -e target/began; do kill -0 $! || exit; sleep 0.02; done
        pid=$(jq 'select(.mounted).pid' $KAIZA_HOME/workspaces/*/sessions/*/about.json)
        cat /proc/$pid/task/*/comm | grep -c warmer; cat /proc/$pid/fdinfo/* | grep -c ^inotify
        touch target/go; wait $!";
    let counts: Vec<u32> = project.sh(script).ok().lines().map(|it| it.parse().unwrap()).collect();
    assert!(matches!(counts[..], [0, 1..40]), "{counts:?}");
}

#[test]
fn a_mount_can_be_unmounted_or_killed_while_it_warms() {
    let project = with_many_files();
    project.sh("mkdir $DIR/m; for i in 1 2 3; do kaizafs mount $DIR/m && kaizafs unmount $DIR/m || exit; done").ok();
    let pid = project.mount("");
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    assert!(eventually(|| !is_warming(pid)));
    project.settle();
}

#[test]
fn an_outside_change_just_after_a_landing_still_shows() {
    let (project, _) = Project::mounted("src/");
    for change in ["echo more >> src/a.txt", "cp src/lib.rs src/new; mv src/new src/a.txt"] {
        let script = format!("echo x > $M/src/a.txt; stat $M/src/a.txt; kaizafs status; {change}");
        project.sh(&script).ok();
        let size = |root: &str| project.sh(&format!("stat -c %s {root}/src/a.txt")).ok();
        assert!(eventually(|| size("$M") == size("$ROOT")));
    }
    project.unmount();
}

#[test]
fn each_save_of_a_large_file_records_what_it_replaced() {
    let (project, _) = Project::mounted("src/");
    let (mut before, append) = (Vec::new(), "echo inside >> $M/src/f.bin; kaizafs status");
    project.sh("head -c 1200000 /dev/zero > src/f.bin").ok();
    for outside in ["", "", "printf x | dd of=src/f.bin conv=notrunc"] {
        before.push(project.sh(&format!("{outside}\nsha256sum src/f.bin")).ok()[..64].to_owned());
        project.sh(append).ok();
    }
    let writes = project.ledger().into_iter().filter(|entry| entry["tool"] == "write");
    assert_eq!(writes.map(|entry| entry["before"].clone()).collect::<Vec<_>>(), before);
    project.unmount();
}

#[test]
fn a_large_free_file_is_read_as_it_is_on_the_disk() {
    let project = Project::new();
    project.sh(LARGE).ok();
    project.mount(&format!("--plan {}", project.approve("src/")));
    let script = "reader = os.open('target/f.txt', os.O_RDONLY)
assert os.pread(reader, 2, 0) == b'1\\n'
with open('target/f.txt', 'r+b') as writer: writer.write(b'x')
assert os.pread(reader, 2, 0) == b'x\\n'
os.rename('target/f.txt', 'src/f.txt')
with open('src/f.txt', 'r+b') as writer: writer.write(b'y')
assert open('src/f.txt', 'rb').read(2) == b'y\\n'
assert os.pread(reader, 2, 0) == b'x\\n'";
    python(&project, &format!("import os\n{script}"));
    assert_eq!(project.landed().iter().filter(|it| *it == "write src/f.txt").count(), 2);

    // A writer that has joined a reader still hears that the file has left the zone.
    let script = "exec 3< target/f.txt 4<> target/f.txt; mv target/f.txt src/g.txt; echo x >&4";
    project.inside(&format!("{LARGE}; {script}")).refused("WRITE_CONFLICT");
    // One whose file has a governed name too gets a copy.
    project.sh(&format!("{LARGE}; ln target/f.txt locked/f.txt")).ok();
    let script =
        "exec 3< target/f.txt; echo end >> target/f.txt; tail -qn1 target/f.txt locked/f.txt";
    assert_eq!(project.inside(script).ok(), "end\n400000");
    project.unmount();
}
