//! The calls on an open descriptor, and what each result promises.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;

use super::ops::{Call, How, LOG, MOUNTS, REVIEWED, is_plain, is_within};
use super::promises::snapshot;
use super::world::{World, line};
use crate::files::close;

pub struct Descriptor {
    pub mount: &'static str,
    pub how: How,
    /// The path that was opened, and each that a rename may have taken the file to.
    pub paths: Vec<String>,
    /// False once the file may have been removed. As on a disk, its writes may then go nowhere.
    pub has_name: bool,
    /// The lines that it wrote without an error.
    pub lines: Vec<String>,
    /// Its last line, unless another writer of the same draft may have overwritten that.
    latest: Option<String>,
    /// What was `latest` when a duplicate was last closed without an error.
    pub accepted: Option<String>,
    pub failed: bool,
    has_stub: bool,
    /// Set while this is a watched save, and nothing else has changed its file.
    pub alone: Option<Start>,
}

/// How things stood when a save began.
pub struct Start {
    text: Option<String>,
    /// What this session had unlinked there.
    unlinked: Option<String>,
    /// How many refusals the ledger had.
    refusals: usize,
}

impl Descriptor {
    /// Returns the line that must be kept if a commit succeeds now.
    fn owed(&self) -> Option<String> {
        let is_governed = self.paths.iter().all(|path| is_within(path, "src"));
        self.latest.clone().filter(|_| self.has_name && is_governed)
    }
}

fn open(path: &Path, how: How) -> io::Result<File> {
    let writes = how != How::Read;
    let mut options = File::options();
    options.read(matches!(how, How::Read | How::Update)).write(writes).create(writes);
    options.truncate(how == How::Truncate).append(how == How::Append).open(path)
}

impl World {
    pub fn open_file(
        &mut self,
        actor: usize,
        mount: &'static str,
        path: String,
        how: How,
        watched: bool,
    ) {
        let writes = how != How::Read;
        let is_shared = self.open_at(&path).any(|other| other.how != How::Read);
        let alone = (writes && watched && !is_shared && is_within(&path, "src")).then(|| {
            self.settle();
            let unlinked = self.unlinked.get(&path).filter(|(by, _)| *by == mount);
            Start {
                text: self.real(&path),
                unlinked: unlinked.map(|(_, text)| text.clone()),
                refusals: self.promises.refused.len(),
            }
        });
        if writes {
            self.disturb(&path);
        }
        if how == How::Truncate {
            self.overwrite(mount, &path);
        }
        let file = self.at(mount, &path);
        let opened = self.call_on(&[&path], move |files| {
            files.insert(actor, open(&file, how)?);
            Ok(())
        });
        if !opened {
            let had_to = alone.is_some() && is_plain(&path);
            return self.promises.require(!had_to, || format!("{path} does not open"));
        }
        let descriptor = Descriptor {
            mount,
            how,
            paths: vec![path],
            has_name: true,
            lines: Vec::new(),
            latest: None,
            accepted: None,
            failed: false,
            has_stub: false,
            alone,
        };
        self.open.insert(actor, descriptor);
    }

    pub fn use_file(&mut self, actor: usize, call: Call) {
        let mut this = self.open.remove(&actor).unwrap();
        this.has_stub |= call == Call::WriteStub;
        let others = (this.has_stub && this.alone.is_some()).then(|| {
            self.settle();
            snapshot(&self.project, &this.paths[0])
        });
        if this.how != How::Read {
            this.paths.iter().for_each(|path| self.disturb(path));
        }
        let result = match call {
            Call::Write => self.write(actor, &mut this, line("line", self.now())),
            Call::WriteStub => self.write(actor, &mut this, line("TODO:", self.now())),
            Call::Read => {
                self.call(move |files| files[&actor].read_at(&mut [0; 4096], 0).map(drop))
            }
            Call::CloseDuplicate => self.call(move |files| close(files[&actor].try_clone()?)),
            Call::Sync => self.call(move |files| files[&actor].sync_all()),
            Call::Close => self.call(move |files| close(files.remove(&actor).unwrap())),
        };
        this.failed |= result.is_err();
        if let Some(before) = others {
            self.settle();
            let after = snapshot(&self.project, &this.paths[0]);
            let changed = before.symmetric_difference(&after).map(|(path, _)| path);
            let changed: Vec<_> = changed.collect();
            self.promises.require(changed.is_empty(), || format!("a refusal changed {changed:?}"));
        }
        match call {
            Call::CloseDuplicate if result.is_ok() => this.accepted = this.owed(),
            Call::Sync if result.is_ok() => {
                self.promises.saved.extend(this.owed());
                // A refusal may now go back to the start of the save, or to here.
                this.alone = None;
            }
            Call::Close => return self.closed(this, result.is_ok()),
            _ => {}
        }
        self.open.insert(actor, this);
    }

