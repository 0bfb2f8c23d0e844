//! A save from its first write to its landing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, RenameFlags};
use rustix::io::Errno;

use super::draft::{Draft, Phase};
use super::open::Open;
use super::overlay::Entered;
use super::{Handle, Session, free};
use crate::gate::Permit;
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::tree::{Attributes, Stat};
use crate::types::{Code, Content, Error, Refusal, RelPath, Result};
use crate::workspace::journal::{Accepted, Note};
use crate::workspace::land::{Look, open_real};
use crate::workspace::{Caller, Snapshot};

/// A governed file is hashed and copied at each save, holes and all.
const LARGEST_FILE: u64 = 16 << 30;
/// How long the release of a closed file is waited for. The kernel sends it after `close` returns.
pub(super) const RELEASE_DELAY: Duration = Duration::from_millis(20);

fn require_size(path: &RelPath, size: u64) -> Result<()> {
    if size <= LARGEST_FILE {
        return Ok(());
    }
    let hint = "Keep larger files in a free zone; `kaizafs policy edit` adds one.";
    Err(Refusal::new(Code::LimitExceeded, "A governed file may be 16 GiB at most.", hint)
        .at(path)
        .into())
}

impl Session {
    /// No offset appends.
    pub fn write(
        &self,
        caller: &Caller,
        handle: &Handle,
        offset: Option<u64>,
        data: &[u8],
    ) -> Result<usize> {
        if let Open::Free(free) = &handle.open {
            return free::write(self.writable(caller, free)?, offset, data);
        }
        self.edit(caller, handle, |path, draft, gated| {
            let (size, offset) = (draft.body.size(), offset.unwrap_or(draft.body.size()));
            require_size(path, offset.saturating_add(data.len() as u64))?;
            draft.write(offset, data, self.workspace.scratch()?)?;
            draft.written_by = Some(handle.id);
            // Bytes that are written out of order may yet be overwritten.
            draft.scan.waits_for_close |= offset != size;
            match gated {
                true => self.judge_so_far(path, draft, offset, data),
                false => self.held_was_written(caller, path, draft),
            }
        })?;
        Ok(data.len())
    }

    pub fn resize(&self, caller: &Caller, handle: &Handle, size: u64) -> Result<()> {
        if let Open::Free(free) = &handle.open {
            return Ok(self.writable(caller, free)?.set_len(size)?);
        }
        self.edit(caller, handle, |path, draft, _| {
            require_size(path, size)?;
            Ok(draft.resize(size, self.workspace.scratch()?)?)
        })
    }

    pub fn allocate(
        &self,
        caller: &Caller,
        handle: &Handle,
        offset: u64,
        len: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        if let Open::Free(free) = &handle.open {
            return Ok(rustix::fs::fallocate(self.writable(caller, free)?, mode, offset, len)?);
        }
        let zeroing = FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE;
        if !(zeroing | FallocateFlags::KEEP_SIZE).contains(mode) {
            return Err(Errno::NOTSUP.into());
        }
        self.edit(caller, handle, |path, draft, _| {
            let (scratch, end) = (self.workspace.scratch()?, offset.saturating_add(len));
            let zeros = vec![0; if mode.intersects(zeroing) { 1 << 16 } else { 0 }];
            let stop = if zeros.is_empty() { offset } else { end.min(draft.body.size()) };
            for at in (offset..stop).step_by(1 << 16) {
                draft.write(at, &zeros.read(0, (stop - at) as usize)?, scratch)?;
                draft.written_by = Some(handle.id);
            }
            if end > draft.body.size() && !mode.contains(FallocateFlags::KEEP_SIZE) {
                require_size(path, end)?;
                draft.resize(end, scratch)?;
            }
            Ok(())
        })
    }

    /// Locks a governed handle's file for a change. A refusal of the change voids the draft.
    fn saving(
        &self,
        caller: &Caller,
        handle: &Handle,
        partial: bool,
        mut change: impl FnMut(&mut Entered, &mut Entry) -> Result<()>,
    ) -> Result<()> {
        let Open::Governed(open) = &handle.open else { return Ok(()) };
        self.attempt(caller, Tool::Write, |entry| {
            let mut file = self.overlay.lock(&open.file);
            if file.epoch != open.epoch {
                return Err(Errno::ACCESS.into());
            }
            let result = change(&mut file, entry);
            if matches!(&result, Err(Error::Refused(refusal)) if refusal.code != Code::ReviewRequired) {
                entry.partial = partial;
                self.void(&mut file, entry, caller.process().pid);
            }
            result
        })
    }

