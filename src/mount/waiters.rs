//! Waiting for a file lock, without holding up a thread that answers requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Core;
use crate::types::{Error, Result};
use crate::workspace::{Caller, Lock, LockKind};

const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// A lock that ends with its file's release is still held just after `close` returns.
const GRACE: Duration = Duration::from_millis(10);

/// The requests that wait, and whether each has been interrupted.
#[derive(Default)]
pub(super) struct Waiters(Mutex<HashMap<u64, bool>>);

impl Waiters {
    /// False if the request is not waiting, or not yet.
    pub fn interrupt(&self, request: u64) -> bool {
        self.0.lock().get_mut(&request).map(|interrupted| *interrupted = true).is_some()
    }
}

pub(super) struct Wanted {
    pub request: u64,
    pub file: u64,
    pub owner: (LockKind, u64),
    pub lock: Lock,
    pub waits: bool,
}

impl Core {
    fn try_lock(&self, wanted: &Wanted) -> Result<()> {
        let file = self.file(wanted.file)?;
        let Some(handle) = file.handle() else { return Ok(()) };
        file.locks.set(&self.session, handle, wanted.owner, &wanted.lock)?;
        if wanted.lock.mode != libc::F_UNLCK && self.session.after_lock(handle) {
            self.forget_attributes(file.node);
        }
        Ok(())
    }

    pub(super) fn lock(
        self: &Arc<Self>,
        caller: &Caller,
        wanted: Wanted,
        reply: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let is_taken = |result: &Result<()>| matches!(result, Err(Error::Io(error)) if matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::ACCESS)));
        if let Some(handle) =
            self.handle(wanted.file).ok().filter(|_| wanted.lock.mode == libc::F_UNLCK)
        {
            self.session.before_unlock(caller, &handle);
        }
        let first = self.try_lock(&wanted);
        if !is_taken(&first) || !wanted.waits && wanted.owner.0 == LockKind::Range {
            return reply(first);
        }
        self.waiters.0.lock().insert(wanted.request, false);
        let (core, began) = (self.clone(), Instant::now());
        // If no thread can start, the dropped reply answers EIO.
        let _ = thread::Builder::new().spawn(move || {
            let result = loop {
                thread::sleep((began.elapsed() / 4).min(LONGEST_PAUSE));
                let result = core.try_lock(&wanted);
                if !is_taken(&result) || !wanted.waits && began.elapsed() > GRACE {
                    break result;
                }
                if core.waiters.0.lock().get(&wanted.request) == Some(&true)
                    || !*core.serving.read()
                {
                    break Err(Errno::INTR.into());
                }
            };
            core.waiters.0.lock().remove(&wanted.request);
            reply(result);
        });
    }
}
