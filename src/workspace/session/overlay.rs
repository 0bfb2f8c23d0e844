//! The paths at which a session knows more than the real tree does, each with a lock of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{ArcMutexGuard, Mutex, RawMutex, RwLock};

use super::draft::Draft;
use super::landing::Early;
use super::spans::Removal;
use crate::tree::{Identity, Stat};
use crate::types::RelPath;

pub(super) type Shared = Arc<Mutex<OpenFile>>;

/// A governed path that is open, drafted, held or about to be removed.
#[derive(Default)]
pub(super) struct OpenFile {
    pub path: RelPath,
    /// It is the overlay's entry for `path`. If not, only its handles reach it.
    pub listed: bool,
    /// It has no name, so nothing that is written to it lands.
    pub nameless: bool,
    /// The real file that handles read while there is no draft.
    pub real: Option<(Arc<File>, Identity)>,
    pub draft: Option<Draft>,
    pub removal: Option<Removal>,
    pub early: Option<Early>,
    pub handles: u32,
    /// The handles that may write, and have not been refused.
    pub writers: u32,
    /// Counts refusals. A handle that was opened before one stays refused.
    pub epoch: u64,
    /// How many refused handles are open, and the process that was refused last.
    pub refused: (u32, u32),
    /// What `fstat` says of a new file after its refusal.
    pub remains: Stat,
}

impl OpenFile {
    /// The draft, if it differs from the real file.
    pub fn shown(&self) -> Option<&Draft> {
        self.draft.as_ref().filter(|draft| draft.is_shown())
    }
}

#[derive(Default)]
pub(super) struct Overlay(RwLock<BTreeMap<RelPath, Shared>>);

/// A locked [`OpenFile`]. It leaves the overlay when nothing needs it any more.
pub(super) struct Entered<'a> {
    overlay: &'a Overlay,
    guard: ArcMutexGuard<RawMutex, OpenFile>,
}

fn vacant(path: &RelPath) -> Shared {
    Arc::new(Mutex::new(OpenFile { path: path.clone(), listed: true, ..OpenFile::default() }))
}

impl Overlay {
    pub fn lock(&self, file: &Shared) -> Entered<'_> {
        Entered { overlay: self, guard: file.lock_arc() }
    }

    /// Locks the path, whether or not it has an entry.
    pub fn enter(&self, path: &RelPath) -> Entered<'_> {
        loop {
            let file = self.0.write().entry(path.clone()).or_insert_with(|| vacant(path)).clone();
            let entered = self.lock(&file);
            if entered.listed && entered.path == *path {
                return entered;
            }
        }
    }

    pub fn get(&self, path: &RelPath) -> Option<Entered<'_>> {
        loop {
            let file = self.0.read().get(path)?.clone();
            let entered = self.lock(&file);
            if entered.listed && entered.path == *path {
                return Some(entered);
            }
        }
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.0.read().contains_key(path)
    }

    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// The paths of the entries below `dir`, at any depth, each directory before what it holds.
    pub fn below(&self, dir: &RelPath) -> Vec<RelPath> {
        let map = self.0.read();
        let alike = map.range(dir..).map(|(path, _)| path);
        let alike = alike.take_while(|path| path.as_bytes().starts_with(dir.as_bytes()));
        alike.filter(|path| *path != dir && path.is_within(dir)).cloned().collect()
    }
}

impl Entered<'_> {
    pub fn shared(&self) -> Shared {
        ArcMutexGuard::mutex(&self.guard).clone()
    }

    /// Lets others have the file for a moment.
    pub fn pause(&mut self, time: std::time::Duration) {
        ArcMutexGuard::unlocked(&mut self.guard, || std::thread::sleep(time));
    }

    /// Goes on with whatever is now the entry for the path.
    pub fn follow_path(&mut self) {
        *self = self.overlay.enter(&self.path.clone());
    }

    pub fn unlist(&mut self) {
        if std::mem::take(&mut self.listed) {
            self.overlay.0.write().remove(&self.guard.path);
        }
    }

    /// Leaves the file to its handles, and goes on with a new entry for the path.
    pub fn renew(&mut self, nameless: bool) {
        let fresh = vacant(&self.path).lock_arc();
        self.overlay.0.write().insert(self.path.clone(), ArcMutexGuard::mutex(&fresh).clone());
        (self.listed, self.nameless) = (false, nameless);
        if nameless && let Some(draft) = &mut self.draft {
            draft.forget_acceptance();
        }
        self.guard = fresh;
    }

    /// Makes this the entry for `path`. What was there must have been renewed, or be `replaced`.
    pub fn move_to(&mut self, path: &RelPath, replaced: Option<&mut Entered>) {
        if let Some(replaced) = replaced {
            replaced.renew(true);
            replaced.listed = false;
        }
        let mut map = self.overlay.0.write();
        let is_this = |entry: &Shared| Arc::ptr_eq(entry, ArcMutexGuard::mutex(&self.guard));
        if map.get(&self.path).is_some_and(is_this) {
            map.remove(&self.guard.path);
        }
        map.insert(path.clone(), self.shared());
        drop(map);
        (self.path, self.listed, self.nameless) = (path.clone(), true, false);
        if let Some(draft) = &mut self.draft {
            draft.admission = None;
        }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        if self.handles == 0 && self.draft.is_none() && self.removal.is_none() {
            self.unlist();
        }
    }
}

impl Deref for Entered<'_> {
    type Target = OpenFile;

    fn deref(&self) -> &OpenFile {
        &self.guard
    }
}

impl DerefMut for Entered<'_> {
    fn deref_mut(&mut self) -> &mut OpenFile {
        &mut self.guard
    }
}
