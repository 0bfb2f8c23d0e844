//! Opening, creating and reading files.

use std::fs::File;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, SeekFrom};
use rustix::io::Errno;

use super::Session;
use super::draft::Draft;
use super::free::FreeFile;
use super::overlay::{Entered, OpenFile, Shared};
use super::view::is_hidden;
use crate::ledger::Tool;
use crate::tree::{Inode, Owner, Stat};
use crate::types::{Content, RelPath, Result};
use crate::workspace::body::read_at;
use crate::workspace::land::open_real;
use crate::workspace::{Caller, Snapshot};

const FILE: FileType = FileType::RegularFile;

/// An open file. It must be given to [`Session::release`].
pub struct Handle {
    pub(super) open: Open,
    pub(super) id: u64,
    pub(super) writes: bool,
}

pub(super) enum Open {
    Free(FreeFile),
    Governed(Governed),
}

pub(super) struct Governed {
    pub file: Shared,
    pub epoch: u64,
}

impl Handle {
    pub fn is_free(&self) -> bool {
        matches!(self.open, Open::Free(_))
    }

    /// The real file, if it was opened in a free zone.
    pub fn free_file(&self) -> Option<&File> {
        if let Open::Free(free) = &self.open { Some(&free.file) } else { None }
    }

    pub fn writes(&self) -> bool {
        self.writes
    }

    /// Tells a handle that its file has been renamed out of the free zones.
    pub fn left_free_zone(&self, to: &RelPath) {
        if let Open::Free(free) = &self.open {
            free.moved_to.get_or_init(|| to.clone());
        }
    }
}

fn changes(flags: OFlags) -> bool {
    flags.intersects(OFlags::RWMODE | OFlags::TRUNC)
}

impl Session {
    fn free_handle(&self, file: FreeFile, flags: OFlags) -> Handle {
        Handle { open: Open::Free(file), id: self.next_number(), writes: changes(flags) }
    }

    fn handle(&self, file: &mut Entered, flags: OFlags) -> Handle {
        file.handles += 1;
        file.writers += u32::from(changes(flags));
        let open = Open::Governed(Governed { file: file.shared(), epoch: file.epoch });
        Handle { open, id: self.next_number(), writes: changes(flags) }
    }

    pub(super) fn goes_straight_through(&self, path: &RelPath, kind: FileType) -> bool {
        self.is_free(path, kind) && !self.overlay.contains(path) && !is_hidden(path)
    }

    pub fn open(&self, caller: &Caller, path: &RelPath, flags: OFlags) -> Result<Handle> {
        if is_hidden(path) {
            return Err(Errno::NOENT.into());
        }
        let is_free = match changes(flags) {
            true => self.goes_straight_through(path, FILE),
            false => self.was_free(path) && !self.overlay.contains(path),
        };
        if is_free {
            if changes(flags) {
                self.before_free_change(caller, path)?;
                self.unshare(path)?;
            }
            let file =
                self.open_free(path, flags, |flags| self.workspace.tree.open_file(path, flags))?;
            return Ok(self.free_handle(file, flags));
        }
        self.attempt(caller, Tool::Write, |_| {
            self.open_governed(caller, &mut self.overlay.enter(path), flags)
        })
    }

    /// Whether `open` would go straight through, to the very inode that `handle` has.
    pub fn opens_same_free_file(&self, path: &RelPath, handle: &Handle, changes: bool) -> bool {
        let (Some(Ok(open)), Ok(now)) =
            (handle.free_file().map(Stat::of), self.workspace.tree.stat(path))
        else {
            return false;
        };
        open.identity == now.identity
            && self.goes_straight_through(path, FILE)
            && !(changes && self.is_shared(&now))
    }

    /// Another handle on the file that `handle` has open, whatever has become of its name.
    pub fn reopen(&self, caller: &Caller, handle: &Handle, flags: OFlags) -> Result<Handle> {
        match &handle.open {
            Open::Free(free) => {
                if changes(flags) {
                    self.before_free_change(caller, &RelPath::ROOT)?;
                    self.require_unshared(free, handle.writes)?;
                    self.writable(caller, free)?;
                }
                let reopen = |flags| Inode(&free.file).reopen(flags);
                Ok(self.free_handle(self.open_free(&RelPath::ROOT, flags, reopen)?, flags))
            }
            Open::Governed(open) => self.attempt(caller, Tool::Write, |_| {
                let mut file = self.overlay.lock(&open.file);
                if changes(flags) {
                    self.begin_save(caller, &mut file, flags)?;
                }
                Ok(self.handle(&mut file, flags))
            }),
        }
    }

