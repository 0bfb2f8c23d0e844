//! Changes to the real tree while it is mounted: a person's editor, or another session.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::files::{self, close, list, replace, sha256, version, version_of};
use crate::interposer::{Answer, Interposer};
use crate::rig::{self, length};
use crate::support::{Project, eventually};

#[track_caller]
fn assert_mount_follows(project: &Project, after: &str) {
    let (real, shown) =
        (list(&project.root, "src").unwrap(), || list(&project.dir.join("m"), "src"));
    let follows = eventually(|| shown().is_ok_and(|shown| shown == real));
    assert!(follows, "after {after} the mount shows {:#?}, not {real:#?}", shown());
}

const EDITS: [&str; 8] = [
    "mkdir -p src/d/e src/f; echo 1 > src/d/e/x; echo 2 > src/f/y",
    "echo longer >> src/d/e/x; chmod 755 src/f/y; : > src/lib.rs",
    "mv src/d src/g; rm src/a.txt",
    "echo 3 > src/g/e/x; echo 4 > src/g/e/z",
    "rm -r src/f; mkdir src/f; echo 5 > src/f/w",
    "echo 6 > src/f/v; ln -s w src/f/link; echo '*.o' > src/f/.gitignore",
    "ln -sfn v src/f/link; mv src/f src/h; mv src/g src/f; mv src/h src/g",
    "rm -r src/f/e src/g/w; echo 7 > src/f/e; mkdir src/g/w",
];

fn edit_and_compare(project: &Project) {
    for edit in EDITS {
        project.inside("cat src/f/.gitignore");
        project.sh(&format!("set -e; {edit}")).ok();
        assert_mount_follows(project, edit);
    }
}

/// With no pause for the watcher.
fn change_and_reopen(project: &Project, rounds: usize) {
    let (real, shown) = (project.root.join("src/v.txt"), project.dir.join("m/src/v.txt"));
    for number in 0..rounds {
        // An open handle ties the kernel's inode to the old file.
        let _open = File::open(&shown).ok().filter(|_| number % 3 == 0);
        [files::save, replace][number % 2](&real, &version(number)).unwrap();
        let text = fs::read_to_string(&shown).unwrap();
        assert_eq!(version_of(&text), Some(number), "{} bytes were read", text.len());
    }
}

#[test]
fn the_next_open_sees_a_longer_or_shorter_file() {
    change_and_reopen(&rig::mounted().0, length(300, 30_000));
}

#[test]
fn the_next_open_is_as_right_while_another_thread_asks_about_the_file() {
    let project = rig::mounted().0;
    let shown = project.dir.join("m/src/v.txt");
    std::thread::scope(|scope| {
        let changing = scope.spawn(|| change_and_reopen(&project, length(1_000, 30_000)));
        while !changing.is_finished() {
            drop(fs::metadata(&shown));
        }
    });
}

#[test]
fn listings_and_attributes_follow() {
    edit_and_compare(&rig::mounted().0);
}

#[test]
fn running_out_of_watches_costs_no_correctness() {
    let (project, arguments) = rig::project();
    for (call, errno, mut allowed) in [("watch", libc::ENOSPC, 2), ("inotify", libc::EMFILE, 0)] {
        let faults = Interposer::default();
        faults.set(move |made| {
            allowed -= i32::from(made.name == call);
            if made.name == call && allowed < 0 { Answer::Fail(errno) } else { Answer::Proceed }
        });
        faults.over(|| project.mount(&arguments));
        edit_and_compare(&project);
        change_and_reopen(&project, 30);
        project.unmount();
        project.sh("git clean -fdxq src && git checkout -q src").ok();
    }
}

#[test]
fn changes_that_a_watch_overflow_drops_still_show() {
    let (project, pid) = rig::mounted();
    project.sh(EDITS[0]).ok();
    assert_mount_follows(&project, EDITS[0]);
    let most = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let mut noisy = ["one", "two"].map(|name| File::create(project.root.join(name)).unwrap());
    rig::signal(pid, Signal::STOP);
    // Events merge only with the one just before.
    for event in 0..most.trim().parse::<usize>().unwrap() + 100 {
        noisy[event % 2].write_all(b"x").unwrap();
    }
    let edited = project.sh(&EDITS[1..].join("\n"));
    rig::signal(pid, Signal::CONT);
    edited.ok();
    assert_mount_follows(&project, "an overflow");
}