    /// `change` is told whether the draft is one that the gates judge.
    fn edit(
        &self,
        caller: &Caller,
        handle: &Handle,
        mut change: impl FnMut(&RelPath, &mut Draft, bool) -> Result<()>,
    ) -> Result<()> {
        self.saving(caller, handle, true, |file, _| {
            // What another writer's `close` was promised must not hang on this one's bytes.
            let others = |draft: &Draft| draft.written_by.is_some_and(|writer| writer != handle.id);
            if file.draft.as_ref().is_some_and(|draft| draft.has_verdict() && others(draft)) {
                self.settle(file)?;
            }
            self.release_placeholder(caller, file)?;
            let file = &mut **file;
            let draft = file.draft.as_mut().filter(|_| handle.writes).ok_or(Errno::ACCESS)?;
            self.require_unspoiled(draft.author.git_command)?;
            let gated = draft.hold.is_none() && !file.nameless;
            change(&file.path, draft, gated)
        })
    }

    /// Drops a refused draft, so that the path reads as before. Its content goes into `entry`.
    pub(super) fn void(&self, file: &mut Entered, entry: &mut Entry, pid: u32) {
        file.epoch += 1;
        file.refused = (file.refused.0 + std::mem::take(&mut file.writers), pid);
        let Some(mut draft) = file.draft.take() else { return };
        if draft.hold.is_none() {
            self.keep(&mut draft, entry);
        }
        file.remains = draft.stat;
        file.draft = self.what_a_refusal_leaves(draft);
        if file.real.is_none() && file.draft.is_none() {
            file.unlist();
        }
    }

    /// Stores refused content. On a full disk the refusal is recorded without it.
    pub(super) fn keep(&self, draft: &mut Draft, entry: &mut Entry) {
        let versions = &self.workspace.versions;
        if let (Ok(before), Ok(after)) = (draft.before(versions), versions.put(&draft.body)) {
            let after = Version { mode: FileMode(draft.stat.mode), content: Some(after) };
            *entry = std::mem::take(entry).between(before, Some(after));
        }
    }

    /// `close`: the verdict on what has been written.
    pub fn flush(&self, caller: &Caller, handle: &Handle) -> Result<()> {
        if !handle.writes {
            return Ok(());
        }
        self.saving(caller, handle, false, |file, _| self.accept(caller, file, false))
    }

    /// As `flush`, where the caller knows that nothing more will be written.
    pub fn close_last(&self, caller: &Caller, handle: &Handle) -> Result<()> {
        self.saving(caller, handle, false, |file, _| {
            if file.writers == 1 { self.accept(caller, file, true) } else { Ok(()) }
        })
    }

    /// Giving up a lock ends the saves made under it, since the next holder may be in another session. A refusal is
    /// recorded, and the writer hears of it at its next call.
    pub fn before_unlock(&self, caller: &Caller, handle: &Handle) {
        let _ = self.flush(caller, handle);
        self.land_accepted();
    }

    /// `fsync`: ends one save and begins the next.
    pub fn sync(&self, caller: &Caller, handle: &Handle, data_only: bool) -> Result<()> {
        if let Open::Free(free) = &handle.open {
            return Ok(if data_only { free.file.sync_data() } else { free.file.sync_all() }?);
        }
        self.saving(caller, handle, false, |file, _| {
            self.keep_held(file)?;
            self.accept(caller, file, false)?;
            match &file.draft {
                Some(draft) if draft.has_verdict() && !draft.is_bare() => self.land(file, true),
                Some(draft) if draft.is_shown() => Ok(()),
                // It may have landed at an earlier `close`, which waited for no disk.
                _ => Ok(file.real.as_ref().map_or(Ok(()), |(real, _)| real.sync_all())?),
            }
        })
    }

