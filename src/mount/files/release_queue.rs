//! Landing on a thread of its own, while the writer goes on to its next file.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender};
use parking_lot::Mutex;
use rustix::fs::FileType;

use crate::mount::Core;
use crate::types::RelPath;
use crate::workspace::Handle;

/// Beyond this, the threads that answer requests land too, which slows the writers.
const WAITING: usize = 32;
const PATIENCE: Duration = Duration::from_millis(250);

pub struct Lander {
    released: Sender<Arc<Handle>>,
    queue: Receiver<Arc<Handle>>,
    /// Held from taking a handle out of the queue until it has landed.
    busy: Mutex<()>,
}

impl Default for Lander {
    fn default() -> Self {
        let (released, queue) = crossbeam_channel::bounded(WAITING);
        Self { released, queue, busy: Mutex::default() }
    }
}

impl Core {
    pub fn release_soon(&self, handle: &Arc<Handle>) {
        let lands = handle.writes() && !handle.is_free();
        if lands && self.lander.released.try_send(handle.clone()).is_ok() {
            return;
        }
        if lands {
            self.land_earlier();
            self.shifts.relieve();
        }
        self.session.writes.release(handle);
    }

    /// Comes before a change that lands at once, so that the ledger has the programs' order. Only a
    /// long landing is overtaken.
    pub fn land_earlier(&self) {
        if let Some(_busy) = self.lander.busy.try_lock_for(PATIENCE) {
            self.lander
                .queue
                .try_iter()
                .take(WAITING)
                .for_each(|handle| self.session.writes.release(&handle));
        }
    }

    /// As `land_earlier`, for a change to one name. In a free zone that has no place in the ledger,
    /// and only git's own files must follow the saves that they describe.
    pub fn land_earlier_than(&self, path: &RelPath, kind: FileType) {
        let is_idle = self.lander.queue.is_empty() && !self.lander.busy.is_locked();
        if !is_idle && (path.is_in_git_dir() || !self.session.zones.is_free(path, kind)) {
            self.land_earlier();
        }
    }

    /// False if none was waiting.
    pub fn land_next(&self) -> bool {
        let _busy = self.lander.busy.lock();
        self.lander.queue.try_recv().map(|handle| self.session.writes.release(&handle)).is_ok()
    }

    pub fn keep_landing(&self) {
        let mut waiting = Select::new();
        waiting.recv(&self.lander.queue);
        // A handle leaves the queue only while the session serves, so its end finds all the rest.
        while *self.serving.read() {
            waiting.ready();
            let serving = self.serving.read();
            if *serving {
                self.land_next();
            }
        }
    }
}
