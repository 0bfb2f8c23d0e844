//! Echoes: making the kernel tell the mount's watchers of a change to the real tree.
//!
//! Inotify reports only the calls that are made on a mount itself. So a thread of ours repeats each
//! outside change as such a call, and the mount, which knows that thread, answers without doing it.
//!
//! The thread has a descriptor table of its own, so it must not log. A lost echo costs one event.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps};

use super::warmer::unshare_descriptors;
use crate::types::RelPath;

/// How many echoes may wait. Any more are lost, as in inotify's own queue.
const MOST_QUEUED: usize = 100_000;
/// How long the thread keeps off a mount that is about to be unmounted, in case that fails.
const UNMOUNT_TIME: Duration = Duration::from_secs(2);
/// How long others wait for an echo that is under way.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(5);
/// A name whose lookup is never cached, and so always reaches the mount.
const GREETING: &str = ".kaiza-land-echo";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Created {
        is_dir: bool,
    },
    Removed {
        is_dir: bool,
    },
    Written,
    /// Its attributes have changed.
    Touched,
}

#[derive(Clone)]
pub struct Echo {
    pub path: RelPath,
    pub event: Event,
}

#[derive(Default)]
pub struct Echoes {
    queue: Mutex<Queue>,
    news: Condvar,
    /// Held while the thread uses the mount.
    busy: Mutex<()>,
    current: Mutex<Option<Echo>>,
    /// The node whose times the current echo has set.
    touched: Mutex<Option<u64>>,
    finished: Condvar,
    /// The thread's id, or 0 before it runs.
    thread: AtomicU32,
    /// The mount has had a request from the thread.
    is_heard: AtomicBool,
}

#[derive(Default)]
struct Queue {
    echoes: VecDeque<Echo>,
    is_started: bool,
    is_stopped: bool,
    quiet_until: Option<Instant>,
}

impl Echoes {
    /// Queues echoes on the mount at `mountpoint`. The first ones start the thread.
    pub fn send(self: &Arc<Self>, mountpoint: &Path, echoes: Vec<Echo>) -> io::Result<()> {
        if echoes.is_empty() {
            return Ok(());
        }
        let mut queue = self.queue.lock();
        let room = MOST_QUEUED.saturating_sub(queue.echoes.len());
        queue.echoes.extend(echoes.into_iter().take(room));
        if !std::mem::replace(&mut queue.is_started, true) {
            let this = self.clone();
            let mountpoint = mountpoint.to_owned();
            thread::Builder::new().name("echo".into()).spawn(move || this.run(mountpoint))?;
        }
        self.news.notify_one();
        Ok(())
    }

    /// Whether a request comes from the thread, and so must change nothing.
    pub fn are_behind(&self, thread: u32) -> bool {
        let is_ours = thread != 0 && thread == self.thread.load(Ordering::Acquire);
        if is_ours {
            self.is_heard.store(true, Ordering::Release);
        }
        is_ours
    }

    /// What the thread is echoing at a path, if anything.
    pub fn event_at(&self, path: &RelPath) -> Option<Event> {
        self.current.lock().as_ref().filter(|echo| echo.path == *path).map(|echo| echo.event)
    }

    /// Notes that the current echo sets this node's times.
    pub fn note_touched(&self, id: u64) {
        *self.touched.lock() = Some(id);
    }

    /// Waits for the end of an echo that has set this node's times.
    pub fn wait_if_touched(&self, id: u64) {
        let is_touched = |touched: &mut Option<u64>| *touched == Some(id);
        self.finished.wait_while_for(&mut self.touched.lock(), is_touched, PAUSE_TIMEOUT);
    }

    /// Calls `work` while the thread keeps off the mount.
    pub fn paused(&self, work: impl FnOnce()) {
        let _busy = self.busy.try_lock_for(PAUSE_TIMEOUT);
        work();
    }

    /// Keeps the thread off the mount for long enough to unmount it.
    pub fn make_way(&self) {
        self.queue.lock().quiet_until = Some(Instant::now() + UNMOUNT_TIME);
        self.paused(|| {});
    }

    pub fn stop(&self) {
        self.queue.lock().is_stopped = true;
        self.news.notify_one();
    }

    fn run(&self, mountpoint: PathBuf) {
        if unshare_descriptors().is_err() {
            return;
        }
        self.thread.store(rustix::thread::gettid().as_raw_pid().unsigned_abs(), Ordering::Release);
        while let Some(echo) = self.next() {
            let _busy = self.busy.lock();
            if self.queue.lock().quiet_until.is_some_and(|until| Instant::now() < until) {
                continue;
            }
            *self.current.lock() = Some(echo.clone());
            // It fails where the file has changed again, and that change has an echo of its own.
            let _ = self.open_dir(&mountpoint, &echo.path.parent()).and_then(|dir| echo.make(&dir));
            *self.current.lock() = None;
            *self.touched.lock() = None;
            self.finished.notify_all();
        }
        // Another thread can get this id.
        self.thread.store(0, Ordering::Release);
    }

    fn next(&self) -> Option<Echo> {
        let mut queue = self.queue.lock();
        self.news.wait_while(&mut queue, |queue| queue.echoes.is_empty() && !queue.is_stopped);
        queue.echoes.pop_front().filter(|_| !queue.is_stopped)
    }

    /// Opens a directory of this very mount. On any other filesystem an echo would be a real change,
    /// so the mount must hear the thread first, and the path may follow no symlink.
    fn open_dir(&self, mountpoint: &Path, dir: &RelPath) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = fs::open(mountpoint, flags, Mode::empty())?;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        self.is_heard.store(false, Ordering::Release);
        let is_absent = fs::statat(&root, GREETING, AtFlags::SYMLINK_NOFOLLOW).is_err();
        if !is_absent || !self.is_heard.load(Ordering::Acquire) {
            return Err(rustix::io::Errno::XDEV);
        }
        fs::openat2(&root, Path::new(".").join(dir.as_path()), flags, Mode::empty(), within)
    }
}

impl Echo {
    fn make(&self, dir: &OwnedFd) -> rustix::io::Result<()> {
        let name = self.path.name();
        let within = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let open = |flags| fs::openat2(dir, name, flags | OFlags::CLOEXEC, Mode::empty(), within);
        let touch = |atime| {
            let last_access = Timespec { tv_sec: 0, tv_nsec: atime };
            let last_modification = Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW };
            let times = Timestamps { last_access, last_modification };
            fs::utimensat(open(OFlags::PATH | OFlags::NOFOLLOW)?, "", &times, AtFlags::EMPTY_PATH)
        };
        match self.event {
            Event::Created { is_dir } => {
                let made = if is_dir {
                    fs::mkdirat(dir, name, Mode::empty())
                } else {
                    fs::mknodat(dir, name, FileType::RegularFile, Mode::empty(), 0)
                };
                // A name that is in use cannot be made again, but its watchers can hear of it.
                made.or_else(|_| touch(fs::UTIME_NOW))
            }
            Event::Removed { is_dir } => {
                fs::unlinkat(dir, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() })
            }
            Event::Touched => touch(fs::UTIME_NOW),
            Event::Written => {
                // The kernel reports a change of the modification time alone as a write.
                let modified = touch(fs::UTIME_OMIT);
                open(OFlags::WRONLY | OFlags::NONBLOCK).and(modified)
            }
        }
    }
}