#[test]
fn an_open_draft_ends_in_a_conflict_and_both_versions_are_kept() {
    let (project, arguments) = rig::project();
    project.mount(&arguments);
    project.mount_at("n", &arguments);
    let edits = [
        "echo by hand > src/d/f",
        "echo OLD > src/d/f",
        "echo by hand > src/d/g && mv src/d/g src/d/f",
        "echo by another session > ../n/src/d/f && timeout 10 sh -c 'until grep -q another src/d/f; do :; done'",
        "rm src/d/f",
        "rm -r src/d",
        "mv src/d locked/",
    ];
    for (accepted, edit) in [false, true].into_iter().flat_map(|it| edits.map(|edit| (it, edit))) {
        project.sh("rm -rf locked/d; mkdir -p src/d; echo old > src/d/f").ok();
        assert_mount_follows(&project, "a fresh start");
        // Started first, since a program that inherits the draft asks for a verdict as it closes it.
        let script = format!("echo; read -r; {edit}");
        let editor = project.command(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut editor = editor.unwrap();
        editor.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

        let text = format!("{accepted} {edit}\n");
        let mut file = File::create(project.dir.join("m/src/d/f")).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        if accepted {
            close(file.try_clone().unwrap()).unwrap();
        }
        assert!(editor.wait().unwrap().success());
        let edited = (list(&project.root, "src").unwrap(), list(&project.root, "locked").unwrap());
        assert_eq!(close(file).is_ok(), accepted, "{text}");
        let is_kept = |entry: &serde_json::Value| {
            entry["code"] == "WRITE_CONFLICT" && entry["after"] == sha256(&text)
        };
        assert!(project.ledger().iter().any(is_kept), "{text}");
        assert_eq!(
            (list(&project.root, "src").unwrap(), list(&project.root, "locked").unwrap()),
            edited
        );
        assert_mount_follows(&project, edit);
    }
}

#[test]
fn an_unchanged_save_of_a_file_that_is_then_removed_does_not_linger() {
    let (project, _) = rig::mounted();
    let mut file = File::create(project.dir.join("m/src/a.txt")).unwrap();
    file.write_all(b"one\ntwo\n").unwrap();
    close(file.try_clone().unwrap()).unwrap();
    fs::remove_file(project.root.join("src/a.txt")).unwrap();
    drop(file);
    assert_mount_follows(&project, "the removal");
}

#[test]
fn a_staged_file_does_not_land_where_its_directory_was_moved() {
    let (project, arguments) = rig::project();
    let (faults, root) = (Interposer::default(), project.root.clone());
    fs::create_dir(root.join("src/d")).unwrap();
    faults.over(|| project.mount(&arguments));
    faults.set(move |call| {
        if call.name == "utimens" && call.on.contains("/src/d/") {
            fs::rename(root.join("src/d"), root.join("locked/d")).unwrap();
        }
        Answer::Proceed
    });
    files::save(&project.dir.join("m/src/d/new.txt"), "new\n").unwrap();
    assert!(eventually(|| project.refusals() == ["WRITE_CONFLICT src/d/new.txt"]));
    assert_eq!(project.sh("ls -A locked/d").ok(), "");
}

/// What is wrong with one read of a file that is only ever replaced whole.
pub fn fault_in_reading(path: &Path) -> Option<String> {
    let read = || {
        let (mut file, mut text) =
            (File::open(path).map_err(|error| ("open", error))?, String::new());
        file.read_to_string(&mut text).map_err(|error| ("read", error))?;
        Ok::<_, (&str, std::io::Error)>(text)
    };
    match read() {
        Ok(text) if version_of(&text).is_some() => None,
        Ok(text) => {
            let (first, last) = (text.get(..18), text.get(text.len().saturating_sub(18)..));
            let whole = text.get(8..17).and_then(|it| it.parse().ok()).map(|it| version(it).len());
            Some(format!("{} bytes of {whole:?}, from {first:?} to {last:?}", text.len()))
        }
        Err((call, error)) => Some(format!("{call}: {error}")),
    }
}

/// Four readers in the mount race a writer that replaces the file under `base`.
fn race_replacements(base: &str) {
    let (project, arguments) = rig::project();
    fs::write(project.root.join("src/v.txt"), version(0)).unwrap();
    project.mount(&arguments);
    project.mount_at("n", &arguments);
    let (path, reads) = (project.dir.join("m/src/v.txt"), AtomicUsize::new(0));
    let faults: Vec<_> = thread::scope(|scope| {
        let reader = || {
            let more = |_: &()| reads.fetch_add(1, Ordering::Relaxed) < length(3_000, 100_000);
            std::iter::repeat(())
                .take_while(more)
                .filter_map(|()| fault_in_reading(&path))
                .collect()
        };
        let readers = [(); 4].map(|()| scope.spawn(reader));
        for number in (1..).take_while(|_| !readers.iter().all(|reader| reader.is_finished())) {
            replace(&project.dir.join(base).join("src/v.txt"), &version(number)).unwrap();
            thread::sleep(Duration::from_micros(number as u64 % 5 * 50));
        }
        readers.into_iter().flat_map(|reader| -> Vec<_> { reader.join().unwrap() }).collect()
    });
    assert!(
        faults.is_empty(),
        "{} bad reads: {:#?}",
        faults.len(),
        &faults[..faults.len().min(12)]
    );
}

#[test]
fn readers_see_whole_versions_of_a_file_that_is_replaced_in_the_mount() {
    race_replacements("m");
}

#[test]
fn readers_see_whole_versions_of_a_file_that_is_replaced_in_the_real_tree() {
    race_replacements("project");
}

#[test]
fn readers_see_whole_versions_of_a_file_that_another_session_replaces() {
    race_replacements("n");
}
