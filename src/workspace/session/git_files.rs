//! Changes to the files that hold git's refs, stash and index. Each call is first turned into what
//! it means, and then made and recorded as one step.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use super::refusal::Runner;
use super::zones::Zones;
use crate::ledger::{Entry, Tool};
use crate::types::{Error, RelPath, Result};
use crate::workspace::git_state::{Edits, Place};
use crate::workspace::{Caller, Workspace};

/// The largest of these files that a program may write in place, as git itself never does.
const LARGEST_IN_PLACE: u64 = 1 << 28;

/// A change to an open file's content.
#[derive(Clone, Copy)]
pub enum InPlace<'a> {
    /// A write at this offset, or else at the end.
    Write(Option<u64>, &'a [u8]),
    Resize(u64),
}

/// Records a session's changes to refs, stashes and indexes.
pub struct GitFiles {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    runner: Arc<Runner>,
    /// Held from reading the old values until the change is made.
    turn: Mutex<()>,
}

impl GitFiles {
    pub(super) fn new(workspace: Arc<Workspace>, zones: Arc<Zones>, runner: Arc<Runner>) -> Self {
        Self { workspace, zones, runner, turn: Mutex::default() }
    }

    /// Whether the path's meaning is recorded. That of a repository in a free zone is not.
    pub(super) fn is_recorded(&self, path: &RelPath) -> bool {
        Place::of(&self.workspace.tree, path).is_some_and(|it| it.part().is_some())
            && self.is_in_recorded_repository(path)
            && self.zones.is_free(path, FileType::RegularFile)
    }

    pub(super) fn is_in_recorded_repository(&self, path: &RelPath) -> bool {
        let git_dir = path.ancestors().take_while(RelPath::is_in_git_dir).last();
        let root = git_dir.map(|dir| dir.parent());
        root.is_some_and(|root| root.is_root() || !self.zones.is_free(&root, FileType::Directory))
    }

    /// Fails with EPERM if the path's meaning is recorded. For links, through which it could change
    /// unseen, and for calls that git has no use for.
    pub(super) fn require_unrecorded(&self, path: &RelPath) -> Result<()> {
        if self.is_recorded(path) { Err(Errno::PERM.into()) } else { Ok(()) }
    }

    /// The entries for edits that are about to be made. Every change to a ref, the stash or the
    /// index passes here first, so this is the place to refuse one.
    fn admit(&self, caller: &Caller, edits: &Edits) -> Result<Vec<Entry>> {
        let git = &self.workspace.git;
        let changes = git.foresee(edits)?;
        self.recording_refusal(Some(caller), self.zones.git_limits.admit(&changes))?;
        let entries = git.entries(changes, &self.workspace.git_backup.session(), caller)?;
        if !entries.is_empty() {
            self.workspace.quota.require_room_to_record()?;
        }
        Ok(entries)
    }

    /// Passes on an answer of git's limits, and records it if it is a refusal. Calls on free files
    /// are no operations of the runner's, which would do that.
    pub(super) fn recording_refusal(
        &self,
        caller: Option<&Caller>,
        answer: Result<()>,
    ) -> Result<()> {
        if let Err(Error::Refused(refusal)) = &answer {
            let path = refusal.path.clone();
            let tried = Entry { path, actor: caller.map(Caller::actor), ..Entry::new(Tool::Write) };
            self.runner.log.record(tried, refusal);
        }
        answer
    }

    /// Removes a file by `call`.
    pub(super) fn remove(
        &self,
        caller: &Caller,
        path: &RelPath,
        call: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        if !self.is_recorded(path) {
            return Ok(call()?);
        }
        let _turn = self.turn.lock();
        let entries = self.admit(caller, &[(path.clone(), None)].into())?;
        self.workspace.git.record(entries, path, call)
    }

