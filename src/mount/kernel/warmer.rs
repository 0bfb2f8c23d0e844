//! Filling the kernel's caches of names and attributes, just after mounting.
//!
//! Reading a directory brings the attributes of all that it holds in one request, where a first
//! `git status` would ask for each file alone.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::Mutex;
use rustix::thread::UnshareFlags;

use crate::mount::Core;
use crate::policy::{Policy, Zone};
use crate::types::RelPath;

/// A tree with fewer names is quick enough as it is.
const FEWEST: usize = 1_000;
/// Bounds the memory that is used unasked, here and in the kernel.
const MOST: usize = 150_000;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Warmer {
    stopped: AtomicBool,
    /// Held while a directory of the mount is open, which keeps it from being unmounted.
    reading: Mutex<()>,
}

impl Warmer {
    /// Returns once it no longer uses the mount.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        drop(self.reading.try_lock_for(PATIENCE));
    }

    /// Reads the directories outside free zones, the topmost first. Returns how many names it saw.
    fn walk(&self, root: &Path, policy: &Policy, most_names: usize, most_dirs: usize) -> usize {
        let (mut dirs, mut names, mut found) = (VecDeque::from([RelPath::ROOT]), 0, 0);
        while let Some(dir) = dirs.pop_front() {
            let _reading = self.reading.lock();
            if self.stopped.load(Ordering::Relaxed) || names >= most_names {
                break;
            }
            let entries = fs::read_dir(root.join(dir.as_path())).into_iter().flatten();
            for entry in entries.map_while(Result::ok).take(most_names - names) {
                names += 1;
                if self.stopped.load(Ordering::Relaxed) {
                    break;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let path = dir.join(entry.file_name().as_bytes());
                    found += 1;
                    if found > most_dirs {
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
fn part_from_descriptors() -> io::Result<()> {
    // SAFETY: this thread owns no descriptor, and afterwards uses only those that it opens itself.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::FILES)?;
        match libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Core {
    pub fn start_warming(&self, after: Duration) -> io::Result<()> {
        let (warmer, workspace) = (self.warmer.clone(), &self.session.workspace);
        let Ok(policy) = workspace.law().map(|law| law.state.policy.clone()) else { return Ok(()) };
        let (real, mountpoint) = (workspace.tree.via(), self.session.mounted.mountpoint.clone());
        // A sixteenth of the user's watches, which all sessions, editors and build tools share.
        let most_dirs = self.watcher.most / 8;
        let warm = move || {
            thread::sleep(after);
            if warmer.walk(&real, &policy, FEWEST, most_dirs) == FEWEST
                && part_from_descriptors().is_ok()
            {
                warmer.walk(&mountpoint, &policy, MOST, most_dirs);
            }
        };
        thread::Builder::new().name("warmer".into()).spawn(warm).map(drop)
    }
}
