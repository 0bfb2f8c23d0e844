//! Opening, creating and reading files.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, SeekFrom};
use rustix::io::Errno;

use super::writes::Writes;
use crate::ledger::Tool;
use crate::tree::{Inode, Stat};
use crate::types::{Content, RelPath, Result};
use crate::workspace::session::free::{FreeZones, stand_in};
use crate::workspace::session::gates::{Admitter, Judge};
use crate::workspace::session::landing::HeldLander;
use crate::workspace::session::masks::Masks;
use crate::workspace::session::open_file::{
    Draft, FileGuard, FreeFile, Handle, Name, OpenFile, Source, Subject, Target, TemporaryFile,
    TemporaryKind,
};
use crate::workspace::session::parts::Parts;
use crate::workspace::session::refusal::{Operation, Runner};
use crate::workspace::session::save::{Delivery, Endings};
use crate::workspace::session::temporary::Temporaries;
use crate::workspace::session::txn::Transactions;
use crate::workspace::session::view::{View, is_hidden};
use crate::workspace::session::zones::Zones;
use crate::workspace::storage::body;
use crate::workspace::storage::open_real;
use crate::workspace::{Caller, Workspace};

const FILE: FileType = FileType::RegularFile;

/// Answers the calls that open, create and read files.
pub struct Files {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    view: Arc<View>,
    masks: Arc<Masks>,
    runner: Arc<Runner>,
    admitter: Arc<Admitter>,
    judge: Arc<Judge>,
    held: Arc<HeldLander>,
    free: Arc<FreeZones>,
    temporaries: Arc<Temporaries>,
    delivery: Arc<Delivery>,
    endings: Arc<Endings>,
    writes: Arc<Writes>,
    transactions: Arc<Transactions>,
}

fn changes(flags: OFlags) -> bool {
    flags.intersects(OFlags::RWMODE | OFlags::TRUNC)
}

fn free_handle(file: FreeFile, flags: OFlags) -> Handle {
    Handle::new(Target::Free(file), changes(flags))
}

impl Files {
    pub(in crate::workspace::session) fn new(
        parts: &Parts,
        writes: Arc<Writes>,
        transactions: Arc<Transactions>,
    ) -> Self {
        Self {
            workspace: parts.workspace.clone(),
            zones: parts.zones.clone(),
            view: parts.view.clone(),
            masks: parts.masks.clone(),
            runner: parts.runner.clone(),
            admitter: parts.admitter.clone(),
            judge: parts.judge.clone(),
            held: parts.held.clone(),
            free: parts.free.clone(),
            temporaries: parts.temporaries.clone(),
            delivery: parts.delivery.clone(),
            endings: parts.endings.clone(),
            writes,
            transactions,
        }
    }

    pub fn open(&self, caller: &Caller, path: &RelPath, flags: OFlags) -> Result<Handle> {
        self.with_masks(caller, Subject::At(path), flags, || self.open_path(caller, path, flags))
    }

    /// Opens a file with `open`, as far as its secrets allow.
    fn with_masks(
        &self,
        caller: &Caller,
        subject: Subject,
        flags: OFlags,
        open: impl FnOnce() -> Result<Handle>,
    ) -> Result<Handle> {
        if changes(flags) {
            return self.masks.open_to_change(caller, subject, flags, open);
        }
        let mut handle = open()?;
        let is_masked = self.masks.admit_reader(caller, &self.view.path_of(subject), &handle);
        handle.is_masked = is_masked.inspect_err(|_| self.writes.release(&handle))?;
        Ok(handle)
    }

    fn open_path(&self, caller: &Caller, path: &RelPath, flags: OFlags) -> Result<Handle> {
        if is_hidden(path) {
            return Err(Errno::NOENT.into());
        }
        let is_direct = if changes(flags) {
            self.free.is_direct(caller, path, FILE)
        } else {
            self.zones.was_free(path) && !self.view.covers(path)
        };
        if !is_direct {
            return self.runner.run(caller, Tool::Write, |op| self.open_governed(op, path, flags));
        }
        if changes(flags) {
            self.free.before_change(path)?;
            self.free.unshare(path)?;
        }
        let open = |flags| self.workspace.tree.open_file(path, flags);
        Ok(free_handle(self.free.open(caller, path, flags, open)?, flags))
    }

