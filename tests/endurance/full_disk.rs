//! A disk that fills up under the tree or under the store.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::files::{Replay, close, list, save};
use crate::rig::{self, Dice};
use crate::support::{Project, eventually};

/// A small filesystem. It must be dropped after its project.
struct Disk(PathBuf);

impl Disk {
    fn fill(&self) {
        let mut filler = File::create(self.0.join("filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.0, rustix::mount::UnmountFlags::DETACH);
        let _ = fs::remove_dir(&self.0).and_then(|()| fs::remove_dir(self.0.parent().unwrap()));
    }
}

/// A mounted project whose `project` or `kaiza` directory is on a small disk.
fn on_small_disk(dir: &str) -> (Disk, Project) {
    rig::isolate();
    let project = Project::bare();
    let disk = Disk(project.dir.join(dir));
    let script = format!(
        "cd $DIR && mkdir -p {dir} && mv {dir} old && mkdir {dir} && mount -t tmpfs -o size=8m small {dir} &&
        cp -a old/. {dir} && cd $ROOT && kaizafs init"
    );
    project.sh(&script).ok();
    project.mount(&format!("--plan {}", project.approve("src/")));
    (disk, project)
}

/// Text that does not compress well.
fn noise(lines: usize) -> String {
    let mut dice = Dice(lines as u64);
    (0..lines).map(|_| format!("{}\n", dice.below(usize::MAX))).collect()
}

/// A file whose save `close` has accepted, and that lands when it is dropped.
fn accepted(path: &Path, text: &str) -> File {
    let mut file = File::create(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    close(file.try_clone().unwrap()).unwrap();
    file
}

#[test]
fn a_save_that_the_tree_has_no_room_for_fails_at_close() {
    let (disk, project) = on_small_disk("project");
    disk.fill();
    project.inside("/bin/echo more >> src/a.txt").refused("LIMIT_EXCEEDED").says("No space left");
    project.inside("cp src/lib.rs src/new.rs").refused("LIMIT_EXCEEDED");
    assert_eq!(project.inside("cat src/a.txt; ls -A src").ok(), "one\ntwo\na.txt\nlib.rs\nold.rs");
    assert_eq!(project.sh("cat src/a.txt; ls -A src").ok(), "one\ntwo\na.txt\nlib.rs\nold.rs");

    // Removing a file through the mount makes room for one of its size.
    project.inside("rm src/old.rs && /bin/echo more >> src/a.txt").ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nmore\n");
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_sparse_file_larger_than_the_disk_still_saves() {
    let (_disk, project) = on_small_disk("project");
    project.inside("dd if=src/a.txt of=src/sparse bs=1M seek=12").ok();
    assert_eq!(project.read("src/sparse").len(), (12 << 20) + 8);
}

#[test]
fn an_accepted_save_waits_for_room_and_then_lands_unasked() {
    for dir in ["project", "kaiza"] {
        let (disk, project) = on_small_disk(dir);
        let (text, real) = (noise(5_000), project.root.join("src/a.txt"));
        let file = accepted(&project.dir.join("m/src/a.txt"), &text);
        disk.fill();
        drop(file);
        project.sh("kaizafs status").says("cannot land the save of src/a.txt yet: No space left");
        assert!(project.inside("cat src/a.txt").stdout == text);
        assert_eq!(fs::read_to_string(&real).unwrap(), "one\ntwo\n");

        disk.make_room();
        assert!(eventually(|| fs::read_to_string(&real).unwrap() == text), "{dir}");
        assert_eq!(project.landed(), ["write src/a.txt"]);
        assert!(eventually(|| !project.sh("kaizafs status").ok().contains("FAILING")));
        project.take_log();
        project.sh("kaizafs verify").ok();
    }
}

#[test]
fn an_accepted_save_outlasts_an_unmount_on_a_full_disk() {
    for dir in ["project", "kaiza"] {
        let (disk, project) = on_small_disk(dir);
        let text = noise(5_000);
        let file = accepted(&project.dir.join("m/src/a.txt"), &text);
        disk.fill();
        drop(file);
        project.sh("kaizafs unmount $M").exits(3).says("some saves have not landed");

        disk.make_room();
        assert!(project.read("src/a.txt") == text, "{dir}");
        project.sh("kaizafs verify").ok();
        // The mount has said there why it ended badly.
        project.take_log();
    }
}

#[test]
fn gc_frees_room_on_a_disk_that_cannot_hold_a_copy_of_the_live_versions() {
    let (disk, project) = on_small_disk("kaiza");
    project.sh("mount -o remount,size=32m $KAIZA_HOME").ok();
    project.set_policy("retention_days: 0");
    project.inside("head -c 3000000 /dev/urandom > src/live; cp src/live $DIR/live").ok();
    project.unmount();
    let run = |script: &str| {
        project.sh(&format!("kaizafs run --scope src/ --purpose Work -- sh -c '{script}'")).ok()
    };
    project.sh("head -c 700000 /dev/urandom > tests/old").ok();
    run("cp tests/old src/old");
    run("rm src/old");
    let spare = disk.0.join("spare");
    fs::write(&spare, [1; 300_000]).unwrap();
    disk.fill();
    fs::remove_file(spare).unwrap();

    let free = || rustix::fs::statvfs(&disk.0).map(|it| it.f_bavail * it.f_frsize).unwrap();
    let freed = project.sh("kaizafs gc --json").json()["freed_bytes"].as_u64().unwrap();
    assert!((690_000..730_000).contains(&freed) && free() > 800_000, "{freed} {}", free());
    project.sh("kaizafs verify").ok();

    // What stayed can be read, and what was dropped can be stored again.
    disk.make_room();
    run("cp tests/old src/old");
    run("rm src/live src/old");
    project.sh("kaizafs undo --last --yes && cmp src/live $DIR/live && cmp src/old tests/old").ok();
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_full_store_refuses_writes_and_reads_go_on() {
    let (disk, project) = on_small_disk("kaiza");
    let (mount, mut replay) = (project.dir.join("m"), Replay::from_now(&project));
    let before = list(&project.root, "src").unwrap();
    disk.fill();
    // The larger one fails in `write`, where a draft moves from memory to the store.
    for lines in [5_000, 100_000] {
        assert!(save(&mount.join("src/a.txt"), &noise(lines)).is_err());
    }
    project.inside("seq 1000000 > src/lib.rs").refused("LIMIT_EXCEEDED").says("No space left");
    assert_eq!(list(&mount, "src").unwrap(), before);
    assert_eq!(list(&project.root, "src").unwrap(), before);
    project.inside("mkdir target && echo free > target/x").ok();

    disk.make_room();
    project.inside("echo more >> src/a.txt").ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nmore\n");
    assert!(project.refusals().contains(&"LIMIT_EXCEEDED src/lib.rs".into()));
    let mut recorded = before;
    assert_eq!(replay.apply(&mut recorded), 1);
    assert_eq!(recorded, list(&project.root, "src").unwrap());
    project.sh("kaizafs verify").ok();
}

#[test]
fn a_runaway_writer_leaves_the_commands_their_room() {
    let (_disk, project) = on_small_disk("kaiza");
    let before = list(&project.root, "src").unwrap();
    for size in [200_000, 5_000, 10] {
        let runaway =
            format!("n=0; while head -c {size} /dev/urandom > src/{size}-$((n += 1)); do :; done");
        project.inside(&runaway).says("No space left");
    }
    project.sh("kaizafs status && kaizafs diff --last > /dev/null").ok();
    project.unmount();
    project.sh("kaizafs undo --last --yes && kaizafs gc && kaizafs verify").ok();
    assert_eq!(list(&project.root, "src").unwrap(), before);
}

#[test]
fn a_disk_that_another_program_fills_still_has_room_for_an_undo() {
    let (disk, project) = on_small_disk("kaiza");
    project.inside("echo more >> src/a.txt").ok();
    project.unmount();
    disk.fill();
    project
        .sh("kaizafs status && kaizafs diff --last && kaizafs undo --last --yes && kaizafs gc")
        .ok();
    assert_eq!(project.read("src/a.txt"), "one\ntwo\n");
}
