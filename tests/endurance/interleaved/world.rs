//! A project with two mounts, and the operations on it that take no open descriptor.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::Signal;

use super::caller::{Caller, Files};
use super::ops::{Call, LOG, MOUNTS, Op, all_files, is_within};
use super::promises::Promises;
use super::saves::Descriptor;
use crate::files::{self, close};
use crate::rig;
use crate::support::Project;

pub struct World {
    // Dropped first, so that its files are closed when the project unmounts.
    caller: Caller,
    pub project: Project,
    pub promises: Promises,
    /// What each actor has open.
    pub open: BTreeMap<usize, Descriptor>,
    /// For each path that nothing has touched since it was unlinked: by which mount, and its text.
    pub unlinked: BTreeMap<String, (&'static str, String)>,
    /// The path that was last unlinked or moved away, and by which mount.
    pub vacated: Option<(&'static str, String)>,
    arguments: String,
    /// The operations so far, each with its errors.
    story: Vec<String>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.story.iter().for_each(|line| println!("{line}"));
        }
    }
}

/// Makes a line. All have one length, so that a write never leaves a part of another.
pub fn line(words: &str, number: usize) -> String {
    format!("// {words:<5} {number:05}\n")
}

fn policy(free: bool, review: bool) -> String {
    let free = if free { ", out/" } else { "" };
    let review = if review { ", src/d/" } else { "" };
    format!("free: [target/{free}]\nreview: [src/reviewed/{review}]")
}

impl World {
    pub fn new() -> Self {
        rig::isolate();
        let project = Project::new();
        project.sh("rm -r src; mkdir -p src/reviewed {target,out,locked}/d").ok();
        for (number, path) in all_files().iter().enumerate() {
            if !is_within(path, "src/d") {
                fs::write(project.root.join(path), line("first", number)).unwrap();
            }
        }
        project.set_policy(&policy(true, false));
        let arguments = format!("--plan {}", project.approve("src/, out/"));
        MOUNTS.iter().for_each(|mount| _ = project.mount_at(mount, &arguments));
        Self {
            caller: Caller::start(),
            promises: Promises::new(&project),
            project,
            open: BTreeMap::new(),
            unlinked: BTreeMap::new(),
            vacated: None,
            arguments,
            story: Vec::new(),
        }
    }

    pub fn run(&mut self, op: Op) {
        self.story.push(format!("{:4} {op:?}", self.now() + 1));
        let known = self.promises.broken.len();
        self.perform(op);
        self.promises.check_for_stubs(&self.project);
        self.check_unclosed();
        let now = self.now();
        for broken in &mut self.promises.broken[known..] {
            *broken = format!("at {now}: {broken}");
        }
    }

    /// Closes and unmounts everything, and fails if any promise was broken.
    pub fn finish(&mut self) {
        while let Some(&actor) = self.open.keys().next() {
            self.run(Op::Call(actor, Call::Close));
        }
        MOUNTS.iter().for_each(|mount| _ = self.project.unmount_at(mount));
        self.promises.check_at_end(&self.project);
    }

    /// Returns the number of the operation that is running.
    pub fn now(&self) -> usize {
        self.story.len()
    }

    pub fn at(&self, mount: &str, path: &str) -> PathBuf {
        self.project.dir.join(mount).join(path)
    }

