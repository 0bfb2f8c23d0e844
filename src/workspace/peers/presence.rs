//! This process's directory in the store, by which others know of it.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::about::{About, Mounted};
use crate::ledger::{Store, lock_file};
use crate::tree::Inode;
use crate::types::{RelPath, SessionId, WorktreeName};

pub(super) const ABOUT: &str = "about.json";
const CONTROL: &str = "control";

/// This process's directory in the store, locked for as long as the process lives.
pub struct Presence {
    dir: PathBuf,
    about: Mutex<About>,
    /// Made when first needed, so that a command that only reads writes nothing.
    lock: Mutex<Option<File>>,
    is_unfinished: AtomicBool,
    is_synced: AtomicBool,
}

/// Locks the list of sessions, so that a directory being made is not taken for a crashed one's.
pub(super) fn lock_all(sessions: &Path) -> io::Result<File> {
    let all = File::open(sessions)?;
    lock_file(&all, "the list of sessions")?;
    Ok(all)
}

/// The path of a session's socket. It leads through a descriptor, to stay within 107 bytes.
pub(super) fn socket_path(dir: &File) -> PathBuf {
    Inode(dir).path().join(CONTROL)
}

impl Presence {
    pub fn new(store: &Store, id: &SessionId, worktree: Option<WorktreeName>) -> Self {
        let about =
            About { id: id.to_owned(), pid: std::process::id(), worktree, ..About::default() };
        Self {
            dir: store.session_dir(id),
            about: Mutex::new(about),
            lock: Mutex::new(None),
            is_unfinished: AtomicBool::new(false),
            is_synced: AtomicBool::new(false),
        }
    }

    /// Returns the directory, after making and locking it if that has not been done.
    pub fn dir(&self) -> io::Result<&Path> {
        let mut lock = self.lock.lock();
        if lock.is_none() {
            let _all = lock_all(self.dir.parent().unwrap_or(&self.dir))?;
            fs::create_dir_all(&self.dir)?;
            let dir = File::open(&self.dir)?;
            dir.lock()?;
            self.describe()?;
            *lock = Some(dir);
        }
        Ok(&self.dir)
    }

    fn describe(&self) -> io::Result<()> {
        let next = self.dir.join("about.next");
        fs::write(&next, serde_json::to_vec(&*self.about.lock())?)?;
        fs::rename(next, self.dir.join(ABOUT))
    }

    /// Makes this process known as a session, which commands reach through the socket.
    pub fn announce(&self, mounted: Mounted) -> io::Result<UnixListener> {
        let listener = UnixListener::bind(socket_path(&File::open(self.dir()?)?))?;
        self.about.lock().mounted = Some(mounted);
        self.describe()?;
        Ok(listener)
    }

    /// Tells other processes which directories this run has bound as they are on the disk.
    pub fn claim_native(&self, dirs: Vec<RelPath>) -> io::Result<()> {
        self.about.lock().native = dirs;
        self.describe()
    }

    pub fn id(&self) -> &std::ffi::OsStr {
        self.dir.file_name().unwrap_or_default()
    }

    pub fn worktree(&self) -> Option<WorktreeName> {
        self.about.lock().worktree.clone()
    }

    /// Puts on the disk what a later process needs to find this one's journal.
    pub fn sync(&self) -> io::Result<()> {
        let dir = self.dir()?;
        File::open(dir)?.sync_all()?;
        if !self.is_synced.load(Ordering::Relaxed) {
            File::open(dir.join(ABOUT))?.sync_all()?;
            File::open(dir.parent().unwrap_or(dir))?.sync_all()?;
            self.is_synced.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn native(&self) -> Vec<RelPath> {
        self.about.lock().native.clone()
    }

    pub fn is_session(&self) -> bool {
        self.about.lock().mounted.is_some()
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(socket_path(&File::open(&self.dir)?))
    }

    /// Leaves the journal for the next process to replay.
    pub fn leave_unfinished(&self) {
        self.is_unfinished.store(true, Ordering::Relaxed);
    }

    /// Removes the directory, unless it has unfinished work in it, and unlocks it.
    pub fn leave(&self) {
        let lock = self.lock.lock().take();
        if lock.is_some()
            && !self.is_unfinished.load(Ordering::Relaxed)
            && let Err(error) = fs::remove_dir_all(&self.dir)
        {
            log::debug!("{} is left for the next process: {error}", self.dir.display());
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.leave();
    }
}
