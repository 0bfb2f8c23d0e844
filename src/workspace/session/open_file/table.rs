//! The governed files that are open or have a draft, each behind a lock of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{ArcMutexGuard, Mutex, RawMutex, RwLock};

use super::save_state::Save;
use crate::tree::Identity;
use crate::types::RelPath;
use crate::workspace::process::has_open_for_writing;
use crate::workspace::session::image::Image;
use crate::workspace::threads::lock_order::{OrderCheck, Rank};

pub type SharedFile = Arc<Mutex<OpenFile>>;

/// Whether an open file still has its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Name {
    /// It is the table's entry for the path.
    Current,
    /// The path shows another file now. A save still goes there, and may meet a conflict.
    Overtaken,
    /// It has no name, so nothing that is written to it lands.
    Unlinked,
}

/// What a file's handles read while it shows no draft.
pub enum Source {
    Real(Arc<File>, Identity),
    Image(Box<Image>),
}

/// A governed file that is open or has a draft. All its handles share it.
pub struct OpenFile {
    pub path: RelPath,
    pub name: Name,
    pub source: Option<Source>,
    pub save: Save,
    pub handles: u32,
}

impl OpenFile {
    pub fn shared(path: &RelPath, name: Name) -> SharedFile {
        let path = path.clone();
        let save = Save::default();
        Arc::new(Mutex::new(Self { path, name, source: None, save, handles: 0 }))
    }

    /// What its handles see, unless that is a real file.
    pub fn image(&self) -> Option<&Image> {
        match (self.save.shown(), &self.source) {
            (None, Some(Source::Image(image))) => Some(image),
            (shown, _) => shown,
        }
    }

    pub fn real(&self) -> Option<&Arc<File>> {
        if let Some(Source::Real(real, _)) = &self.source { Some(real) } else { None }
    }

    /// Whether a descriptor through which the draft was written can be seen to be open still. The
    /// kernel reports the last `close` only some time after it has returned.
    pub fn is_visibly_open(&self) -> bool {
        let mut openers = self.save.openers(true).peekable();
        let author =
            self.save.draft().map(|draft| &draft.author).filter(|_| openers.peek().is_some());
        let writers =
            author.into_iter().flat_map(|author| [author.thread, author.process().parent]);
        openers.chain(writers).any(|thread| has_open_for_writing(thread, &self.path))
    }
}

/// The table of open files, by path.
#[derive(Default)]
pub struct OpenFiles(RwLock<BTreeMap<RelPath, SharedFile>>);

/// A locked [`OpenFile`]. It leaves the table when nothing needs it any more.
pub struct FileGuard<'a> {
    table: &'a OpenFiles,
    guard: ArcMutexGuard<RawMutex, OpenFile>,
    _order: OrderCheck,
}

impl OpenFiles {
    pub fn lock(&self, file: &SharedFile) -> FileGuard<'_> {
        let guard = file.lock_arc();
        let rank = || Rank::File((guard.name != Name::Unlinked).then(|| guard.path.clone()));
        FileGuard { table: self, _order: OrderCheck::new(rank), guard }
    }

    /// Locks an entry, unless it has stopped being the one for this path in the meantime.
    fn lock_at(&self, file: &SharedFile, path: &RelPath) -> Option<FileGuard<'_>> {
        let order = OrderCheck::new(|| Rank::File(Some(path.clone())));
        let guard = FileGuard { table: self, guard: file.lock_arc(), _order: order };
        (guard.name == Name::Current && guard.path == *path).then_some(guard)
    }

    /// Locks a path's entry, which is made if there is none.
    pub fn enter(&self, path: &RelPath) -> FileGuard<'_> {
        loop {
            let new = || OpenFile::shared(path, Name::Current);
            let file = self.0.write().entry(path.clone()).or_insert_with(new).clone();
            if let Some(guard) = self.lock_at(&file, path) {
                return guard;
            }
        }
    }

    /// Locks two different paths, in the lock order.
    pub fn enter_both(&self, one: &RelPath, other: &RelPath) -> (FileGuard<'_>, FileGuard<'_>) {
        if one < other {
            return (self.enter(one), self.enter(other));
        }
        let other = self.enter(other);
        (self.enter(one), other)
    }

    /// Locks a path if it has an entry.
    pub fn get(&self, path: &RelPath) -> Option<FileGuard<'_>> {
        loop {
            let file = self.0.read().get(path)?.clone();
            if let Some(guard) = self.lock_at(&file, path) {
                return Some(guard);
            }
        }
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.0.read().contains_key(path)
    }

    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// The paths of the entries below `dir`, at any depth, in their order.
    pub fn below(&self, dir: &RelPath) -> Vec<RelPath> {
        dir.entries_below(&self.0.read()).map(|(path, _)| path.clone()).collect()
    }
}

impl FileGuard<'_> {
    pub fn shared(&self) -> SharedFile {
        ArcMutexGuard::mutex(&self.guard).clone()
    }

    /// Unlocks the file for a while. The caller must have no other file locked.
    pub fn pause(&mut self, time: std::time::Duration) {
        ArcMutexGuard::unlocked(&mut self.guard, || std::thread::sleep(time));
    }

    /// Takes the file out of the table, and leaves it to its handles.
    pub fn detach(&mut self, name: Name) {
        if std::mem::replace(&mut self.name, name) == Name::Current {
            self.table.0.write().remove(&self.guard.path);
        }
        if name == Name::Unlinked {
            self.forget_save();
        }
    }

    /// Makes sure that a file without a name never lands, also after a crash.
    fn forget_save(&mut self) {
        if self.save.accepted().is_some() {
            self.save.edit(None);
        }
        if let Some(draft) = self.save.draft_mut() {
            draft.forget_journal();
        }
    }

    /// As `detach`, and goes on with a new entry for the path.
    pub fn renew(&mut self, name: Name) {
        let fresh = OpenFile::shared(&self.path, Name::Current).lock_arc();
        self.table.0.write().insert(self.path.clone(), ArcMutexGuard::mutex(&fresh).clone());
        self.name = name;
        if name == Name::Unlinked {
            self.forget_save();
        }
        self.guard = fresh;
    }

    /// Makes this the entry for `path`, and unlinks `replaced`. Any other entry at `path` must be
    /// moved too, as in an exchange.
    pub fn move_to(&mut self, path: &RelPath, replaced: Option<&mut FileGuard>) {
        if let Some(replaced) = replaced {
            replaced.name = Name::Unlinked;
            replaced.forget_save();
        }
        let mut table = self.table.0.write();
        if table.get(&self.path).is_some_and(|entry| Arc::ptr_eq(entry, &self.shared())) {
            table.remove(&self.guard.path);
        }
        table.insert(path.clone(), self.shared());
        drop(table);
        self.path = path.clone();
        self.name = Name::Current;
        if let Some(draft) = self.save.draft_mut() {
            draft.admission = None;
        }
    }
}

impl Drop for FileGuard<'_> {
    fn drop(&mut self) {
        if self.name == Name::Current && self.handles == 0 && self.save.draft().is_none() {
            self.detach(Name::Overtaken);
        }
    }
}

impl Deref for FileGuard<'_> {
    type Target = OpenFile;

    fn deref(&self) -> &OpenFile {
        &self.guard
    }
}

impl DerefMut for FileGuard<'_> {
    fn deref_mut(&mut self) -> &mut OpenFile {
        &mut self.guard
    }
}