    pub fn real(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.project.root.join(path)).ok()
    }

    pub fn settle(&mut self) {
        self.promises.settle(&self.project);
    }

    /// Makes system calls on a mount, which must neither hang nor die.
    pub fn call(
        &mut self,
        job: impl FnOnce(&mut Files) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let Some(result) = self.caller.call(job) else {
            MOUNTS.iter().for_each(|mount| self.project.signal(mount, Signal::KILL));
            panic!("the last call hangs");
        };
        if let Err(error) = &result {
            *self.story.last_mut().unwrap() += &format!(" -> {error}");
            let is_dead = matches!(error.raw_os_error(), Some(libc::ENOTCONN | libc::ECONNABORTED));
            assert!(!is_dead, "the mount has died");
        }
        result
    }

    /// Makes calls that name these paths, and returns whether they succeeded.
    pub fn call_on(
        &mut self,
        paths: &[&str],
        job: impl FnOnce(&mut Files) -> io::Result<()> + Send + 'static,
    ) -> bool {
        let result = self.call(job);
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.promises.expect_refusal(self.now(), paths);
        }
        result.is_ok()
    }

    /// Returns the descriptors that may be for a file at or below a path.
    pub fn open_at(&mut self, place: &str) -> impl Iterator<Item = &mut Descriptor> {
        let is_there = move |path: &String| is_within(path, place);
        self.open.values_mut().filter(move |descriptor| descriptor.paths.iter().any(is_there))
    }

    /// Notes that what is at or below a path may change, so that no save there is alone any more.
    pub fn disturb(&mut self, place: &str) {
        self.open_at(place).for_each(|descriptor| descriptor.alone = None);
        self.unlinked.retain(|path, _| !is_within(path, place));
    }

    fn perform(&mut self, op: Op) {
        match op {
            Op::Open { actor, mount, path, how, watched } => {
                self.open_file(actor, mount, path, how, watched);
            }
            Op::Call(actor, call) => self.use_file(actor, call),
            Op::Race(path, how) => self.race(&path, how),
            Op::SyncAsReader(mount, path) => {
                let file = self.at(mount, &path);
                self.call_on(&[&path], move |_| File::open(file)?.sync_all());
            }
            Op::Touch(mount, path, mode) => self.touch(mount, &path, mode),
            Op::Rename(mount, from, to) => self.rename(mount, &from, &to),
            Op::Unlink(mount, path) => self.unlink(mount, &path),
            Op::Mkdir(mount, path) => {
                let dir = self.at(mount, &path);
                self.call_on(&[&path], move |_| fs::create_dir(dir));
            }
            Op::AppendOutside(path) => self.edit_outside(&path, files::append),
            Op::ReplaceOutside(path) => self.edit_outside(&path, files::replace),
            Op::Policy { free, review } => {
                self.settle();
                self.promises.set_out_free(&self.project, free);
                self.project.set_policy(&policy(free, review));
                self.disturb("src/d");
            }
            Op::Status => self.settle(),
            Op::Crash(mount) => self.crash(mount),
        }
    }

    fn touch(&mut self, mount: &str, path: &str, mode: u32) {
        for descriptor in self.open_at(path) {
            // It changes the real file under another session, and may land what was accepted.
            if descriptor.mount != mount || descriptor.accepted.is_some() {
                descriptor.alone = None;
            }
        }
        let file = self.at(mount, path);
        self.call_on(&[path], move |_| {
            let file = File::options().write(true).open(file)?;
            file.set_modified(SystemTime::now())?;
            file.set_permissions(Permissions::from_mode(mode))?;
            close(file)
        });
    }

    fn rename(&mut self, mount: &'static str, from: &str, to: &str) {
        self.disturb(from);
        self.disturb(to);
        let old = self.at(mount, from);
        let new = self.at(mount, to);
        if !self.call_on(&[from, to], move |_| fs::rename(old, new)) {
            return;
        }
        self.vacated = Some((mount, from.into()));
        self.open_at(to).for_each(|descriptor| descriptor.has_name = false);
        for descriptor in self.open_at(from) {
            let moved = descriptor.paths.iter().filter(|path| is_within(path, from));
            let moved: Vec<_> = moved.map(|path| path.replacen(from, to, 1)).collect();
            descriptor.paths.extend(moved);
            descriptor.has_name &= descriptor.mount == mount;
        }
    }

    fn unlink(&mut self, mount: &'static str, path: &str) {
        // Every other one follows the last close at once, and what it removes is then unknown.
        let is_watched = self.now().is_multiple_of(2) && self.open_at(path).next().is_none();
        if is_watched {
            self.settle();
        }
        let text = self.real(path).filter(|_| is_watched);
        self.disturb(path);
        let file = self.at(mount, path);
        if self.call_on(&[path], move |_| fs::remove_file(file)) {
            self.open_at(path).for_each(|descriptor| descriptor.has_name = false);
            self.vacated = Some((mount, path.into()));
            self.unlinked.extend(text.map(|text| (path.to_owned(), (mount, text))));
        }
    }

    fn edit_outside(&mut self, path: &str, edit: fn(&std::path::Path, &str) -> io::Result<()>) {
        // Otherwise the test could not tell whether the edit or a landing came first.
        self.settle();
        self.disturb(path);
        let text = line("hand", self.now());
        if edit(&self.project.root.join(path), &text).is_ok() {
            self.promises.note_outside_edit(&self.project, path);
            self.promises.appended.extend((path == LOG).then_some(text));
        }
    }

    fn crash(&mut self, mount: &'static str) {
        self.project.signal(mount, Signal::KILL);
        let ended = self.open.extract_if(.., |_, descriptor| descriptor.mount == mount);
        for (actor, descriptor) in ended.collect::<Vec<_>>() {
            self.caller.call(move |files| close(files.remove(&actor).unwrap()));
            descriptor.paths.iter().for_each(|path| self.disturb(path));
            if descriptor.alone.is_some() && !descriptor.failed {
                self.promises.saved.extend(descriptor.accepted);
            }
        }
        self.unlinked.retain(|_, (by, _)| *by != mount);
        self.project.mount_at(mount, &self.arguments);
    }
}
