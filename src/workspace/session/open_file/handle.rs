//! What a program's descriptor stands for.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::table::SharedFile;
use crate::types::RelPath;

/// An open file. It must be given to `Writes::release`.
pub struct Handle {
    pub(in crate::workspace::session) target: Target,
    pub(in crate::workspace::session) id: u64,
    writes: bool,
    /// Its file was masked when it was opened, so the kernel must keep nothing that it reads.
    pub is_masked: bool,
}

pub enum Target {
    Free(FreeFile),
    Governed(SharedFile),
}

/// A real file that was opened in a free zone.
pub struct FreeFile {
    pub file: File,
    pub opened_as: RelPath,
    /// Caches the last check that it is still in a free zone.
    pub found_free: Mutex<Option<FoundFree>>,
    /// It is an O_TMPFILE that was copied to a governed name, so it takes no more writes.
    pub is_copied: AtomicBool,
    /// For a SQLite `-shm` file, the lock that keeps other sessions from writing to it.
    pub shared_memory: Option<Arc<File>>,
}

/// A file's name as the kernel gave it, and the state's generation, when it was found free.
pub struct FoundFree {
    pub name: Vec<u8>,
    pub generation: u64,
}

/// What an operation is about: a path, or an open file that may no longer have one.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    At(&'a RelPath),
    Open(&'a Handle),
}

impl Handle {
    pub(in crate::workspace::session) fn new(target: Target, writes: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { target, id: NEXT.fetch_add(1, Ordering::Relaxed), writes, is_masked: false }
    }

    pub fn is_free(&self) -> bool {
        self.free_file().is_some()
    }

    /// The real file, if it was opened in a free zone.
    pub fn free_file(&self) -> Option<&File> {
        if let Target::Free(free) = &self.target { Some(&free.file) } else { None }
    }

    pub fn writes(&self) -> bool {
        self.writes
    }
}