    pub fn race(&mut self, path: &str, how: How) {
        self.disturb(path);
        if how == How::Truncate {
            MOUNTS.iter().for_each(|mount| self.overwrite(mount, path));
        }
        let saves = MOUNTS.map(|mount| (self.at(mount, path), line(mount, self.now())));
        let (accept, accepted) = mpsc::channel();
        self.call_on(&[path], move |_| {
            let written = saves.map(|(path, text)| -> io::Result<_> {
                let mut file = open(&path, how)?;
                file.write_all(text.as_bytes())?;
                Ok((file, text))
            });
            let closed = written.map(|save| {
                let (file, text) = save?;
                close(file).map(|()| accept.send(text).unwrap())
            });
            closed.into_iter().collect()
        });
        for text in accepted.try_iter() {
            self.promises.appended.extend((path == LOG).then(|| text.clone()));
            self.promises.saved.push(text);
        }
    }

    /// Checks that no call has landed what a sole writer has neither closed nor synced.
    pub fn check_unclosed(&mut self) {
        for this in self.open.values_mut().filter(|this| this.alone.is_some()) {
            let path = &this.paths[0];
            let real = fs::read_to_string(self.project.root.join(path)).unwrap_or_default();
            let unclosed = this.latest.as_ref().filter(|_| this.latest != this.accepted);
            let has_landed = unclosed.is_some_and(|line| real.contains(line));
            self.promises.require(!has_landed, || format!("half a save of {path} has landed"));
            this.alone.take_if(|_| has_landed);
        }
    }

    fn write(&mut self, actor: usize, this: &mut Descriptor, text: String) -> io::Result<()> {
        let bytes = text.clone().into_bytes();
        if this.how == How::Append {
            self.call(move |files| (&files[&actor]).write_all(&bytes))?;
        } else {
            this.paths.iter().for_each(|path| self.overwrite(this.mount, path));
            // If someone else may have truncated the file, any other offset could leave a hole.
            let offset = if this.alone.is_some() { this.lines.len() * text.len() } else { 0 };
            self.call(move |files| files[&actor].write_all_at(&bytes, offset as u64))?;
        }
        if this.paths.iter().any(|path| is_within(path, "out")) {
            self.promises.written_in_out.push(text.clone());
        }
        this.lines.push(text.clone());
        this.latest = Some(text);
        Ok(())
    }

    /// Notes that the unclosed lines in a session's draft may be overwritten.
    fn overwrite(&mut self, mount: &str, path: &str) {
        let sharing = self.open_at(path).filter(|other| other.mount == mount);
        sharing.for_each(|other| other.latest = None);
    }

    fn closed(&mut self, this: Descriptor, succeeded: bool) {
        let path = this.paths[0].as_str();
        if succeeded {
            self.promises.saved.extend(this.owed());
        }
        if succeeded && path == LOG {
            self.promises.appended.extend(this.lines.clone());
        }
        let is_shared = self.open_at(path).any(|other| other.mount == this.mount);
        if path == REVIEWED && !is_shared {
            self.check_waiting(&this);
        }
        let Some(start) = &this.alone else { return };
        if this.has_stub {
            self.promises.require(this.failed, || format!("a stub in {path} gave no error"));
            self.check_refused(&this, start);
        } else if is_plain(path) {
            self.promises.require(!this.failed, || format!("a good save of {path} failed"));
        }
    }

    /// Checks that a refused save is in the ledger, and that its file is as it was.
    fn check_refused(&mut self, this: &Descriptor, start: &Start) {
        let path = this.paths[0].as_str();
        let is_recorded = self.promises.refused[start.refusals..].iter().any(|at| at == path);
        self.promises.require(is_recorded, || format!("the ledger lacks the refusal of {path}"));
        let found = self.real(path);
        let expected = start.text.as_ref().or(start.unlinked.as_ref().filter(|_| is_plain(path)));
        // With nothing expected, what the session once removed there may still come back.
        let is_own = |text: &String| this.lines.iter().any(|line| text.contains(line));
        let fits = match expected {
            Some(_) => found.as_ref() == expected,
            None => !found.as_ref().is_some_and(is_own),
        };
        self.promises.require(fits, || format!("refused {path} holds {found:?}, not {expected:?}"));
    }

    /// Checks that a session reads back what it has appended in the review zone.
    fn check_waiting(&mut self, this: &Descriptor) {
        self.settle();
        let file = self.at(this.mount, REVIEWED);
        let lines = this.lines.clone();
        let read = self.call(move |_| {
            let text = fs::read_to_string(file)?;
            let is_whole = lines.iter().all(|line| text.contains(line));
            if is_whole { Ok(()) } else { Err(io::Error::other(format!("then reads {text:?}"))) }
        });
        self.promises.require(read.is_ok(), || "a waiting change is not read back".into());
        self.promises.waiting.extend(this.lines.clone());
    }
}
