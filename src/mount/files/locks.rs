//! File locks, and waiting for one without holding up a thread that answers requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::table::FileTable;
use crate::mount::kernel::KernelCache;
use crate::mount::nodes::Nodes;
use crate::mount::parts::Parts;
use crate::mount::serving::Serving;
use crate::types::{Error, Result};
use crate::workspace::{Caller, Lock, LockKind, Session, Subject};

/// The longest time between two tries for a lock.
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// How long a non-blocking `flock` is tried. Such a lock ends with its file's release, so it is
/// still held just after `close` returns.
const RELEASE_GRACE: Duration = Duration::from_millis(10);

/// A request to take, change or drop a lock.
pub struct LockRequest {
    /// The kernel's id of the request, which an interrupt names.
    pub id: u64,
    /// The open file's number.
    pub file: u64,
    pub kind: LockKind,
    pub owner: u64,
    pub lock: Lock,
    pub waits: bool,
}

/// A node whose pages in the kernel may be older than its file, which now has this stamp.
struct OutdatedPages {
    node: u64,
    stamp: u64,
}

/// The outcome of one try for a lock.
type Attempt = Result<Option<OutdatedPages>>;

/// Whether a try failed because another lock stands in the way.
fn is_blocked(attempt: &Attempt) -> bool {
    let Err(Error::Io(error)) = attempt else { return false };
    matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::ACCESS))
}

pub struct FileLocks {
    session: Arc<Session>,
    serving: Arc<Serving>,
    cache: Arc<KernelCache>,
    nodes: Arc<Nodes>,
    table: Arc<FileTable>,
    /// The ids of the requests that wait, and whether each has been interrupted.
    waiting: Mutex<HashMap<u64, bool>>,
}

impl FileLocks {
    pub fn new(parts: &Parts, table: Arc<FileTable>) -> Self {
        Self {
            session: parts.session.clone(),
            serving: parts.serving.clone(),
            cache: parts.cache.clone(),
            nodes: parts.nodes.clone(),
            table,
            waiting: Mutex::default(),
        }
    }

    /// Finds a lock that stands in the way of `wanted`.
    pub fn test(&self, number: u64, owner: u64, wanted: &Lock) -> Result<Option<Lock>> {
        let file = self.table.get(number)?;
        let Some(handle) = file.handle() else { return Ok(None) };
        file.locks.test(&self.session.files, handle, owner, wanted)
    }

    /// Takes, changes or drops a lock, and calls `reply`: at once, or from a new thread if that needs
    /// a wait. If the thread cannot start or panics, `reply` is dropped, which answers EIO.
    pub fn set(
        self: &Arc<Self>,
        caller: &Caller,
        request: LockRequest,
        reply: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        if request.lock.mode == libc::F_UNLCK
            && let Ok(handle) = self.table.handle(request.file)
        {
            self.session.writes.before_unlock(caller, &handle);
        }
        let first = self.try_set(&request);
        let tries_again = is_blocked(&first) && (request.waits || request.kind == LockKind::Whole);
        let has_outdated_pages = matches!(first, Ok(Some(_)));
        if !tries_again && !has_outdated_pages {
            return reply(first.map(drop));
        }
        let waiter = Waiter::new(self.clone(), request);
        if let Err(error) = thread::Builder::new().spawn(move || reply(waiter.finish(first))) {
            log::warn!("cannot start a thread to wait for a file lock: {error}");
        }
    }

    /// Has a waiting request end with EINTR. Returns false if it is not waiting, or not yet.
    pub fn interrupt(&self, request: u64) -> bool {
        let mut waiting = self.waiting.lock();
        let Some(interrupted) = waiting.get_mut(&request) else { return false };
        *interrupted = true;
        true
    }

    /// Tries once, without waiting.
    fn try_set(&self, request: &LockRequest) -> Attempt {
        let file = self.table.get(request.file)?;
        let Some(handle) = file.handle() else { return Ok(None) };
        file.locks.set(
            &self.session.files,
            handle,
            (request.kind, request.owner),
            &request.lock,
        )?;
        if request.lock.mode == libc::F_UNLCK || !self.session.files.catch_up(handle)? {
            return Ok(None);
        }
        let stamp = self.session.view.stat(Subject::Open(handle))?.stamp();
        let is_cached = self.nodes.pages_stamp(file.node) == Some(stamp);
        Ok((!is_cached).then_some(OutdatedPages { node: file.node, stamp }))
    }
}

/// A request that a thread of its own finishes. It is listed as waiting until this is dropped.
struct Waiter {
    locks: Arc<FileLocks>,
    request: LockRequest,
    began: Instant,
}

impl Waiter {
    fn new(locks: Arc<FileLocks>, request: LockRequest) -> Self {
        locks.waiting.lock().insert(request.id, false);
        Self { locks, request, began: Instant::now() }
    }

    /// Tries again for as long as the request may wait, then drops the file's outdated pages.
    fn finish(self, mut attempt: Attempt) -> Result<()> {
        while is_blocked(&attempt) {
            if self.is_interrupted() || !self.locks.serving.is_on() {
                return Err(Errno::INTR.into());
            }
            thread::sleep((self.began.elapsed() / 4).min(LONGEST_PAUSE));
            let is_last = !self.request.waits && self.began.elapsed() > RELEASE_GRACE;
            attempt = self.locks.try_set(&self.request);
            if is_last {
                break;
            }
        }
        // Who has just taken a lock must read what its last holder wrote, in whatever session.
        // Dropping pages can wait for a request, so it is done on this thread.
        if let Some(OutdatedPages { node, stamp }) = attempt? {
            self.locks.cache.invalidate_pages(node);
            self.locks.nodes.set_pages_stamp(node, stamp);
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.locks.waiting.lock().get(&self.request.id) == Some(&true)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.locks.waiting.lock().remove(&self.request.id);
    }
}