    fn open_governed(&self, op: &mut Operation, path: &RelPath, flags: OFlags) -> Result<Handle> {
        self.workspace.marks.wait_for_accepted(path)?;
        let mut file = self.view.files.enter(path);
        let mut step = None;
        if changes(flags) {
            // An open that may change nothing, like `touch`, leaves another's open save alone.
            if flags.intersects(OFlags::TRUNC | OFlags::APPEND) || !file.is_visibly_open() {
                self.endings.settle(op, &mut file)?;
            }
            step = self.view.holds.require_access(op.caller, path)?;
            if step.is_some()
                && file.save.temporary().is_none()
                && file.save.draft().is_some_and(|it| it.step.is_none())
            {
                // Another program's save must not become a part of the step.
                file.renew(Name::Overtaken);
            }
        }
        if file.save.shown().is_none() {
            self.attach(&mut file, flags)?;
        }
        let handle = Handle::new(Target::Governed(file.shared()), changes(flags));
        if changes(flags) {
            self.writes.begin(op, &mut file, handle.id, flags, step)?;
        }
        file.handles += 1;
        Ok(handle)
    }

    /// Points a file at what its path shows now. Handles on a replaced file keep the old one.
    fn attach(&self, file: &mut FileGuard, flags: OFlags) -> Result<()> {
        let tree = &self.workspace.tree;
        let path = file.path.clone();
        let (source, shown, is_outdated) = match self.view.held_image(&path)? {
            Some(image) => (Source::Image(image.clone().into()), image.stat, false),
            None => {
                let real = open_real(tree, &path)?;
                let stat = Stat::of(&real)?;
                if !flags.intersects(OFlags::WRONLY | OFlags::TRUNC) {
                    self.judge.note_read(&path, &stat);
                }
                let base = file.save.draft().and_then(|draft| draft.base.as_ref());
                let is_outdated =
                    !base.map_or(Ok(true), |base| base.is_current(tree, &path, &stat))?;
                (Source::Real(Arc::new(real), stat.identity), self.view.show(stat), is_outdated)
            }
        };
        if !shown.is_file() {
            return Err(Errno::STALE.into());
        }
        let is_another = match (&file.source, &source) {
            (None, _) => false,
            (Some(Source::Real(_, old)), Source::Real(_, new)) => old != new,
            (Some(Source::Real(old, _)), _) => {
                self.view.show(Stat::of(old)?).identity != shown.identity
            }
            (Some(Source::Image(old)), _) => old.stat.identity != shown.identity,
        };
        if is_another || is_outdated {
            file.renew(Name::Overtaken);
        }
        file.source = Some(source);
        Ok(())
    }

    /// Whether `open` would go straight to the disk, to the very inode that `handle` has.
    pub fn opens_same_free_file(
        &self,
        caller: &Caller,
        path: &RelPath,
        handle: &Handle,
        changes: bool,
    ) -> bool {
        let (Some(Ok(open)), Ok(now)) =
            (handle.free_file().map(Stat::of), self.workspace.tree.stat(path))
        else {
            return false;
        };
        open.identity == now.identity
            && self.free.is_direct(caller, path, FILE)
            && !(changes && self.free.is_shared(&now))
    }

    /// Another handle on the file that `handle` has open, whatever has become of its name.
    pub fn reopen(&self, caller: &Caller, handle: &Handle, flags: OFlags) -> Result<Handle> {
        let open = || self.open_again(caller, handle, flags);
        self.with_masks(caller, Subject::Open(handle), flags, open)
    }

    fn open_again(&self, caller: &Caller, handle: &Handle, flags: OFlags) -> Result<Handle> {
        let file = match &handle.target {
            Target::Governed(file) => file,
            Target::Free(free) => {
                if changes(flags) {
                    self.free.alterable(caller, free, handle.writes())?;
                }
                return Ok(free_handle(self.free.reopen(caller, free, flags)?, flags));
            }
        };
        self.runner.run(caller, Tool::Write, |op| {
            let handle = Handle::new(Target::Governed(file.clone()), changes(flags));
            let mut file = self.view.files.lock(file);
            if changes(flags) {
                self.writes.begin(op, &mut file, handle.id, flags, None)?;
            }
            file.handles += 1;
            Ok(handle)
        })
    }

