//! Room in the store that sessions leave alone, so that `status`, `diff`, `undo` and `gc` still
//! work after a runaway writer.
//!
//! Sessions stop short of filling the disk. Other programs do not, so a file in the store also
//! occupies the reserve, and a command that finds the disk full gives it up.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use crate::ledger::{Store, open_private};

/// The reserve's size, unless that is more than an eighth of the disk.
const LARGEST: u64 = 16 << 20;

pub struct Reserve {
    store: File,
    file: PathBuf,
}

struct Disk {
    free: u64,
    reserve: u64,
}

impl Reserve {
    pub fn open(store: &Store) -> io::Result<Self> {
        let file = store.reserve_file();
        Ok(Self { store: File::open(store.dir())?, file })
    }

    fn disk(&self) -> io::Result<Disk> {
        let disk = rustix::fs::fstatvfs(&self.store)?;
        let size = disk.f_blocks.saturating_mul(disk.f_frsize);
        // A filesystem that gives no size has no limit to keep away from.
        let free = if size == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) };
        Ok(Disk { free, reserve: LARGEST.min(size / 8) })
    }

    /// Makes the file that occupies the reserve, if it is missing and there is ample room.
    pub fn set_aside(&self) -> io::Result<()> {
        let Disk { free, reserve } = self.disk()?;
        if reserve == 0 || free < 3 * reserve || self.file.exists() {
            return Ok(());
        }
        match rustix::fs::fallocate(open_private(&self.file)?, FallocateFlags::empty(), 0, reserve)
        {
            Err(Errno::NOTSUP) => Ok(()),
            allocated => Ok(allocated?),
        }
    }

    /// Deletes the file that occupies the reserve, if the disk is nearly full.
    pub fn give_up_if_needed(&self) -> io::Result<()> {
        let Disk { free, reserve } = self.disk()?;
        match (free < 2 * reserve).then(|| fs::remove_file(&self.file)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Fails unless the store can take `size` more bytes of work that is already accepted.
    pub fn require_room_to_finish(&self, size: u64) -> io::Result<()> {
        let Disk { free, reserve } = self.disk()?;
        if free > reserve.saturating_add(size) { Ok(()) } else { Err(Errno::NOSPC.into()) }
    }

    /// Fails unless the disk has room for a session to begin work that adds `size` bytes, after
    /// it has added `recorded` bytes to the ledger.
    pub fn require_room_to_begin(&self, size: u64, recorded: u64) -> io::Result<()> {
        let Disk { free, reserve } = self.disk()?;
        // A save is in the journal and then among the versions. An undo records and indexes as
        // many entries as the session did, but those of a long session can be undone in parts.
        let needed = 2 * reserve + 2 * size + (3 * recorded).min(16 * reserve);
        if free > needed { Ok(()) } else { Err(Errno::NOSPC.into()) }
    }
}