    fn open_governed(&self, caller: &Caller, file: &mut Entered, flags: OFlags) -> Result<Handle> {
        if changes(flags) {
            self.settle_for_next(file)?;
        }
        if file.removal.is_some() {
            return Err(Errno::NOENT.into());
        }
        if file.shown().is_none() {
            let stat = self.attach_real(file)?;
            if !flags.intersects(OFlags::WRONLY | OFlags::TRUNC) {
                self.note_read(&file.path, &stat);
            }
        }
        if changes(flags) {
            self.begin_save(caller, file, flags)?;
        }
        Ok(self.handle(file, flags))
    }

    /// Opens what the real tree holds now. Handles on a file that it has replaced keep the old one.
    fn attach_real(&self, file: &mut Entered) -> Result<Stat> {
        let tree = &self.workspace.tree;
        let real = open_real(tree, &file.path)?;
        let stat = Stat::of(&real)?;
        if !stat.is_file() {
            return Err(Errno::STALE.into());
        }
        let replaced = file.real.as_ref().is_some_and(|(_, known)| *known != stat.identity);
        let base = file.draft.as_ref().and_then(|draft| draft.base.as_ref());
        if replaced || !base.map_or(Ok(true), |base| base.is_current(tree, &file.path, &stat))? {
            file.renew(false);
        }
        file.real.get_or_insert_with(|| (Arc::new(real), stat.identity));
        Ok(stat)
    }

    /// Passes gates 1 to 3, and gives the file a draft if it has none.
    fn begin_save(&self, caller: &Caller, file: &mut Entered, flags: OFlags) -> Result<()> {
        let author = self.author(caller)?;
        let is_held =
            file.nameless || file.draft.as_ref().is_some_and(|draft| draft.hold.is_some());
        let admission = match is_held {
            true => self.require_may_hold().map(|()| None)?,
            false => Some(self.admit_save(&file.path, &author, true)?),
        };
        if admission.is_some() && Owner::this_process().uid != 0 {
            // Landing renames, which a directory without write permission would refuse too late.
            self.workspace.tree.parent(&file.path)?.check_writable()?;
        }
        if file.draft.is_none() {
            file.draft = Some(self.draft_of(file)?);
        }
        let Some(draft) = &mut file.draft else { return Ok(()) };
        (draft.admission, draft.author) = (admission, author);
        if flags.contains(OFlags::TRUNC) {
            draft.resize(0, self.workspace.scratch()?)?;
        }
        Ok(())
    }

    pub(super) fn draft_of(&self, file: &OpenFile) -> Result<Draft> {
        let (real, _) = file.real.as_ref().ok_or(Errno::NOENT)?;
        let base = Snapshot::of_file(real.clone())?;
        let stat = self.aliases.show(base.stat);
        let version = self.large_versions.of(&base.stat);
        Ok(Draft::over((base, version), stat, Inode(real).xattrs()?, Default::default()))
    }

    /// Has a writer that has changed nothing yet go on from the real file as it now is.
    pub(super) fn restart_draft(&self, file: &mut OpenFile) -> Result<()> {
        if file.draft.is_some() {
            let mut fresh = self.draft_of(file)?;
            fresh.author = file.draft.take().map(|draft| draft.author).unwrap_or_default();
            file.draft = Some(fresh);
        }
        Ok(())
    }

    pub fn create(
        &self,
        caller: &Caller,
        path: &RelPath,
        flags: OFlags,
        mode: u32,
    ) -> Result<Handle> {
        let exclusive = flags.contains(OFlags::EXCL);
        let created = if self.goes_straight_through(path, FILE) {
            self.before_free_change(caller, path)?;
            self.attempt(caller, Tool::Mkdir, |_| self.make_held_parents(caller, path))?;
            let dir = self.workspace.tree.parent(path)?;
            let create = |flags| dir.create(path.name(), flags, mode, caller.owner);
            let file = self.open_free(path, flags, create).inspect(|_| self.note_real_naming(&dir));
            file.map(|file| self.free_handle(file, flags))
        } else {
            self.attempt(caller, Tool::Write, |_| {
                let mut file = self.overlay.enter(path);
                let draft =
                    self.new_draft(caller, &mut file, libc::S_IFREG | mode & 0o7777, exclusive)?;
                file.renew(false);
                file.real = match draft.base.as_ref().filter(|base| base.stat.is_file()) {
                    Some(base) => {
                        Some((Arc::new(open_real(&self.workspace.tree, path)?), base.stat.identity))
                    }
                    None => None,
                };
                file.draft = Some(draft);
                self.note_naming(path);
                // A file that is created for reading only is a save too.
                Ok(self.handle(&mut file, flags | OFlags::TRUNC))
            })
        };
        match created {
            Err(crate::types::Error::Io(error))
                if !exclusive && error.kind() == std::io::ErrorKind::AlreadyExists =>
            {
                // Opening it afresh has the kernel check the permissions of what is there.
                Err(Errno::STALE.into())
            }
            created => created,
        }
    }

