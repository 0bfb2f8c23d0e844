//! Free zones, where operations go straight through.

use std::fs::File;
use std::io::IoSlice;
use std::sync::{Arc, OnceLock};

use rustix::fs::OFlags;
use rustix::io::{Errno, ReadWriteFlags};

use super::Session;
use crate::gate;
use crate::ledger::Tool;
use crate::types::{Code, Refusal, RelPath, Result};
use crate::workspace::Caller;

pub(super) struct FreeFile {
    pub file: File,
    /// Where the file went, if it has left the free zone as a copy.
    pub moved_to: OnceLock<RelPath>,
    /// Keeps other sessions from writing to it.
    pub shared_memory: Option<Arc<File>>,
}

/// The flags that matter to the real file. Appending is decided for each write, because the kernel
/// also writes mapped pages through any handle.
pub(super) fn real_flags(flags: OFlags) -> OFlags {
    flags & (OFlags::RWMODE | OFlags::TRUNC | OFlags::SYNC | OFlags::DSYNC)
}

impl Session {
    /// Comes before each change in a free zone.
    pub(super) fn before_free_change(&self, caller: &Caller, path: &RelPath) -> Result<()> {
        gate::may_change_anything(self.writer.role).map_err(|_| Errno::ROFS)?;
        self.workspace.keep_gits_file(path)?;
        self.before_git_change(caller, path)
    }

    pub(super) fn open_free(
        &self,
        path: &RelPath,
        flags: OFlags,
        open: impl FnOnce(OFlags) -> std::io::Result<File>,
    ) -> Result<FreeFile> {
        let shares_memory = flags.intersects(OFlags::RWMODE) && path.name().ends_with(b"-shm");
        let claim = shares_memory.then(|| self.claim_shared_memory(path)).transpose()?;
        Ok(FreeFile {
            file: open(real_flags(flags))?,
            moved_to: OnceLock::new(),
            shared_memory: claim,
        })
    }

    /// Two mounts cannot share the pages of a mapping, and SQLite corrupts a database if its
    /// `-shm` file is not shared. So one session at a time may write to one.
    fn claim_shared_memory(&self, path: &RelPath) -> Result<Arc<File>> {
        let mut claims = self.shared_memory.lock();
        claims.retain(|_, claim| claim.strong_count() > 0);
        if let Some(claim) = claims.get(path).and_then(std::sync::Weak::upgrade) {
            return Ok(claim);
        }
        let claim = Arc::new(self.stand_in(path)?);
        claim.try_lock().map_err(|_| Errno::BUSY)?;
        claims.insert(path.clone(), Arc::downgrade(&claim));
        Ok(claim)
    }

    /// The file, if writes to it still reach the tree.
    pub(super) fn writable<'a>(&self, caller: &Caller, free: &'a FreeFile) -> Result<&'a File> {
        let Some(path) = free.moved_to.get() else { return Ok(&free.file) };
        self.attempt(caller, Tool::Write, |_| {
            let reason =
                "The file left a free zone while it was open, so this write would skip the gates.";
            Err(Refusal::new(Code::WriteConflict, reason, "Open it again by its new name.")
                .at(path)
                .into())
        })
    }
}

/// No offset appends.
pub(super) fn write(file: &File, offset: Option<u64>, data: &[u8]) -> Result<usize> {
    Ok(match offset {
        Some(offset) => rustix::io::pwrite(file, data, offset),
        None => rustix::io::pwritev2(file, &[IoSlice::new(data)], 0, ReadWriteFlags::APPEND),
    }?)
}
