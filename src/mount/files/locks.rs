//! Waiting for a file lock, without holding up a thread that answers requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use crate::mount::Core;
use crate::types::{Error, Result};
use crate::workspace::{Caller, Lock, LockKind, Subject};

const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// A lock that ends with its file's release is still held just after `close` returns.
const GRACE: Duration = Duration::from_millis(10);

/// The requests that wait, and whether each has been interrupted.
#[derive(Default)]
pub struct Waiters(Mutex<HashMap<u64, bool>>);

impl Waiters {
    /// False if the request is not waiting, or not yet.
    pub fn interrupt(&self, request: u64) -> bool {
        self.0.lock().get_mut(&request).map(|interrupted| *interrupted = true).is_some()
    }
}

pub struct Wanted {
    pub request: u64,
    pub file: u64,
    pub owner: (LockKind, u64),
    pub lock: Lock,
    pub waits: bool,
}

impl Core {
    /// Returns the node and its file's stamp, if the kernel's pages of it may be older than that.
    fn try_lock(&self, wanted: &Wanted) -> Result<Option<(u64, u64)>> {
        let file = self.file(wanted.file)?;
        let Some(handle) = file.handle() else { return Ok(None) };
        file.locks.set(&self.session.files, handle, wanted.owner, &wanted.lock)?;
        if wanted.lock.mode == libc::F_UNLCK || !self.session.files.catch_up(handle)? {
            return Ok(None);
        }
        let stamp = self.session.view.stat(Subject::Open(handle))?.stamp();
        let is_cached = self.nodes.lock().get(file.node).is_some_and(|node| node.cached == stamp);
        Ok((!is_cached).then_some((file.node, stamp)))
    }

    /// Who has just taken a lock must read what its last holder wrote, in whatever session. This can
    /// wait for a request, so no thread that answers them does it.
    fn drop_old_pages(&self, (id, stamp): (u64, u64)) {
        self.forget_pages(id);
        self.nodes.lock().get(id).into_iter().for_each(|node| node.cached = stamp);
    }

    pub fn lock(
        self: &Arc<Self>,
        caller: &Caller,
        wanted: Wanted,
        reply: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let is_taken = |result: &Result<_>| matches!(result, Err(Error::Io(error)) if matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::ACCESS)));
        if let Some(handle) =
            self.handle(wanted.file).ok().filter(|_| wanted.lock.mode == libc::F_UNLCK)
        {
            self.session.writes.before_unlock(caller, &handle);
        }
        let first = self.try_lock(&wanted);
        let waits = is_taken(&first) && (wanted.waits || wanted.owner.0 != LockKind::Range);
        if !waits && !matches!(first, Ok(Some(_))) {
            return reply(first.map(drop));
        }
        self.waiters.0.lock().insert(wanted.request, false);
        let (core, began) = (self.clone(), Instant::now());
        // If no thread can start, the dropped reply answers EIO.
        let _ = thread::Builder::new().spawn(move || {
            let mut result = first;
            while is_taken(&result) {
                if core.waiters.0.lock().get(&wanted.request) == Some(&true)
                    || !*core.serving.read()
                {
                    result = Err(Errno::INTR.into());
                    break;
                }
                thread::sleep((began.elapsed() / 4).min(LONGEST_PAUSE));
                let is_last = !wanted.waits && began.elapsed() > GRACE;
                result = core.try_lock(&wanted);
                if is_last {
                    break;
                }
            }
            let result = result.map(|old| old.into_iter().for_each(|old| core.drop_old_pages(old)));
            core.waiters.0.lock().remove(&wanted.request);
            reply(result);
        });
    }
}