    /// Judges a changed draft, and journals it if it passes. Until `last`, more may be written.
    pub(super) fn accept(&self, caller: &Caller, file: &mut Entered, last: bool) -> Result<()> {
        let file = &mut **file;
        let Some(draft) = file.draft.as_mut().filter(|_| !file.nameless) else { return Ok(()) };
        match &draft.phase {
            _ if draft.hold.is_some() => return self.held_was_closed(caller, &file.path, draft),
            Phase::Waiting(_) => return Err(Errno::ACCESS.into()),
            Phase::Clean | Phase::Accepted(_) => return Ok(()),
            Phase::Dirty => self.require_unspoiled(draft.author.git_command)?,
        }
        if !last && draft.is_unwritten() && matches!(draft.admission, Some(Err(_))) {
            return Ok(());
        }
        let Some(permit) = self.judge_whole(&file.path, draft)? else {
            (draft.phase, draft.slot) = (Phase::Accepted(None), None);
            draft.journalled();
            return Ok(());
        };

        if permit.needs_review() {
            let mut entry = Entry::at(Tool::Write, &file.path);
            self.keep(draft, &mut entry);
            let entry = self.workspace.complete(entry)?;
            if let Err(refusal) = permit.require_review(&*self.workspace.law()?, &entry) {
                // The writer hears it now, and may write on. What it leaves is recorded at the end.
                if draft.is_unwritten() && !last {
                    return Ok(());
                }
                draft.phase = Phase::Waiting(Box::new(refusal.clone()));
                return Err(refusal.into());
            }
        }
        let permit = permit.promised();
        if !draft.is_bare() {
            self.journal(draft, &permit).map_err(|error| self.cannot_save(&file.path, error))?;
        }
        draft.phase = Phase::Accepted(Some(permit));
        Ok(())
    }

    fn journal(&self, draft: &mut Draft, permit: &Permit) -> std::io::Result<()> {
        let accepted = Accepted {
            permit: permit.clone(),
            before: draft.before(&self.workspace.versions)?,
            size: draft.body.size(),
            look: Look::of(&draft.stat, &draft.xattrs),
            actor: draft.author.actor(),
        };
        let mut slot = draft.slot.take().map_or_else(|| self.workspace.slot(), Ok)?;
        let written =
            draft.journal(&mut slot).and_then(|()| slot.note(&Note::Accepted(accepted.into())));
        draft.slot = Some(slot);
        written
    }

    /// A save that cannot be journalled is refused, so that it cannot land after its `close` failed.
    fn cannot_save(&self, path: &RelPath, error: std::io::Error) -> Error {
        let reason = format!("The store cannot take the change: {error}.");
        let hint = format!(
            "The file is unchanged. Make room in {}.",
            self.workspace.store().dir().display()
        );
        Refusal::new(Code::LimitExceeded, reason, hint).at(path).into()
    }

    /// The last descriptor of a handle is gone. No one is left to hear an error.
    pub fn release(&self, handle: &Handle) {
        let Open::Governed(open) = &handle.open else { return };
        let mut file = self.overlay.lock(&open.file);
        file.handles -= 1;
        if handle.writes && file.epoch != open.epoch {
            file.refused.0 -= 1;
        } else if handle.writes {
            file.writers -= 1;
            let ended = file
                .draft
                .as_ref()
                .is_some_and(|draft| draft.has_verdict() && !draft.is_unwritten());
            if (file.writers == 0 || ended) && self.end_save(&mut file).is_err() {
                self.keeper.retry.ring();
            }
        }
        drop(file);
        self.after_refusals();
    }

    /// Lands the draft as it stands, or records why not. After an error it stays, for another try.
    pub(super) fn end_save(&self, file: &mut Entered) -> Result<()> {
        let Some(draft) = file.draft.as_ref().filter(|_| !file.nameless) else { return Ok(()) };
        if draft.hold.is_some() {
            return self.held_was_released(file);
        }
        let author = draft.author.clone();
        match self.accept(&Caller::this_process(), file, true) {
            Err(Error::Refused(refusal)) if refusal.code != Code::ReviewRequired => {
                self.refuse_unheard(file, &author, *refusal);
            }
            Err(_) if file.draft.as_ref().is_some_and(|draft| !draft.has_verdict()) => {
                // Its writer was not promised that it would land.
                self.void(file, &mut Entry::default(), author.process.pid);
                self.changed(&file.path);
            }
            _ => self.settle(file)?,
        }
        if file.writers == 0 {
            file.draft = None;
        }
        Ok(())
    }

    /// Lands a draft that has its verdict.
    pub(super) fn settle(&self, file: &mut Entered) -> Result<()> {
        let Some(draft) = file.draft.as_ref().filter(|draft| draft.has_verdict()) else {
            return Ok(());
        };
        let author = draft.author.clone();
        let landed = match &draft.phase {
            Phase::Waiting(refusal) => Err(Error::Refused(refusal.clone())),
            _ if self.require_unspoiled(author.git_command).is_err() => {
                self.void(file, &mut Entry::default(), author.process.pid);
                self.changed(&file.path);
                return Ok(());
            }
            _ => self.land(file, false),
        };
        match landed {
            // The journal keeps it until the ledger is recovered.
            Err(Error::Refused(refusal)) if refusal.code == Code::SessionLocked => {
                Err(Error::Refused(refusal))
            }
            Err(Error::Refused(refusal)) => {
                self.refuse_unheard(file, &author, *refusal);
                Ok(())
            }
            other => other,
        }
    }