    /// Renames a free file by `call`.
    pub(super) fn rename(
        &self,
        caller: &Caller,
        (from, to): (&RelPath, &RelPath),
        flags: RenameFlags,
        call: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        self.workspace.git.note_named(to);
        if !(self.is_recorded(from) || self.is_recorded(to)) {
            return Ok(call()?);
        }
        let _turn = self.turn.lock();
        let entries = self.admit(caller, &self.edits_of_rename(from, to, flags)?)?;
        self.workspace.git.record(entries, to, call)
    }

    /// Does a rename that must pass the gates by `call`. Where refs are concerned, all but a
    /// directory's move within `.git` fail with EXDEV, so that `mv` copies. That one is recorded
    /// once it has moved.
    pub(super) fn rename_gated(
        &self,
        caller: &Caller,
        (from, to): (&RelPath, &RelPath),
        flags: RenameFlags,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !(self.is_recorded(from) || self.is_recorded(to)) {
            return call();
        }
        if !(from.is_in_git_dir() && to.is_in_git_dir() && self.workspace.tree.has_dir(from)?) {
            return Err(Errno::XDEV.into());
        }
        let entries = self.admit(caller, &self.edits_of_rename(from, to, flags)?)?;
        call()?;
        self.workspace.git.append(entries)
    }

    fn edits_of_rename(&self, from: &RelPath, to: &RelPath, flags: RenameFlags) -> Result<Edits> {
        if flags.contains(RenameFlags::EXCHANGE) {
            return Err(Errno::INVAL.into());
        }
        let tree = &self.workspace.tree;
        let mut edits = Edits::new();
        let mut moved = vec![(from.clone(), to.clone())];
        while let Some((from, to)) = moved.pop() {
            let stat = tree.stat(&from)?;
            if stat.is_dir() {
                moved.extend(tree.list(&from)?.iter().map(|name| (from.join(name), to.join(name))));
                continue;
            }
            if !stat.is_file() || stat.links > 1 {
                self.require_unrecorded(&to)?;
            }
            edits.insert(to, self.workspace.git.read(&from)?);
            edits.insert(from, None);
        }
        Ok(edits)
    }

    /// Opens a file by `call`, which may make or empty it. An empty loose ref hides the packed one.
    pub(super) fn open(
        &self,
        caller: &Caller,
        path: &RelPath,
        flags: OFlags,
        call: impl FnOnce() -> io::Result<File>,
    ) -> Result<File> {
        let may_change = flags.intersects(OFlags::CREATE | OFlags::TRUNC) && self.is_recorded(path);
        if !may_change
            || !flags.contains(OFlags::TRUNC) && self.workspace.tree.find(path)?.is_some()
        {
            return Ok(call()?);
        }
        let _turn = self.turn.lock();
        let entries = self.admit(caller, &[(path.clone(), Some(Vec::new()))].into())?;
        let mut file = None;
        self.workspace.git.record(entries, path, || call().map(|opened| file = Some(opened)))?;
        Ok(file.ok_or(Errno::IO)?)
    }

    /// Changes the content of the recorded file at `path` by `call`.
    pub(super) fn edit(
        &self,
        caller: &Caller,
        path: &RelPath,
        edit: InPlace,
        call: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        let _turn = self.turn.lock();
        let mut content = self.workspace.git.read(path)?.unwrap_or_default();
        let old_len = content.len() as u64;
        let (start, data, least_len) = match edit {
            InPlace::Write(offset, data) => (offset.unwrap_or(old_len), data, old_len),
            InPlace::Resize(len) => (len, &[][..], 0),
        };
        let end = start.saturating_add(data.len() as u64);
        if end > LARGEST_IN_PLACE {
            return Err(Errno::FBIG.into());
        }
        content.resize(end.max(least_len) as usize, 0);
        content.splice(start as usize..end as usize, data.iter().copied());
        let entries = self.admit(caller, &[(path.clone(), Some(content))].into())?;
        self.workspace.git.record(entries, path, call)
    }
}