    pub fn create(
        &self,
        caller: &Caller,
        path: &RelPath,
        flags: OFlags,
        mode: u32,
    ) -> Result<Handle> {
        let created = if self.free.is_direct(caller, path, FILE) {
            self.free.change_name(caller, path, |dir| {
                let create = |flags| dir.create(path.name(), flags, mode, caller.owner);
                let file = self.free.open(caller, path, flags | OFlags::CREATE, create)?;
                self.transactions.note_created(caller, path);
                Ok(free_handle(file, flags))
            })
        } else {
            self.runner.run(caller, Tool::Write, |op| self.create_governed(op, path, flags, mode))
        };
        match created {
            // Opening it afresh has the kernel check the permissions of what is there.
            Err(error) if error.errno() == Some(Errno::EXIST) && !flags.contains(OFlags::EXCL) => {
                Err(Errno::STALE.into())
            }
            created => created.inspect(|handle| self.masks.note_created(handle, path)),
        }
    }

    fn create_governed(
        &self,
        op: &mut Operation,
        path: &RelPath,
        flags: OFlags,
        mode: u32,
    ) -> Result<Handle> {
        let mut file = self.view.files.enter(path);
        let is_exclusive = flags.contains(OFlags::EXCL);
        let (mut draft, kind) =
            self.new_draft(op, &file, libc::S_IFREG | mode & 0o7777, is_exclusive)?;
        if kind.is_none() {
            let exists = draft.base.is_some();
            let in_step = draft.step.is_some();
            draft.admission = Some(self.admitter.admit_save(path, op.caller, exists, in_step)?);
            match &draft.step {
                Some(step) => self.view.holds.reserve(step, path, draft.base.clone())?,
                None => self.held.make_parents(op, path)?,
            }
            if is_exclusive && !exists && !in_step {
                draft.marks.created = Some(self.workspace.marks.mark_created(path)?);
                // Another session's file may have landed just before its mark went.
                if self.view.exists(&file)? {
                    return Err(Errno::EXIST.into());
                }
            }
            // Until it is written at an offset, it can go on from a file that someone else creates.
            let would_open = !flags.intersects(OFlags::EXCL | OFlags::TRUNC);
            draft.written.appended_from = (would_open && !exists).then_some(0);
        }
        file.renew(Name::Overtaken);
        match kind {
            Some(kind) => file.save.begin_temporary(draft, TemporaryFile::new(kind)),
            None => file.save.begin(draft),
        }
        self.view.note_naming(path);
        Ok(first_handle(op.caller, &mut file))
    }

    /// The draft of something new at a locked path, and what kind of temporary file it is, if any.
    pub(in crate::workspace::session) fn new_draft(
        &self,
        op: &Operation,
        file: &FileGuard,
        mode: u32,
        is_exclusive: bool,
    ) -> Result<(Draft, Option<TemporaryKind>)> {
        let path = &file.path;
        let holds = &self.view.holds;
        let replaced = holds.take_for_replacement(path);
        let step = holds.require_access(op.caller, path)?;
        if replaced.is_none() && self.view.exists(file)? {
            return Err(Errno::EXIST.into());
        }
        let base = replaced.or_else(|| holds.get(path)?.base.clone());
        let image = self.view.new_image(&path.parent(), mode, op.caller.owner)?;
        let mut draft = Draft::new(image, base, op.caller);
        if draft.base.is_none()
            && let Some(kind) = self.temporaries.kind_of(op.caller, path, mode, is_exclusive)?
        {
            return Ok((draft, Some(kind)));
        }
        draft.step = step;
        self.delivery.inherit_xattrs(path, &mut draft)?;
        Ok((draft, None))
    }

    /// Creates a file with no name, for O_TMPFILE.
    pub fn create_unnamed(
        &self,
        caller: &Caller,
        dir: &RelPath,
        flags: OFlags,
        mode: u32,
    ) -> Result<Handle> {
        self.admitter.require_may_change()?;
        if self.free.is_direct(caller, dir, FileType::Directory) {
            let real = self.workspace.tree.dir(dir)?;
            let create = |flags| real.create_unnamed(flags, mode, caller.owner);
            return Ok(free_handle(self.free.open(caller, dir, flags, create)?, flags));
        }
        let image = self.view.new_image(dir, libc::S_IFREG | mode & 0o7777, caller.owner)?;
        let mut file = self.view.files.lock(&OpenFile::shared(dir, Name::Unlinked));
        file.save.begin(Draft::new(image, None, caller));
        Ok(first_handle(caller, &mut file))
    }

