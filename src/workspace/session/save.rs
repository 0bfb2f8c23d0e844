//! A save from its first write to its verdict.

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::draft::{Draft, Phase};
use super::open::Open;
use super::overlay::Entered;
use super::{Handle, Session, free};
use crate::gate::Permit;
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::types::{Code, Content, Error, Refusal, RelPath, Result};
use crate::workspace::Caller;
use crate::workspace::journal::Accepted;
use crate::workspace::land::{Look, is_outdated, refused_if_lasting};

/// A governed file is hashed and copied at each save, holes and all.
const LARGEST_FILE: u64 = 16 << 30;
/// With less than this to spare in the tree, a save is tried out before it is accepted.
const SPARE_BYTES: u64 = 1 << 20;
const SPARE_INODES: u64 = 64;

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
                // If that fails, the part that landed has at least passed the gates.
                let _ = self.take_back_early(caller, &mut file, handle, entry);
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
            change(&file.path, draft, gated).map_err(|error| match gated {
                true => self.cannot_save(&file.path, error),
                false => error,
            })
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
            self.note_naming(&file.path);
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
        self.saving(caller, handle, false, |file, _| {
            if let Some(draft) = file.draft.as_mut().filter(|draft| draft.is_bare()) {
                draft.cut_off = caller.was_killed();
            }
            self.accept(caller, file, false)?;
            self.land_if_strict(file)
        })
    }

    /// As `flush`, where the caller knows that nothing more will be written.
    pub fn close_last(&self, caller: &Caller, handle: &Handle) -> Result<()> {
        self.saving(caller, handle, false, |file, _| {
            if file.writers == 1 { self.accept(caller, file, true) } else { Ok(()) }
        })
    }

    /// Giving up a lock ends the saves made under it, since the next holder may be in another
    /// session. A refusal is recorded, and the writer hears of it at its next call.
    pub fn before_unlock(&self, caller: &Caller, handle: &Handle) {
        let _ = self.flush(caller, handle);
        self.land_accepted();
        if let Open::Governed(open) = &handle.open {
            self.overlay.lock(&open.file).early = None;
        }
    }

    /// `fsync`: ends one save and begins the next.
    pub fn sync(&self, caller: &Caller, handle: &Handle, data_only: bool) -> Result<()> {
        if let Open::Free(free) = &handle.open {
            return Ok(if data_only { free.file.sync_data() } else { free.file.sync_all() }?);
        }
        self.saving(caller, handle, false, |file, _| {
            self.keep_held(file)?;
            self.accept(caller, file, false)?;
            match &mut file.draft {
                Some(draft) if draft.has_verdict() && !draft.is_bare() => self.land(file, true),
                Some(draft) if draft.is_shown() => {
                    draft.synced = true;
                    Ok(())
                }
                // It may have landed at an earlier `close`, which waited for no disk.
                _ => {
                    file.real.iter().try_for_each(|(real, _)| real.sync_all())?;
                    if file.listed { self.sync_landing(&file.path) } else { Ok(()) }
                }
            }
        })
    }

    /// Judges a changed draft, and journals it if it passes. Until `last`, more may be written.
    pub(super) fn accept(&self, caller: &Caller, file: &mut Entered, last: bool) -> Result<()> {
        let file = &mut **file;
        let Some(draft) = file.draft.as_mut().filter(|_| !file.nameless) else { return Ok(()) };
        // An unwritten draft has no promise yet, so its verdict lasts only as long as the state.
        if let Phase::Accepted(Some(permit)) = &mut draft.phase
            && !permit.is_promised()
        {
            if !permit.is_current(&*self.workspace.law()?) {
                draft.forget_acceptance();
            } else if last {
                *permit = permit.clone().promised();
            }
        }
        match &draft.phase {
            _ if draft.hold.is_some() => return self.held_was_closed(caller, &file.path, draft),
            Phase::Waiting(_) => return Err(Errno::ACCESS.into()),
            Phase::Clean | Phase::Accepted(_) => return Ok(()),
            Phase::Dirty => self.require_unspoiled(draft.author.git_command)?,
        }
        if !last && draft.is_unwritten() && matches!(draft.admission, Some(Err(_))) {
            return Ok(());
        }
        loop {
            match self.give_verdict(&file.path, draft, last) {
                Err(error) if is_outdated(&error) => {}
                given => return given.map_err(|error| self.cannot_save(&file.path, error)),
            }
        }
    }

    fn give_verdict(&self, path: &RelPath, draft: &mut Draft, last: bool) -> Result<()> {
        let Some(permit) = self.judge_whole(path, draft)? else {
            (draft.phase, draft.slot) = (Phase::Accepted(None), None);
            draft.journalled();
            return Ok(());
        };

        if permit.needs_review() {
            let mut entry = Entry::at(Tool::Write, path);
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
        if !draft.is_bare() {
            self.require_room(path, draft)?;
            self.journal(draft, &permit)?;
        }
        // Commands and checks do not see an unwritten draft, which may be held open for any time.
        let is_promised = last || !draft.is_unwritten();
        draft.phase = Phase::Accepted(Some(if is_promised { permit.promised() } else { permit }));
        Ok(())
    }

    fn journal(&self, draft: &mut Draft, permit: &Permit) -> Result<()> {
        let accepted = Accepted {
            permit: permit.clone().promised(),
            is_unwritten: draft.is_unwritten(),
            before: draft.before(&self.workspace.versions)?,
            size: draft.body.size(),
            look: Look::of(&draft.stat, &draft.xattrs),
            actor: draft.author.actor(),
        };
        let mut slot = draft.slot.take().map_or_else(|| self.workspace.slot(), Ok)?;
        let written = draft
            .journal(&mut slot)
            .map_err(Error::from)
            .and_then(|()| self.workspace.promise(&mut slot, permit, accepted));
        draft.slot = Some(slot);
        written
    }

    /// Landing comes after `close`, too late to tell the writer of a full disk. Holes and compression
    /// make the free space a mere hint, so where it is short the draft is staged as a trial.
    fn require_room(&self, path: &RelPath, draft: &Draft) -> Result<()> {
        let (workspace, disk) = (&self.workspace, self.workspace.tree.statfs()?);
        if disk.f_bavail.saturating_mul(disk.f_frsize) >= draft.body.size() + SPARE_BYTES
            && (disk.f_files == 0 || disk.f_favail >= SPARE_INODES)
        {
            return Ok(());
        }
        let (look, mut slot) = (Look::of(&draft.stat, &draft.xattrs), workspace.slot()?);
        let trial = workspace.stage_in(&workspace.tree, path, &draft.body, &look, &mut slot);
        trial.map(drop).map_err(|error| no_room(path, error, workspace.tree.path()))
    }

    /// An error refuses the save. Otherwise a part of it would land, or all of it after `close` failed.
    fn cannot_save(&self, path: &RelPath, error: Error) -> Error {
        no_room(path, error, self.workspace.store().dir())
    }
}

fn no_room(path: &RelPath, error: Error, disk: &std::path::Path) -> Error {
    match refused_if_lasting(path, error) {
        refused @ Error::Refused(_) => refused,
        error => {
            let hint = format!(
                "The file is unchanged. Check the disk that holds {}, and save again.",
                disk.display()
            );
            let reason = format!("The change cannot be stored: {error}.");
            Refusal::new(Code::LimitExceeded, reason, hint).at(path).into()
        }
    }
}
