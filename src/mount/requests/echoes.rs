//! The answers to the echo thread's requests, none of which changes anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fuser::FopenFlags;
use rustix::io::Errno;

use crate::mount::files::Opened;
use crate::mount::kernel::{Echoes, Event};
use crate::mount::nodes::{NodeEntry, Nodes, Resolver};
use crate::mount::parts::Parts;
use crate::tree::{Owner, Stat};
use crate::types::{Refusal, Result};
use crate::workspace::Caller;

pub struct EchoCalls {
    echoes: Arc<Echoes>,
    nodes: Arc<Nodes>,
    resolver: Arc<Resolver>,
    /// The thread's last lookup was answered with a stand-in.
    has_stand_in: AtomicBool,
}

impl EchoCalls {
    pub fn new(parts: &Parts) -> Self {
        Self {
            echoes: parts.echoes.clone(),
            nodes: parts.nodes.clone(),
            resolver: parts.resolver.clone(),
            has_stand_in: AtomicBool::new(false),
        }
    }

    /// Itself, if the request is an echo.
    pub fn of(&self, caller: &Caller) -> Option<&Self> {
        self.echoes.are_behind(caller.thread).then_some(self)
    }

    /// Shows a name as it was before the change that is echoed.
    pub fn lookup(&self, parent: u64, name: &[u8]) -> Result<NodeEntry> {
        let path = self.resolver.directory(parent)?.path.join(name);
        self.has_stand_in.store(false, Ordering::Relaxed);
        match self.echoes.event_at(&path) {
            Some(Event::Created { .. }) if !self.nodes.is_in_use(parent, name) => {
                Err(Errno::NOENT.into())
            }
            Some(Event::Removed { is_dir }) if self.resolver.stat(&path).is_err() => {
                self.nodes.unlink(parent, name);
                self.has_stand_in.store(true, Ordering::Relaxed);
                Ok(self.stand_in(if is_dir { libc::S_IFDIR } else { libc::S_IFREG }))
            }
            _ => self.resolver.lookup(parent, name),
        }
    }

    /// A node with no file behind it. It is never cached, so no other lookup finds it.
    pub fn stand_in(&self, kind: u32) -> NodeEntry {
        let stat = Stat { mode: kind, owner: Owner::this_process(), ..Stat::default() };
        self.resolver.enter_unnamed(stat)
    }

    /// Lets a stand-in be removed. A real file, which the kernel had cached, stays.
    pub fn remove(&self) -> Result<Option<Refusal>> {
        if self.has_stand_in.swap(false, Ordering::Relaxed) {
            Ok(None)
        } else {
            Err(Errno::BUSY.into())
        }
    }

    /// Answers a change of times with the attributes as they are.
    ///
    /// The kernel takes the size from such an answer even if it has learnt a newer one since. So the
    /// answer is not cached, and the file is not opened until the kernel has taken it.
    pub fn touch(&self, id: u64) -> Result<NodeEntry> {
        self.echoes.note_touched(id);
        Ok(NodeEntry::new(id, self.resolver.attributes(id)?.stat, false))
    }

    /// Holds up another thread's `open` while an echo may still give the file an outdated size.
    pub fn wait_before_opening(&self, id: u64) {
        self.echoes.wait_if_touched(id);
    }

    /// An open file under a number that no real one has, which leaves the kernel's pages alone.
    pub fn open(&self) -> Opened {
        let flags = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH;
        Opened { number: 0, flags, backing: None }
    }
}
