//! Marks by which sessions tell each other of paths that are about to change.
//!
//! A save lands just after its `close` has returned, and a new file when it is closed. Until then
//! only its own mount shows it. A mark is a lock on one byte of a file in the store, chosen by the
//! path's hash, so it costs one system call and ends with its process.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ledger::{Store, open_private};
use crate::tree::range_lock;
use crate::types::{RelPath, WorktreeName};

/// How long another session's save is waited for. One that takes longer is probably still open.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub struct Marks {
    file: Arc<File>,
    /// Hashed already with the worktree's name.
    hasher: crc32fast::Hasher,
    /// The bytes that were waited for in vain, and have not been seen unlocked since.
    given_up: Mutex<HashSet<u64>>,
}

/// A mark on a path, until it is dropped.
pub struct Mark {
    file: Arc<File>,
    byte: u64,
}

impl Marks {
    pub fn open(store: &Store, worktree: Option<WorktreeName>) -> io::Result<Self> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(format!("{}\0", worktree.unwrap_or_default()).as_bytes());
        let file = Arc::new(open_private(&store.marks_file())?);
        Ok(Self { file, hasher, given_up: Mutex::default() })
    }

    /// The byte for a path's accepted saves. The next is for its exclusive creation.
    fn byte_of(&self, path: &RelPath) -> u64 {
        let mut hasher = self.hasher.clone();
        hasher.update(path.as_bytes());
        u64::from(hasher.finalize()) * 2
    }

    fn set(&self, mode: i32, byte: u64) -> io::Result<Mark> {
        range_lock(&self.file, libc::F_OFD_SETLK, mode, byte, 1)?;
        Ok(Mark { file: self.file.clone(), byte })
    }

    /// Says that a `close` has accepted a save of this path.
    pub fn mark_accepted(&self, path: &RelPath) -> io::Result<Mark> {
        self.set(libc::F_RDLCK, self.byte_of(path))
    }

    /// Takes a new name for an `open` with O_EXCL. Fails with EEXIST if another session has.
    pub fn mark_created(&self, path: &RelPath) -> io::Result<Mark> {
        match self.set(libc::F_WRLCK, self.byte_of(path) + 1) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(rustix::io::Errno::EXIST.into())
            }
            marked => marked,
        }
    }

    /// Waits a moment for other sessions' accepted saves of this path to land.
    pub fn wait_for_accepted(&self, path: &RelPath) -> io::Result<()> {
        let byte = self.byte_of(path);
        let is_marked = || {
            let found = range_lock(&self.file, libc::F_OFD_GETLK, libc::F_WRLCK, byte, 1)?;
            Ok::<_, io::Error>(i32::from(found.l_type) != libc::F_UNLCK)
        };
        let start = Instant::now();
        while is_marked()? {
            if start.elapsed() > LONGEST_WAIT || self.given_up.lock().contains(&byte) {
                self.given_up.lock().insert(byte);
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(50).max(start.elapsed() / 8));
        }
        self.given_up.lock().remove(&byte);
        Ok(())
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if let Err(error) = range_lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, self.byte, 1) {
            log::warn!("cannot take back a path's mark: {error}");
        }
    }
}
