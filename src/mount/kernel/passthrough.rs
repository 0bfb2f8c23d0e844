//! Large files in a free zone, which the kernel reads from the disk without asking.
//!
//! Writes still come here, since a writer must hear of it if the file has left the zone. A governed
//! file never passes through, since its readers must see its drafts.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use fuser::{BackingId, FopenFlags, ReplyOpen};
use rustix::io::Errno;

use crate::mount::Core;
use crate::mount::nodes::table::{Known, Rare};
use crate::tree::Stat;
use crate::types::Result;
use crate::workspace::{Caller, Handle};

/// A smaller file is read as fast from the mount's own cache.
const SMALLEST: u64 = 1 << 20;

/// The real file behind a node. The kernel wants the same one for all that have the node open.
pub struct Backing {
    first: Arc<Handle>,
    id: OnceLock<Option<BackingId>>,
}

impl Backing {
    /// None where the kernel will not have it, as in a user namespace or on overlayfs.
    pub fn id(&self, reply: &ReplyOpen) -> Option<&BackingId> {
        self.id.get_or_init(|| reply.open_backing(self.first.free_file()?).ok()).as_ref()
    }
}

impl Core {
    /// The backing for a handle that is about to join a node's, and the flags that go with it.
    pub fn backing(
        &self,
        rare: &mut Rare,
        handle: &Arc<Handle>,
        stat: &Stat,
    ) -> Option<(Arc<Backing>, FopenFlags)> {
        let is_worth_it = handle.is_free() && !handle.writes() && stat.size >= SMALLEST;
        if is_worth_it && rare.handles.is_empty() && self.passes_through.load(Ordering::Relaxed) {
            rare.backing = Some(Arc::new(Backing { first: handle.clone(), id: OnceLock::new() }));
        }
        let flags =
            if handle.writes() { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::FOPEN_NOFLUSH };
        Some((rare.backing.clone()?, flags))
    }

    /// Where opening the path would give another file than the node's backing, has the kernel look
    /// the name up again, which makes a new node.
    pub fn require_same_backing(
        &self,
        caller: &Caller,
        id: u64,
        known: &Known,
        changes: bool,
    ) -> Result<()> {
        let (Some(backing), Some(path)) =
            (&known.backing, known.path.as_ref().filter(|_| known.named))
        else {
            return Ok(());
        };
        if self.session.files.opens_same_free_file(caller, path, &backing.first, changes) {
            return Ok(());
        }
        self.nodes.lock().get(id).into_iter().for_each(|node| node.mixed = true);
        Err(Errno::STALE.into())
    }
}