    pub fn read(&self, handle: &Handle, offset: u64, len: usize) -> Result<Vec<u8>> {
        if let Some(bytes) = self.masks.read(handle, offset, len)? {
            return Ok(bytes);
        }
        let file = match &handle.target {
            Target::Free(free) => return Ok(body::read_at(&free.file, offset, len)?),
            Target::Governed(file) => self.view.files.lock(file),
        };
        if let Some(image) = file.image() {
            return Ok(image.body().read(offset, len)?.into_owned());
        }
        let real = file.real().ok_or(Errno::STALE)?.clone();
        drop(file);
        Ok(body::read_at(&real, offset, len)?)
    }

    /// Answers SEEK_DATA and SEEK_HOLE. What is not in the real tree counts as all data.
    pub fn seek(&self, handle: &Handle, offset: u64, to_hole: bool) -> Result<u64> {
        let target = if to_hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
        let file = match &handle.target {
            Target::Free(free) => return Ok(rustix::fs::seek(&free.file, target)?),
            Target::Governed(file) => self.view.files.lock(file),
        };
        match (file.image().map(|image| image.body().size()), file.real()) {
            (Some(size), _) if offset < size => Ok(if to_hole { size } else { offset }),
            (None, Some(real)) => Ok(rustix::fs::seek(real, target)?),
            _ => Err(Errno::NXIO.into()),
        }
    }

    /// Points a handle that has just taken a lock at the newest real file, which another session
    /// may have saved. Returns whether it may now show newer bytes.
    pub fn catch_up(&self, handle: &Handle) -> Result<bool> {
        let mut file = match &handle.target {
            Target::Free(free) => return Ok(free.shared_memory.is_none()),
            Target::Governed(file) => self.view.files.lock(file),
        };
        let draft = file.save.draft();
        let is_only_created = draft.is_some_and(|it| it.base.is_none() && it.is_unwritten());
        let old = match (file.image(), file.real()) {
            _ if file.name == Name::Unlinked => return Ok(false),
            (Some(image), _) if is_only_created => image.stat,
            (None, Some(real)) => Stat::of(real)?,
            _ => return Ok(false),
        };
        // If the file is gone, the save will be a conflict.
        let Ok(real) = open_real(&self.workspace.tree, &file.path) else { return Ok(false) };
        let now = Stat::of(&real)?;
        let base = draft.and_then(|draft| draft.base.as_ref());
        let is_same =
            now.identity == old.identity && base.is_none_or(|it| it.stat.stamp() == now.stamp());
        if !now.is_file() || is_same {
            return Ok(false);
        }
        let shown = Stat { ctime: now.ctime, ..self.view.show(old) };
        self.view.aliases.add(now.identity, Some(now.ctime), &shown);
        file.source = Some(Source::Real(Arc::new(real), now.identity));
        self.delivery.restart(&mut file).map(|()| true)
    }

    /// The files on which a handle's locks are taken: its real file, and a governed one's stand-in.
    pub(super) fn files_to_lock(&self, handle: &Handle) -> io::Result<Vec<File>> {
        let reopen = |file: &File| {
            let open = |flags| Inode(file).reopen(flags);
            open(OFlags::RDWR).or_else(|_| open(OFlags::RDONLY)).or_else(|_| open(OFlags::WRONLY))
        };
        let file = match &handle.target {
            Target::Free(free) => return Ok(vec![reopen(&free.file)?]),
            Target::Governed(file) => self.view.files.lock(file),
        };
        let name = match file.name {
            Name::Unlinked => RelPath::ROOT.join(format!(
                "{}-{:p}",
                self.workspace.id(),
                Arc::as_ptr(&file.shared())
            )),
            Name::Current | Name::Overtaken => file.path.clone(),
        };
        let real = file.real().map(|real| reopen(real));
        real.into_iter().chain([stand_in(&self.workspace, &name)]).collect()
    }
}

/// The handle of a file that has just been created. It counts as a writer, even if read-only.
fn first_handle(caller: &Caller, file: &mut FileGuard) -> Handle {
    let handle = Handle::new(Target::Governed(file.shared()), true);
    file.handles += 1;
    file.save.add_writer(handle.id, caller.thread);
    file.save.edit(Some(handle.id));
    handle
}
