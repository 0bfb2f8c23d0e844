//! Making and removing names.

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::draft::{Author, Draft};
use super::overlay::Entered;
use super::spans::replaces_by_removing;
use super::{Session, Subject};
use crate::gate::{Act, Permit};
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::policy::Zone;
use crate::tree::New;
use crate::types::{Error, RelPath, Result};
use crate::workspace::land::Change;
use crate::workspace::{Body, Caller, Snapshot};

impl Session {
    /// Lands changes that need no draft. `tried` becomes the one that has to wait for a review.
    /// `apply` resolves its own paths, since another session can move a directory until then.
    pub(super) fn commit(
        &self,
        changes: &[Change],
        expected: &[(&RelPath, Option<&Snapshot>)],
        tried: &mut Entry,
        apply: impl FnOnce() -> std::io::Result<()>,
    ) -> Result<()> {
        let committed = self.workspace.commit(changes, expected, apply);
        if let Err(Error::Refused(refusal)) = &committed
            && let Some(change) =
                changes.iter().find(|it| Some(it.permit.path()) == refusal.path.as_ref())
        {
            *tried = self.workspace.with_plain_hashes(change.entry.clone())?;
        }
        committed
    }

    pub fn make(&self, caller: &Caller, path: &RelPath, new: &New) -> Result<()> {
        let kind = FileType::from_raw_mode(new.mode());
        if kind.is_file() {
            let handle = self.create(caller, path, OFlags::WRONLY | OFlags::EXCL, new.mode())?;
            let closed = self.flush(caller, &handle);
            self.release(&handle);
            return closed;
        }
        if self.goes_straight_through(path, kind) {
            self.before_free_change(caller, path)?;
            self.attempt(caller, Tool::Mkdir, |_| self.make_held_parents(caller, path))?;
            let dir = self.workspace.tree.parent(path)?;
            dir.make(path.name(), new, caller.owner)?;
            self.note_real_naming(&dir);
            return Ok(());
        }
        let tool = match new {
            New::Dir { .. } => Tool::Mkdir,
            New::Link { .. } => Tool::Symlink,
            New::Special { .. } => Tool::Mknod,
        };
        self.attempt(caller, tool, |entry| {
            let mut file = self.overlay.enter(path);
            if let New::Link { target } = new {
                return self.make_link(caller, &mut file, target, entry);
            }
            self.finish_removal(&mut file);
            if self.find(&file)?.is_some() {
                return Err(Errno::EXIST.into());
            }
            let hold =
                if kind.is_dir() { self.hold_for(caller, path, new.mode(), false)? } else { None };
            if hold.is_none() {
                return self.make_real(caller, path, new, entry);
            }
            let mut draft = Draft::new(
                self.new_stat(&path.parent(), new.mode(), caller.owner)?,
                self.author(caller)?,
            );
            (draft.hold, draft.stat.links) = (hold, 2);
            file.draft = Some(draft);
            Ok(())
        })?;
        self.note_naming(path);
        Ok(())
    }

    fn make_link(
        &self,
        caller: &Caller,
        file: &mut Entered,
        target: &[u8],
        entry: &mut Entry,
    ) -> Result<()> {
        let mut draft = self.new_draft(caller, file, libc::S_IFLNK | 0o777, true)?;
        (draft.body, draft.stat.size) = (target.to_vec().into(), target.len() as u64);
        file.renew(false);
        if draft.hold.is_some() {
            file.draft = Some(draft);
            return Ok(());
        }
        self.save_at_once(caller, &file.path, &mut draft, entry)
    }

    /// Judges and lands a draft that no one is writing to. Refused content goes into `entry`.
    pub(super) fn save_at_once(
        &self,
        caller: &Caller,
        path: &RelPath,
        draft: &mut Draft,
        entry: &mut Entry,
    ) -> Result<()> {
        let mut save = || {
            if let Ok(admission) = self.admit(path, draft.stat.kind(), Act::Write) {
                draft.admission = Some(Ok(admission));
                self.make_held_parents(caller, path)?;
            }
            let permit = self.judge_whole(path, draft)?;
            self.land_draft(path, draft, permit, false)
        };
        let saved = save();
        if let Err(Error::Refused(_)) = saved {
            let tool = if draft.stat.is_link() { Tool::Symlink } else { Tool::Write };
            *entry = Entry::at(tool, path);
            self.keep(draft, entry);
        }
        saved
    }

    /// A directory or a special file.
    pub(super) fn make_real(
        &self,
        caller: &Caller,
        path: &RelPath,
        new: &New,
        tried: &mut Entry,
    ) -> Result<()> {
        let (author, mode) = (self.author(caller)?, FileMode(new.mode()));
        let answer = self.admit(path, mode.kind(), Act::Write);
        let permit = self
            .or_checkout(answer, &author, (path, mode.kind()), &Body::default())?
            .without_content();
        self.make_held_parents(caller, path)?;
        let tool = if mode.kind().is_dir() { Tool::Mkdir } else { Tool::Mknod };
        let after = Some(Version { mode, content: None });
        let entry =
            Entry { actor: Some(author.actor()), ..Entry::at(tool, path) }.between(None, after);
        let (tree, change) = (&self.workspace.tree, self.workspace.change(permit.clone(), entry)?);
        match self.commit(&[change], &[(path, None)], tried, || {
            tree.parent(path)?.make(path.name(), new, caller.owner)
        }) {
            // Two sessions may well make the same directory.
            Err(Error::Refused(_)) if tree.find(path)?.is_some() => Err(Errno::EXIST.into()),
            made => made.map(|()| self.note_change(&author, &permit, path, None, after)),
        }
    }

