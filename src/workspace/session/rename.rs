//! Renames, by what is at each end: a temporary file, a draft or a real file.

use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use super::draft::{Draft, Phase};
use super::held::Hold;
use super::overlay::Entered;
use super::{Exclusive, Session, Subject};
use crate::gate::Act;
use crate::ledger::{Entry, Tool};
use crate::policy::{self, Temporary};
use crate::tree::Stat;
use crate::types::{Error, RelPath, Result};
use crate::workspace::{Caller, Snapshot};

impl Session {
    pub fn rename(
        &self,
        _: &Exclusive,
        caller: &Caller,
        from: &RelPath,
        to: &RelPath,
        flags: RenameFlags,
    ) -> Result<()> {
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL.into());
        }
        if from == to {
            return Ok(());
        }
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let (source, replaced) = (self.stat(Subject::At(from))?, self.stat(Subject::At(to)).ok());
        match replaced {
            None if exchange => return Err(Errno::NOENT.into()),
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST.into()),
            Some(replaced) if !exchange && replaced.is_dir() != source.is_dir() => {
                return Err(if source.is_dir() { Errno::NOTDIR } else { Errno::ISDIR }.into());
            }
            Some(replaced) if !exchange && replaced.is_dir() => self.require_empty(to)?,
            _ => {}
        }
        if [Some(source), replaced].into_iter().flatten().any(|end| end.is_dir()) {
            self.require_unbound(from).and(self.require_unbound(to))?;
        }
        let ends = [Some(source), replaced].into_iter().flatten();
        if ends.into_iter().all(|stat| self.stays_free(from, to, stat.kind())) {
            self.before_free_change(caller, from)?;
            self.before_free_change(caller, to)?;
            let tree = &self.workspace.tree;
            let (old, new) = (tree.parent(from)?, tree.parent(to)?);
            old.rename(from.name(), &new, to.name(), flags)?;
            self.note_real_naming(&old);
            self.note_real_naming(&new);
            return Ok(());
        }

        self.attempt(caller, Tool::Rename, |entry| {
            (entry.from, entry.path) = (Some(from.clone()), Some(to.clone()));
            let (mut source, mut target) = (self.overlay.enter(from), self.overlay.enter(to));
            self.make_held_dir(caller, &mut source)?;
            self.make_held_dir(caller, &mut target)?;
            let is_held =
                |file: &Entered| file.draft.as_ref().is_some_and(|draft| draft.hold.is_some());
            match (is_held(&source), is_held(&target), exchange) {
                (true, _, false) => self.name_draft(caller, &mut source, &mut target, entry),
                (true, _, true) => self.swap_in(caller, &mut source, &mut target, entry),
                (false, true, true) => self.swap_in(caller, &mut target, &mut source, entry),
                (false, ..) => self.rename_real(caller, &mut source, &mut target, flags, entry),
            }
        })?;
        self.note_naming(from);
        self.note_naming(to);
        Ok(())
    }

    /// Whether everything that moves is free before and after, which needs no walk to tell.
    fn stays_free(&self, from: &RelPath, to: &RelPath, kind: FileType) -> bool {
        let is_plain = |end: &RelPath| {
            let holds_guards = || {
                end.is_gits()
                    || self.workspace.law.read().state.policy.guards_below(end)
                    || !self.overlay.below(end).is_empty()
            };
            self.goes_straight_through(end, kind) && !(kind.is_dir() && holds_guards())
        };
        is_plain(from) && is_plain(to)
    }

    /// The hold that the locked path has, or would give to a file that is renamed to it.
    fn hold_at(&self, caller: &Caller, target: &Entered, mode: u32) -> Result<Option<Hold>> {
        let is_real = target.removal.is_some() || self.workspace.tree.find(&target.path)?.is_some();
        Ok(match target.draft.as_ref().map(|draft| draft.hold) {
            Some(hold) => hold,
            None if is_real => None,
            None => self.hold_for(caller, &target.path, mode, false)?,
        }
        .filter(|hold| !matches!(hold, Hold::Placeholder { .. })))
    }

    /// Gives a held or nameless draft the target's name. A real name makes it a change to that name.
    pub(super) fn name_draft(
        &self,
        caller: &Caller,
        source: &mut Entered,
        target: &mut Entered,
        entry: &mut Entry,
    ) -> Result<()> {
        let (from, to) = (source.path.clone(), target.path.clone());
        if source.draft.is_none() {
            source.draft = Some(self.draft_of(source)?);
        }
        let held = source.draft.as_mut().ok_or(Errno::NOENT)?;
        let hold = self.hold_at(caller, target, held.stat.mode)?;
        let mut draft = if hold.is_some() {
            let mut draft = held.copy_over(None, held.author.clone());
            draft.hold = hold;
            self.held_was_closed(caller, &to, &mut draft)?;
            draft
        } else {
            self.settle_for_next(target)?;
            let base = Snapshot::take(&self.workspace.tree, &to)?;
            let mut draft = held.copy_over(base, self.author(caller)?);
            self.inherit_xattrs(&to, &mut draft)?;
            self.save_at_once(caller, &to, &mut draft, entry)?;
            draft
        };

        self.forget_held(caller, &from, held)?;
        draft.kept = target.draft.as_ref().is_some_and(|replaced| replaced.kept && hold.is_some());
        source.draft = Some(draft);
        source.move_to(&to, Some(target));
        match hold {
            Some(_) => self.held_was_released(source),
            None => {
                self.landed(source);
                Ok(())
            }
        }
    }

    /// RENAME_EXCHANGE with a held file: it is saved, and its name then holds the old content.
    fn swap_in(
        &self,
        caller: &Caller,
        held: &mut Entered,
        other: &mut Entered,
        entry: &mut Entry,
    ) -> Result<()> {
        let (name, hold) = (held.path.clone(), held.draft.as_ref().and_then(|draft| draft.hold));
        self.end_save_now(caller, other, entry)?;
        let mut old = match other.shown() {
            Some(draft) => draft.copy_over(None, draft.author.clone()),
            None => self.copy_of_real(caller, &other.path)?.0,
        };
        self.name_draft(caller, held, other, entry)?;
        old.hold = hold;
        self.overlay.enter(&name).draft = Some(old);
        Ok(())
    }

    fn copy_of_real(&self, caller: &Caller, path: &RelPath) -> Result<(Draft, Stat)> {
        let real = Snapshot::take(&self.workspace.tree, path)?.ok_or(Errno::NOENT)?;
        if !real.stat.is_file() && !real.stat.is_link() {
            return Err(Errno::INVAL.into());
        }
        let mut draft = Draft::new(self.aliases.show(real.stat), self.author(caller)?);
        draft.xattrs = self.workspace.tree.inode(path)?.xattrs()?;
        draft.body = real.body;
        Ok((draft, real.stat))
    }

    /// A file that is renamed while it is being written lands first, as at an `fsync`.
    pub(super) fn end_save_now(
        &self,
        caller: &Caller,
        file: &mut Entered,
        entry: &mut Entry,
    ) -> Result<()> {
        if file
            .draft
            .as_ref()
            .is_some_and(|draft| draft.hold.is_none() && matches!(draft.phase, Phase::Dirty))
        {
            let accepted = self.accept(caller, file, true);
            if let Err(Error::Refused(_)) = accepted {
                *entry = Entry::at(Tool::Write, &file.path);
                self.void(file, entry, caller.process().pid);
            }
            accepted?;
        }
        self.settle(file)
    }

    fn rename_real(
        &self,
        caller: &Caller,
        source: &mut Entered,
        target: &mut Entered,
        flags: RenameFlags,
        entry: &mut Entry,
    ) -> Result<()> {
        let (from, to) = (source.path.clone(), target.path.clone());
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        self.end_save_now(caller, source, entry)?;
        let stat = self.workspace.tree.stat(&from)?;
        if let Some(hold @ Hold::Temporary(kind)) = self.hold_at(caller, target, stat.mode)?
            && (stat.is_file() || stat.is_link())
            && (kind == Temporary::Backup || policy::staging_target(&to).as_ref() == Some(&from))
            && !self.is_free(&from, stat.kind())
        {
            return self.move_aside(caller, source, target, hold);
        }
        if exchange {
            self.end_save_now(caller, target, entry)
        } else {
            self.settle_for_next(target)
        }?;
        if stat.is_dir() {
            self.finish_removal(target);
        }

        // What is open or held below a directory goes with it.
        let mut carried = Vec::new();
        for (old, new) in [(&from, &to), (&to, &from)].into_iter().take(1 + usize::from(exchange)) {
            for path in self.overlay.below(old) {
                let Some(mut file) = self.overlay.get(&path) else { continue };
                self.finish_removal(&mut file);
                self.end_save_now(caller, &mut file, entry)?;
                carried.extend(path.relative_to(old).map(|rest| (file, new.join(rest))));
            }
        }
        // The kernel has checked NOREPLACE against what the mount shows.
        let flags = if target.removal.is_some() { flags - RenameFlags::NOREPLACE } else { flags };
        self.move_real(caller, &from, &to, flags, entry)?;

        for (mut file, path) in carried {
            let old = file.path.clone();
            if let Some(draft) = file.draft.as_mut().filter(|draft| draft.hold.is_some()) {
                self.forget_held(caller, &old, draft)?;
                draft.touch();
            }
            file.move_to(&path, None);
        }
        if exchange {
            source.move_to(&to, None);
            target.move_to(&from, None);
        } else {
            if let Some(draft) = &mut target.draft {
                self.forget_held(caller, &to, draft)?;
            }
            source.move_to(&to, Some(target));
        }
        Ok(())
    }

    /// An editor's first step in a save: the file becomes its own backup. The backup is a held copy,
    /// and the real file stays for now, so that the new one can replace it as one change.
    fn move_aside(
        &self,
        caller: &Caller,
        source: &mut Entered,
        target: &mut Entered,
        hold: Hold,
    ) -> Result<()> {
        let (from, to) = (source.path.clone(), target.path.clone());
        let (mut backup, real) = self.copy_of_real(caller, &from)?;
        let permit = self.admit(&from, real.kind(), Act::Remove)?.without_content();
        let author = backup.author.clone();
        backup.hold = Some(hold);
        backup.kept = target.draft.as_ref().is_some_and(|replaced| replaced.kept);
        // The backup now is what programs knew as the file.
        self.aliases.add(
            real.identity,
            None,
            &Stat { identity: self.new_stat(&to.parent(), 0, real.owner)?.identity, ..backup.stat },
        );
        (source.draft, source.real) = (Some(backup), None);
        source.move_to(&to, Some(target));
        self.put_off_removal(&mut self.overlay.enter(&from), Ok(permit), author, &real);
        Ok(())
    }
}
