//! Large files in a free zone, which the kernel reads from the disk without asking.
//!
//! Writes still come here, since a writer must hear of it if the file has left the zone. A governed
//! file never passes through, since its readers must see its drafts.

use std::sync::{Arc, OnceLock};

use fuser::{BackingId, FopenFlags, ReplyOpen};

use crate::tree::Stat;
use crate::workspace::Handle;

/// The least size that passes through. A smaller file is read as fast from the mount's own cache.
const SMALLEST: u64 = 1 << 20;

/// The real file behind a node. The kernel wants the same one for all that have the node open.
pub struct Backing {
    handle: Arc<Handle>,
    id: OnceLock<Option<BackingId>>,
}

impl Backing {
    pub fn new(handle: Arc<Handle>) -> Self {
        Self { handle, id: OnceLock::new() }
    }

    /// Whether a file that has just been opened may pass through, and would gain by it.
    pub fn suits(handle: &Handle, stat: &Stat) -> bool {
        handle.is_free() && !handle.writes() && !handle.is_masked && stat.size >= SMALLEST
    }

    /// The flags with which `handle` is opened on a node that has a backing.
    pub fn flags_for(handle: &Handle) -> FopenFlags {
        if handle.writes() { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::FOPEN_NOFLUSH }
    }

    /// The handle that opened the real file.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Registers the file with the kernel, once. Returns `None` where the kernel will not have it,
    /// as in a user namespace or on overlayfs.
    pub fn id(&self, reply: &ReplyOpen) -> Option<&BackingId> {
        let register = || {
            let registered = reply.open_backing(self.handle.free_file()?);
            registered.inspect_err(|error| log::debug!("a file cannot pass through: {error}")).ok()
        };
        self.id.get_or_init(register).as_ref()
    }
}
