//! Filling the kernel's caches of names and attributes, just after mounting.
//!
//! Reading a directory brings the attributes of all that it holds in one request, where a first
//! `git status` would ask for each file alone. `docs/performance.md` has what that gains.
//!
//! The warmer's thread only reads, so its failure or panic costs nothing but speed. Once it has a
//! descriptor table of its own it must not log, nor drop anything that owns a descriptor.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::Mutex;
use rustix::thread::UnshareFlags;

use crate::policy::{Policy, Zone};
use crate::types::{RelPath, Result};
use crate::workspace::Session;

/// The fewest names that are worth warming. A smaller tree is quick enough as it is.
const FEWEST_NAMES: usize = 1_000;
/// The most names that are read. It bounds the memory that is used unasked, here and in the kernel.
const MOST_NAMES: usize = 150_000;
/// How long `stop` waits for a directory that is being read.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Warmer {
    stopped: AtomicBool,
    /// Held while a directory of the mount is open, which keeps it from being unmounted.
    reading: Mutex<()>,
}

impl Warmer {
    /// Starts a thread that waits for `after`, then reads at most `most_dirs` of the mount's
    /// directories.
    pub fn start(
        self: &Arc<Self>,
        session: &Session,
        most_dirs: usize,
        after: Duration,
    ) -> Result<()> {
        let warmer = self.clone();
        let policy = session.workspace.context()?.state.policy.clone();
        let real = session.workspace.tree.via();
        let mountpoint = session.mounted.mountpoint.clone();
        let warm = move || {
            thread::sleep(after);
            let is_large = warmer.walk(&real, &policy, FEWEST_NAMES, most_dirs) == FEWEST_NAMES;
            if is_large && unshare_descriptors().is_ok() {
                warmer.walk(&mountpoint, &policy, MOST_NAMES, most_dirs);
            }
        };
        thread::Builder::new().name("warmer".into()).spawn(warm)?;
        Ok(())
    }

    /// Stops the thread, and returns once it no longer uses the mount.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        drop(self.reading.try_lock_for(STOP_TIMEOUT));
    }

    /// Reads the directories outside free zones, the topmost first. Returns how many names it saw.
    /// A directory that cannot be read is skipped.
    fn walk(&self, root: &Path, policy: &Policy, most_names: usize, most_dirs: usize) -> usize {
        let mut dirs = VecDeque::from([RelPath::ROOT]);
        let mut names = 0;
        let mut dirs_found = 0;
        while let Some(dir) = dirs.pop_front() {
            let _reading = self.reading.lock();
            if self.stopped.load(Ordering::Relaxed) || names >= most_names {
                break;
            }
            let entries = fs::read_dir(root.join(dir.as_path())).into_iter().flatten();
            for entry in entries.map_while(io::Result::ok).take(most_names - names) {
                names += 1;
                if self.stopped.load(Ordering::Relaxed) {
                    break;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let path = dir.join(entry.file_name().as_bytes());
                    dirs_found += 1;
                    if dirs_found > most_dirs {
                        return names;
                    } else if !matches!(policy.zone(&path, true), Zone::Free | Zone::Sealed) {
                        dirs.push_back(path);
                    }
                }
            }
        }
        names
    }
}

/// Gives this thread a table of descriptors of its own, with none in it. A thread that waits for the
/// mount cannot be killed until the device is closed, so it must not be what keeps that open.
#[expect(unsafe_code, reason = "no safe call parts a thread from its process's descriptors")]
pub(super) fn unshare_descriptors() -> io::Result<()> {
    // SAFETY: this thread owns no descriptor, and afterwards uses only those that it opens itself.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::FILES)?;
        match libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
