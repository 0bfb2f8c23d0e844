//! The end of a save: a draft that has its verdict lands, or is kept with the reason why not.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::draft::{Draft, Phase};
use super::open::Open;
use super::overlay::Entered;
use super::{Handle, Session};
use crate::gate::Permit;
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::tree::{Attributes, Stat};
use crate::types::{Code, Error, RelPath, Result};
use crate::workspace::body::IN_MEMORY;
use crate::workspace::land::{Look, conflict, open_real, refused_if_lasting};
use crate::workspace::{Caller, Snapshot};

/// How long the release of a closed file is waited for. The kernel sends it after `close` returns.
pub(super) const RELEASE_DELAY: Duration = Duration::from_millis(20);

/// Part of a save that had to land while its handle was still open, for a command or the next
/// holder of a lock to see. A refusal of the rest takes it back.
pub(super) struct Early {
    pub handle: u64,
    permit: Permit,
    before: Option<Version>,
    after: Option<Version>,
}

/// The large files that landed last, by their stamps, so that the next save of one need not read it
/// all again to learn which version it replaces.
#[derive(Default)]
pub(super) struct LargeVersions(Mutex<VecDeque<(u64, Version)>>);

impl LargeVersions {
    fn note(&self, real: &Stat, version: Option<Version>) {
        if let Some(version) = version.filter(|_| real.size > IN_MEMORY) {
            let mut known = self.0.lock();
            known.truncate(63);
            known.push_front((real.stamp(), version));
        }
    }

    /// Where file times move in coarse steps, a write just after the landing could leave the ctime
    /// as it was, but not the draft's older mtime.
    pub fn of(&self, real: &Stat) -> Option<Version> {
        let stamp = (real.size > IN_MEMORY && real.mtime < real.ctime).then(|| real.stamp())?;
        self.0.lock().iter().find(|(known, _)| *known == stamp).map(|(_, version)| *version)
    }
}

impl Session {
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
        if draft.cut_off && draft.is_bare() {
            self.void(file, &mut Entry::default(), author.process.pid);
            self.changed(&file.path);
            return Ok(());
        }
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
            _ if draft.is_unwritten() => self
                .accept(&Caller::this_process(), file, true)
                .and_then(|()| self.land(file, false)),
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
    pub(super) fn land(&self, file: &mut Entered, durable: bool) -> Result<()> {
        let open = &mut **file;
        let Some(draft) = &mut open.draft else { return Ok(()) };
        let Phase::Accepted(permit) = draft.phase.clone() else { return Ok(()) };
        let versions = &self.workspace.versions;
        let still_open =
            draft.written_by.filter(|_| open.writers > 0 && !durable).zip(permit.clone());
        let before = still_open.as_ref().and_then(|_| draft.before(versions).ok());
        self.land_draft(&open.path, draft, permit, durable)
            .map_err(|error| refused_if_lasting(&open.path, error))?;
        let earlier = open.early.take();
        open.early = still_open.zip(before).and_then(|((handle, permit), before)| {
            let earlier =
                earlier.filter(|earlier| (earlier.handle, earlier.after) == (handle, before));
            let before = earlier.map_or(before, |earlier| earlier.before);
            Some(Early { handle, permit, before, after: draft.before(versions).ok()? })
        });
        self.landed(file);
        if durable { self.sync_landing(&file.path) } else { Ok(()) }
    }

    /// After the refusal that `entry` records, unless someone else has changed the file since.
    pub(super) fn take_back_early(
        &self,
        caller: &Caller,
        file: &mut Entered,
        handle: &Handle,
        entry: &mut Entry,
    ) -> Result<()> {
        let Some(Early { permit, before, after, .. }) =
            file.early.take().filter(|early| early.handle == handle.id)
        else {
            return Ok(());
        };
        let found = Snapshot::take(&self.workspace.tree, &file.path)?;
        if permit.is_free() || found.as_ref().map(Snapshot::version).transpose()? != after {
            return Ok(());
        }
        self.restore(&self.author(caller)?, permit.to_restore(&file.path), found.as_ref(), before)?;
        *entry = entry.clone().between(before, entry.new_version());
        Ok(())
    }

    /// Puts on the disk the entry and the rename that landed a file.
    pub(super) fn sync_landing(&self, path: &RelPath) -> Result<()> {
        self.workspace.sync()?;
        Ok(self.workspace.tree.sync_dir(&path.parent())?)
    }

    /// Points the file's handles at the real file that its draft has become.
    pub(super) fn landed(&self, file: &mut Entered) {
        let base = file.draft.as_ref().and_then(|draft| draft.base.as_ref());
        let identity = base.map(|base| base.stat.identity).unwrap_or_default();
        let real = (file.handles > 0).then(|| open_real(&self.workspace.tree, &file.path).ok());
        let real = real.flatten().map(|real| (Arc::new(real), identity));
        if let Some((replaced, _)) = std::mem::replace(&mut file.real, real) {
            self.close_soon(replaced);
        }
        if file.writers == 0 {
            file.draft = None;
        }
    }

    /// Gate 5. Afterwards the draft is clean, with the new real file as its base. With `durable`,
    /// the content is on the disk before it gets its name.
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
                return Err(conflict(path).into());
            }
            let _ =
                real.set(&Attributes { mtime: Some(draft.stat.mtime), ..Attributes::default() });
            if durable {
                open_real(tree, path)?.sync_all()?;
            }
            self.rebase(path, draft, real.stat()?, None);
            return Ok(());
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
        let look = Look::of(&draft.stat, &draft.xattrs);
        let staged = workspace.stage_draft(path, &draft.body, &look, slot)?;
        if durable || draft.synced {
            staged.sync()?;
        }
        if durable {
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
        let shown = &draft.stat;
        if (real.mode, real.owner, real.links, real.mtime)
            != (shown.mode, shown.owner, shown.links, shown.mtime)
        {
            // The file cannot be quite as the mount has shown it.
            self.changed(path);
        }
        self.note_change(&draft.author, &permit, path, before, after);
        self.rebase(path, draft, real, after);
        Ok(())
    }

    fn rebase(&self, path: &RelPath, draft: &mut Draft, real: Stat, version: Option<Version>) {
        self.aliases.add(real.identity, Some(real.ctime), &draft.stat);
        self.note_known(path, &real);
        self.large_versions.note(&real, version);
        draft.rebase(Snapshot::new(real, draft.body.clone()), version);
    }
}
