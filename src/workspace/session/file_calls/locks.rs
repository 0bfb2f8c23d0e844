//! File locks that work across sessions and against the real tree.
//!
//! Each owner's locks are taken on descriptors of its own, so the kernel below does the
//! arbitration. Landing replaces a governed file's inode, so it is also locked through a stand-in
//! in the store.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::open::Files;
use crate::tree::range_lock;
use crate::types::Result;
use crate::workspace::session::open_file::Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockKind {
    /// `fcntl`
    Range,
    /// `flock`
    Whole,
}

#[derive(Clone, Copy, Debug)]
pub struct Lock {
    /// F_RDLCK, F_WRLCK or F_UNLCK.
    pub mode: i32,
    pub start: u64,
    /// The last byte.
    pub end: u64,
    pub pid: u32,
}

/// The descriptors on which one owner's locks are taken.
struct Holder {
    files: Vec<File>,
    handle: u64,
    pid: u32,
}

/// The locks on one file, by kind and owner.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<(LockKind, u64), Arc<Holder>>>);

fn fcntl(file: &File, command: i32, lock: &Lock) -> io::Result<libc::flock> {
    let len = if lock.end >= i64::MAX as u64 { 0 } else { lock.end - lock.start + 1 };
    range_lock(file, command, lock.mode, lock.start, len)
}

impl Locks {
    fn holder(
        &self,
        files: &Files,
        handle: &Handle,
        key: (LockKind, u64),
        pid: u32,
    ) -> Result<Arc<Holder>> {
        if let Some(holder) = self.0.lock().get(&key) {
            return Ok(holder.clone());
        }
        let holder =
            Arc::new(Holder { files: files.files_to_lock(handle)?, handle: handle.id, pid });
        Ok(self.0.lock().entry(key).or_insert(holder).clone())
    }

    /// Finds a lock that conflicts with `wanted`, as F_GETLK does.
    pub fn test(
        &self,
        files: &Files,
        handle: &Handle,
        owner: u64,
        wanted: &Lock,
    ) -> Result<Option<Lock>> {
        let key = (LockKind::Range, owner);
        for file in &self.holder(files, handle, key, 0)?.files {
            let found = fcntl(file, libc::F_OFD_GETLK, wanted)?;
            if i32::from(found.l_type) == libc::F_UNLCK {
                continue;
            }
            let start = found.l_start as u64;
            let len = found.l_len as u64;
            let end = if len == 0 { i64::MAX as u64 } else { start + len - 1 };
            // The kernel below knows these owners only as descriptors.
            let mut others = self
                .0
                .lock()
                .clone()
                .into_iter()
                .filter(|(other, it)| *other != key && it.pid != 0);
            let pid = u32::try_from(found.l_pid)
                .ok()
                .or_else(|| others.next().map(|(_, holder)| holder.pid));
            return Ok(Some(Lock { mode: found.l_type.into(), start, end, pid: pid.unwrap_or(0) }));
        }
        Ok(None)
    }

    /// Takes, changes or drops a lock without waiting. EAGAIN means that another stands in the way.
    pub fn set(
        &self,
        files: &Files,
        handle: &Handle,
        key: (LockKind, u64),
        lock: &Lock,
    ) -> Result<()> {
        let locked = &self.holder(files, handle, key, lock.pid)?.files;
        if key.0 == LockKind::Whole {
            let operation = match lock.mode {
                libc::F_RDLCK => FlockOperation::NonBlockingLockShared,
                libc::F_WRLCK => FlockOperation::NonBlockingLockExclusive,
                _ => FlockOperation::Unlock,
            };
            let taken = locked.iter().try_for_each(|file| rustix::fs::flock(file, operation));
            if taken.is_err() || lock.mode == libc::F_UNLCK {
                self.0.lock().remove(&key);
            }
            return Ok(taken?);
        }
        // Taking a range on one file and failing on the other could not be taken back exactly.
        if locked.len() > 1
            && lock.mode != libc::F_UNLCK
            && self.test(files, handle, key.1, lock)?.is_some()
        {
            return Err(Errno::AGAIN.into());
        }
        Ok(locked.iter().try_for_each(|file| fcntl(file, libc::F_OFD_SETLK, lock).map(drop))?)
    }

    pub fn is_locked_by(&self, owner: u64) -> bool {
        self.0.lock().contains_key(&(LockKind::Range, owner))
    }

    /// Drops an owner's `fcntl` locks, as closing any descriptor of the file does.
    pub fn closed_by(&self, owner: u64) {
        self.0.lock().remove(&(LockKind::Range, owner));
    }

    pub fn is_locked_through(&self, handle: &Handle) -> bool {
        self.0.lock().values().any(|holder| holder.handle == handle.id)
    }

    /// Drops the locks that were taken through a handle.
    pub fn released(&self, handle: &Handle) {
        self.0.lock().retain(|_, holder| holder.handle != handle.id);
    }
}