    pub fn remove(&self, caller: &Caller, path: &RelPath, is_dir: bool) -> Result<()> {
        let kind = self.stat(Subject::At(path))?.kind();
        if kind.is_dir() != is_dir {
            return Err(if is_dir { Errno::NOTDIR } else { Errno::ISDIR }.into());
        }
        if is_dir {
            self.require_empty(path)?;
            if self.workspace.law.read().state.policy.native.contains(path) {
                self.require_unbound(path)?;
            }
        }
        if self.goes_straight_through(path, kind) {
            self.before_free_change(caller, path)?;
            let dir = self.workspace.tree.parent(path)?;
            dir.remove(path.name(), is_dir)?;
            self.note_real_naming(&dir);
            return Ok(());
        }
        self.attempt(caller, if is_dir { Tool::Rmdir } else { Tool::Delete }, |entry| {
            let mut file = self.overlay.enter(path);
            if let Some(draft) = file.draft.as_mut().filter(|draft| draft.hold.is_some()) {
                self.forget_held(caller, path, draft)?;
                file.renew(true);
                return Ok(());
            }
            let author = self.author(caller)?;
            self.settle_for_next(&mut file)?;
            let Some(real) = Snapshot::take(&self.workspace.tree, path)? else {
                file.draft.as_ref().ok_or(Errno::NOENT)?;
                file.renew(true);
                return Ok(());
            };
            let answer = self.admit_change((path, kind, Act::Remove), &real.body, &Body::default());
            let answer = answer.or_else(|refused| {
                self.or_checkout(Err(refused), &author, (path, kind), &real.body)
            });
            let verdict = match answer {
                Err(Error::Refused(refusal)) if self.will_regenerate(&author, path) => {
                    Err(*refusal)
                }
                admission => Ok(admission?.without_content()),
            };
            self.require_no_refused_span(&author.process, path, &real)?;
            match verdict {
                Ok(permit)
                    if is_dir
                        || permit.needs_review()
                        || !replaces_by_removing(&author.process) =>
                {
                    self.remove_real(&author, permit, &real, entry)?;
                    file.renew(true);
                }
                verdict => {
                    file.renew(true);
                    self.put_off_removal(&mut file, verdict, author, &real.stat);
                }
            }
            Ok(())
        })?;
        self.note_naming(path);
        Ok(())
    }

    /// husky removes one of its hooks before writing it again, at each install.
    fn will_regenerate(&self, author: &Author, path: &RelPath) -> bool {
        let is_hook = self.is_regenerated(path)
            && self.zone(path, FileType::RegularFile).is_ok_and(|zone| zone == Zone::Protected);
        is_hook && matches!(author.process.program.as_str(), "node" | "MainThread")
    }

    /// Fails unless the directory shows nothing, and then makes the real one as empty.
    pub(super) fn require_empty(&self, dir: &RelPath) -> Result<()> {
        let below = self.overlay.below(dir);
        let is_real = !self.overlay.contains(dir);
        if below.is_empty() && is_real && self.is_free(dir, FileType::Directory) {
            // The real `rmdir` says it sooner.
            return Ok(());
        }
        if !self.list(dir)?.is_empty() {
            return Err(Errno::NOTEMPTY.into());
        }
        for mut file in below.iter().filter_map(|path| self.overlay.get(path)) {
            self.finish_removal(&mut file);
        }
        Ok(())
    }

    pub(super) fn remove_real(
        &self,
        author: &Author,
        permit: Permit,
        real: &Snapshot,
        tried: &mut Entry,
    ) -> Result<()> {
        let (path, is_dir) = (permit.path().clone(), real.stat.is_dir());
        let before = Some(real.store(&self.workspace.versions)?);
        let entry =
            Entry::at(if is_dir { Tool::Rmdir } else { Tool::Delete }, &path).between(before, None);
        let change = self
            .workspace
            .change(permit.clone(), Entry { actor: Some(author.actor()), ..entry })?;
        let times = &self.workspace.dir_times;
        let remove = || {
            let dir = self.workspace.tree.parent(&path)?;
            times.quietly(&dir, || dir.remove(path.name(), is_dir))
        };
        self.commit(&[change], &[(&path, Some(real))], tried, remove)?;
        self.aliases.remove(real.stat.identity);
        times.forget(&real.stat);
        self.note_change(author, &permit, &path, before, None);
        Ok(())
    }

    /// Makes the names in a directory durable, and with them the entries that record them.
    pub fn sync_dir(&self, dir: &RelPath) -> Result<()> {
        if !self.is_free(dir, FileType::Directory) {
            for path in self.overlay.below(dir).into_iter().filter(|path| path.parent() == *dir) {
                let Some(mut file) = self.overlay.get(&path) else { continue };
                self.finish_removal(&mut file);
            }
            self.workspace.sync()?;
        }
        match self.workspace.tree.find(dir)? {
            Some(_) => Ok(self.workspace.tree.sync_dir(dir)?),
            None => Ok(()),
        }
    }
}