    /// Before another operation on the path, lands a save that has ended. An unwritten one may not
    /// have: it gets a moment for its release to arrive.
    pub(super) fn settle_for_next(&self, file: &mut Entered) -> Result<()> {
        let deadline = Instant::now() + RELEASE_DELAY;
        let is_unwritten =
            |draft: &Draft| draft.hold.is_none() && draft.is_shown() && draft.is_unwritten();
        while file.draft.as_ref().is_some_and(is_unwritten) && file.writers > 0 {
            if Instant::now() > deadline {
                return Ok(());
            }
            file.pause(Duration::from_micros(50));
        }
        if !file.listed {
            file.follow_path();
        }
        self.settle(file)
    }

    /// Lands an accepted draft. Its writers go on with a new save.
    fn land(&self, file: &mut Entered, durable: bool) -> Result<()> {
        let open = &mut **file;
        let Some(draft) = &mut open.draft else { return Ok(()) };
        let Phase::Accepted(permit) = draft.phase.clone() else { return Ok(()) };
        self.land_draft(&open.path, draft, permit, durable)?;
        self.landed(file);
        Ok(())
    }

    /// Points the file's handles at the real file that its draft has become.
    pub(super) fn landed(&self, file: &mut Entered) {
        let base = file.draft.as_ref().and_then(|draft| draft.base.as_ref());
        let identity = base.map(|base| base.stat.identity).unwrap_or_default();
        let real = (file.handles > 0).then(|| open_real(&self.workspace.tree, &file.path).ok());
        file.real = real.flatten().map(|real| (Arc::new(real), identity));
        if file.writers == 0 {
            file.draft = None;
        }
    }

    /// Gate 5. Afterwards the draft is clean, with the new real file as its base.
    pub(super) fn land_draft(
        &self,
        path: &RelPath,
        draft: &mut Draft,
        permit: Option<Permit>,
        durable: bool,
    ) -> Result<()> {
        let (workspace, tree) = (&*self.workspace, &self.workspace.tree);
        let Some(permit) = permit else {
            // Nothing is recorded, but programs that compare times must see that it was saved.
            let real = tree.inode(path)?;
            let base = draft.base.as_ref().ok_or(Errno::NOENT)?;
            if !base.is_current(tree, path, &real.stat()?)? {
                return Err(crate::workspace::land::conflict(path).into());
            }
            let _ =
                real.set(&Attributes { mtime: Some(draft.stat.mtime), ..Attributes::default() });
            return {
                self.rebase(path, draft, real.stat()?, None);
                Ok(())
            };
        };

        let mode = FileMode(draft.stat.mode);
        let (before, after) = match permit.is_free() {
            true => (None, None),
            false => {
                let content = Some(workspace.versions.put(&draft.body)?);
                (draft.before(&workspace.versions)?, Some(Version { mode, content }))
            }
        };
        let tool = if draft.stat.is_link() { Tool::Symlink } else { Tool::Write };
        let entry = Entry { actor: Some(draft.author.actor()), ..Entry::at(tool, path) };
        let change = workspace.change(permit.clone(), entry.between(before, after))?;

        let slot = match &mut draft.slot {
            Some(slot) => slot,
            none => none.insert(workspace.slot()?),
        };
        let staged = workspace.stage_in(
            tree,
            path,
            &draft.body,
            &Look::of(&draft.stat, &draft.xattrs),
            slot,
        )?;
        if durable {
            staged.sync()?;
            workspace.versions.sync()?;
        }
        let mut real = staged.stat;
        self.aliases.add(real.identity, None, &draft.stat);
        let landed = workspace.commit(&[change], &[(path, draft.base.as_ref())], || {
            let flags =
                if draft.base.is_none() { RenameFlags::NOREPLACE } else { RenameFlags::empty() };
            real = staged.land(path.name(), flags)?;
            Ok(())
        });
        landed.inspect_err(|_| self.aliases.remove(real.identity))?;

        if let Some(base) = &draft.base {
            self.aliases.remove(base.stat.identity);
        }
        self.note_change(&draft.author, &permit, path, before, after);
        self.rebase(path, draft, real, after);
        if durable {
            workspace.sync()?;
            tree.sync_dir(&path.parent())?;
        }
        Ok(())
    }

    fn rebase(&self, path: &RelPath, draft: &mut Draft, real: Stat, version: Option<Version>) {
        self.aliases.add(real.identity, Some(real.ctime), &draft.stat);
        self.note_known(path, &real);
        draft.rebase(Snapshot::new(real, draft.body.clone()), version);
    }
}
