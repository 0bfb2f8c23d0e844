//! Changes that are asked about, or handed over whole, instead of being made call by call.

use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::held::Hold;
use super::verdict::Extent;
use super::{Session, Subject};
use crate::gate::{Act, Admission};
use crate::ledger::{Entry, Tool};
use crate::tree::{New, Stat};
use crate::types::{Digest, Error, RelPath, Result};
use crate::workspace::{Body, Caller, Mounted, Snapshot, Workspace};

const FILE: FileType = FileType::RegularFile;
const NEW_FILE: u32 = libc::S_IFREG | 0o644;

/// What a tool is about to do to a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Write(String),
    /// Write something that is not known yet, so gate 4 cannot be asked.
    Open,
    Remove,
}

/// What one conversation with an agent has been told.
#[derive(Clone, Copy, Default)]
pub struct Listener {
    /// The ledger's newest entry when it last heard of refusals.
    pub seq: u64,
    /// The hash of its last briefing's plans and rules, and when it got that.
    pub briefed: Option<(Digest, Instant)>,
}

impl Session {
    /// Does some work in a session that has no mount and no threads, and lasts only that long.
    pub fn briefly<T>(
        workspace: Arc<Workspace>,
        mounted: Mounted,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let (start, session) = (workspace.ledger_end()?, Self::new(workspace, mounted));
        let done = work(&session);
        session.land_everything()?;
        session.record_repeats(true);
        if session.workspace.ledger_end()? != start {
            session.workspace.seal()?;
        }
        done
    }

    pub fn has_mount(&self) -> bool {
        self.observer.get().is_some()
    }

    fn shown(&self, path: &RelPath) -> Result<Option<Stat>> {
        match self.stat(Subject::At(path)) {
            Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// The directories above a path that do not exist, outermost first.
    pub fn missing_parents(&self, path: &RelPath) -> Vec<RelPath> {
        let absent = |dir: &RelPath| matches!(self.shown(dir), Ok(None));
        let mut missing: Vec<_> = path.ancestors().skip(1).take_while(absent).collect();
        missing.reverse();
        missing
    }

    /// Without a mount no read is seen, so none can be demanded.
    fn assume_read(&self, path: &RelPath) -> Result<()> {
        if let Some(stat) = self.workspace.tree.find(path)?.filter(|_| !self.has_mount()) {
            self.note_known(path, &stat);
        }
        Ok(())
    }

    /// What gates 1 to 4 would say, with no change made. No admission means that none is needed.
    /// With `record`, a refusal goes into the ledger as if the edit had been tried.
    pub fn foresee(
        &self,
        caller: &Caller,
        path: &RelPath,
        edit: Edit,
        record: bool,
    ) -> Result<Option<Admission>> {
        let tool = if edit == Edit::Remove { Tool::Delete } else { Tool::Write };
        let mut draft = None;
        let verdict = self.judge_edit(caller, path, edit, &mut draft);
        if let Err(Error::Refused(refusal)) = &verdict
            && record
        {
            let mut entry = Entry { actor: Some(caller.actor()), ..Entry::at(tool, path) };
            draft.iter_mut().for_each(|draft| self.keep(draft, &mut entry));
            self.record(entry, refusal);
            self.record_repeats(true);
        }
        verdict
    }

    fn judge_edit(
        &self,
        caller: &Caller,
        path: &RelPath,
        edit: Edit,
        draft: &mut Option<Draft>,
    ) -> Result<Option<Admission>> {
        let (author, base) = (self.author(caller)?, Snapshot::take(&self.workspace.tree, path)?);
        if base.is_none() {
            let hold = self.hold_for(caller, path, NEW_FILE, false)?;
            if edit == Edit::Remove || matches!(hold, Some(Hold::Temporary(_) | Hold::Sidecar(_))) {
                return Ok(None);
            }
        }
        let kind = base.as_ref().map_or(FILE, |base| base.stat.kind());
        let content = match edit {
            Edit::Remove => return self.admit(path, kind, Act::Remove).map(Some),
            _ if kind.is_dir() => return Err(Errno::ISDIR.into()),
            Edit::Write(content) if !self.is_free(path, FILE) => content,
            _ => return Ok(self.admit_save(path, &author, base.is_some())?.ok()),
        };

        self.assume_read(path)?;
        let stat = match &base {
            Some(base) => base.stat,
            None => self.new_stat(&RelPath::ROOT, NEW_FILE, caller.owner)?,
        };
        let draft = draft.insert(Draft::new(stat, author));
        (draft.base, draft.body) = (base, Body::from(content.into_bytes()));
        if draft.base.is_some() {
            self.judge_whole(path, draft)?;
            return Ok(self.admit(path, FILE, Act::Write).ok());
        }
        // A whole verdict would take a directory that is yet to be made for a conflict.
        let admission = self.admit(path, FILE, Act::Write)?;
        self.judge_draft(&*self.workspace.law()?, &admission, path, draft, Extent::Whole)?;
        Ok(Some(admission))
    }

    /// Saves a file with the calls that a program would make, after the directories above it.
    pub fn write_whole(
        &self,
        caller: &Caller,
        path: &RelPath,
        content: &str,
        new_mode: u32,
    ) -> Result<()> {
        let _steady = self.steady();
        let (missing, existing) = (self.missing_parents(path), self.shown(path)?);
        let nearest = match existing {
            Some(stat) if !stat.is_file() => {
                return Err(Error::input(format!("{path} is not a regular file")));
            }
            Some(stat) => stat,
            None => self.stat(Subject::At(&missing.first().unwrap_or(path).parent()))?,
        };
        // A refused file must leave no directories behind. A refusal also says more than an errno.
        let may_write = nearest.owner.uid == caller.owner.uid && nearest.mode & 0o200 != 0;
        if !missing.is_empty() || !may_write {
            self.foresee(caller, path, Edit::Write(content.into()), true)?;
        }
        // The kernel, which checks permissions for a mount, does not see this write.
        if !may_write && caller.owner.uid != 0 {
            return Err(Error::input(format!("{path} is read-only, or another user's")));
        }
        for dir in &missing {
            self.make(caller, dir, &New::Dir { mode: 0o755 })?;
            self.changed(dir);
        }

        self.assume_read(path)?;
        let handle = match existing {
            Some(_) => self.open(caller, path, OFlags::WRONLY | OFlags::TRUNC),
            None => {
                self.create(caller, path, OFlags::WRONLY | OFlags::EXCL, libc::S_IFREG | new_mode)
            }
        }?;
        let save = || {
            let mut rest = content.as_bytes();
            while !rest.is_empty() {
                let offset = (content.len() - rest.len()) as u64;
                let written = self.write(caller, &handle, Some(offset), rest)?;
                rest = rest.get(written..).unwrap_or_default();
            }
            self.close_last(caller, &handle)?;
            // Lands it now, so that gate 5's answer is heard too.
            self.sync(caller, &handle, true)
        };
        let saved = save();
        self.release(&handle);
        self.changed(path);
        saved
    }
}