    /// The draft of a new file or symlink at the locked path, if the gates or a hold allow one.
    pub(super) fn new_draft(
        &self,
        caller: &Caller,
        file: &mut Entered,
        mode: u32,
        exclusive: bool,
    ) -> Result<Draft> {
        if self.find(file)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        let (path, author) = (file.path.clone(), self.author(caller)?);
        let mut draft = Draft::new(self.new_stat(&path.parent(), mode, caller.owner)?, author);
        if file.removal.is_none() {
            draft.hold = self.hold_for(caller, &path, mode, exclusive)?;
        }
        if draft.hold.is_some() {
            return Ok(draft);
        }
        let kind = draft.stat.kind();
        // A symlink is judged at once, with its target.
        if kind.is_file() {
            draft.admission =
                Some(self.admit_save(&path, &draft.author, file.removal.is_some())?);
            self.make_held_parents(caller, &path)?;
        }
        self.spans.lock().forget_refusal(&path);
        if file.removal.take().is_some() {
            draft.base = Snapshot::take(&self.workspace.tree, &path)?;
            self.inherit_xattrs(&path, &mut draft)?;
        }
        Ok(draft)
    }

    /// O_TMPFILE.
    pub fn create_unnamed(
        &self,
        caller: &Caller,
        dir: &RelPath,
        flags: OFlags,
        mode: u32,
    ) -> Result<Handle> {
        if self.goes_straight_through(dir, FileType::Directory) {
            self.before_free_change(caller, &RelPath::ROOT)?;
            let real = self.workspace.tree.dir(dir)?;
            let create = |flags| real.create_unnamed(flags, mode, caller.owner);
            return Ok(self.free_handle(self.open_free(&RelPath::ROOT, flags, create)?, flags));
        }
        self.require_may_hold()?;
        let stat = self.new_stat(dir, libc::S_IFREG | mode & 0o7777, caller.owner)?;
        let draft = Draft::new(stat, self.author(caller)?);
        let file = OpenFile {
            path: dir.clone(),
            nameless: true,
            draft: Some(draft),
            ..OpenFile::default()
        };
        Ok(self.handle(&mut self.overlay.lock(&Arc::new(file.into())), flags))
    }

    pub fn read(&self, handle: &Handle, offset: u64, len: usize) -> Result<Vec<u8>> {
        let open = match &handle.open {
            Open::Free(free) => return Ok(read_at(&free.file, offset, len)?),
            Open::Governed(open) => open,
        };
        let file = self.overlay.lock(&open.file);
        if let Some(draft) = file.shown() {
            return Ok(draft.body.read(offset, len)?.into_owned());
        }
        let real = file.real.as_ref().map(|(real, _)| real.clone());
        drop(file);
        Ok(real.map_or(Ok(Vec::new()), |real| read_at(&real, offset, len))?)
    }

    /// SEEK_DATA and SEEK_HOLE. A draft counts as all data.
    pub fn seek(&self, handle: &Handle, offset: u64, to_hole: bool) -> Result<u64> {
        let target = if to_hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
        let file = match &handle.open {
            Open::Free(free) => return Ok(rustix::fs::seek(&free.file, target)?),
            Open::Governed(open) => self.overlay.lock(&open.file),
        };
        match (file.shown().map(|draft| draft.body.size()), &file.real) {
            (Some(size), _) if offset < size => Ok(if to_hole { size } else { offset }),
            (None, Some((real, _))) => Ok(rustix::fs::seek(real, target)?),
            _ => Err(Errno::NXIO.into()),
        }
    }
}
