//! The processes that have a workspace open. Each keeps a locked directory in the store, which
//! holds its journal; a directory that nobody locks is what a crash left.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ledger::{Store, lock_file};
use crate::tree::Inode;
use crate::types::{PlanId, Protection, RelPath, Result, Role, SessionId, WorktreeName};
use crate::workspace::{Process, Workspace};

const ABOUT: &str = "about.json";
const CONTROL: &str = "control";
/// What a command sends to a session's socket.
const SETTLE: u8 = b'?';
pub(in crate::workspace) const FAILURES: u8 = b'f';
pub(in crate::workspace) const UNMOUNTING: u8 = b'.';
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub id: SessionId,
    pub pid: u32,
    pub worktree: Option<WorktreeName>,
    /// Absent for a command.
    pub mounted: Option<Mounted>,
    /// The free directories that a run has bound as they are on the disk.
    #[serde(default)]
    pub native: Vec<RelPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mounted {
    #[serde(with = "crate::types::os_path")]
    pub mountpoint: PathBuf,
    pub protection: Protection,
    pub role: Role,
    pub plans: Vec<PlanId>,
    /// The plan that was approved for this session alone, and is closed when it ends.
    pub own_plan: Option<PlanId>,
    pub started: Timestamp,
}

pub(in crate::workspace) struct Presence {
    dir: PathBuf,
    about: Mutex<About>,
    /// Made when first needed, so that a command that only reads writes nothing.
    lock: Mutex<Option<File>>,
    keep: AtomicBool,
    is_synced: AtomicBool,
}

/// Keeps a directory that is being made from looking like one that was left.
fn lock_all(sessions: &Path) -> io::Result<File> {
    let all = File::open(sessions)?;
    lock_file(&all, "the list of sessions")?;
    Ok(all)
}

/// A socket's path may be 107 bytes long at most, which one through a descriptor always is.
fn socket_path(dir: &File) -> PathBuf {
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
            keep: AtomicBool::new(false),
            is_synced: AtomicBool::new(false),
        }
    }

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

    pub fn claim_native(&self, dirs: Vec<RelPath>) -> io::Result<()> {
        self.about.lock().native = dirs;
        self.describe()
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
        self.keep.store(true, Ordering::Relaxed);
    }

    /// Removes the directory, unless it holds unfinished work, and lets go of it.
    pub fn leave(&self) {
        let lock = self.lock.lock().take();
        if lock.is_some()
            && !self.keep.load(Ordering::Relaxed)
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

/// Another process's directory.
pub struct Peer {
    pub about: About,
    /// Its `about.json` could be read. If not, `about` has only its id.
    pub(in crate::workspace) is_described: bool,
    pub(in crate::workspace) dir: PathBuf,
    file: File,
    /// Its process is gone, and this one holds its lock.
    pub dead: bool,
}

impl Peer {
    /// What is failing in the session.
    pub fn failures(&self) -> io::Result<Vec<String>> {
        self.ask(FAILURES)
    }

    /// Returns once the session has landed every save that has ended.
    pub fn settle(&self) -> io::Result<()> {
        self.ask(SETTLE).map(drop)
    }

    /// As `settle`, and the session stops using its own mount.
    pub fn prepare_to_unmount(&self) -> io::Result<()> {
        self.ask(UNMOUNTING).map(drop)
    }

    fn ask(&self, what: u8) -> io::Result<Vec<String>> {
        if Process::of(self.about.pid).is_some_and(|process| process.is_stopped) {
            return Err(io::Error::other("it is suspended"));
        }
        let asked = UnixStream::connect(socket_path(&self.file)).and_then(|mut stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(&[what])?;
            stream.read_exact(&mut [0])?;
            Ok(io::read_to_string(stream)?.lines().map(String::from).collect())
        });
        match asked {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                self.outwait().map(|()| Vec::new())
            }
            answered => answered,
        }
    }

    /// A session that no longer answers is ending or dying, or another command is replaying it.
    fn outwait(&self) -> io::Result<()> {
        let began = Instant::now();
        while self.file.try_lock().is_err() {
            if began.elapsed() > PATIENCE {
                return Err(io::ErrorKind::TimedOut.into());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Settles a running session. One that was killed a moment ago proves to be dead only here.
    pub fn settled(mut self) -> Self {
        // One that is stopped cannot answer, and its ledger is as good as it gets.
        if self.about.mounted.is_some() && !self.dead && self.settle().is_ok() {
            self.dead = self.file.try_lock().is_ok() && self.dir.exists();
        }
        self
    }

    /// Has the session end, and waits for that. True if it left nothing unfinished.
    pub fn end(self) -> io::Result<bool> {
        // The socket names the process as this one's namespace numbers it. If that fails, it has ended.
        let session = UnixStream::connect(socket_path(&self.file)).ok();
        if let Some(peer) =
            session.and_then(|socket| rustix::net::sockopt::socket_peercred(socket).ok())
        {
            match rustix::process::kill_process(peer.pid, rustix::process::Signal::TERM) {
                Ok(()) | Err(rustix::io::Errno::SRCH) => {}
                Err(error) => log::warn!("cannot tell session {} to end: {error}", self.about.id),
            }
        }
        lock_file(&self.file, "the session's end")?;
        Ok(!self.dir.exists())
    }
}

impl Workspace {
    /// A private directory that goes away with this process.
    pub fn scratch(&self) -> io::Result<&Path> {
        self.presence.dir()
    }

    /// Fails with EBUSY if a run has bound this directory, or one above or below it.
    pub(in crate::workspace) fn require_unbound(&self, dir: &RelPath) -> io::Result<()> {
        let overlaps = |dirs: &[RelPath]| {
            dirs.iter().any(|native| native.is_within(dir) || dir.is_within(native))
        };
        let by_another = || {
            let peers = self.peers().map_err(io::Error::other)?;
            let worktree = self.site.worktree_name();
            let mut running = peers.iter().filter(|it| !it.dead && it.about.worktree == worktree);
            Ok::<_, io::Error>(running.any(|peer| overlaps(&peer.about.native)))
        };
        let may_be_bound = overlaps(&self.law.read().state.policy.native);
        if overlaps(&self.presence.native()) || may_be_bound && by_another()? {
            return Err(rustix::io::Errno::BUSY.into());
        }
        Ok(())
    }

    pub fn peers(&self) -> Result<Vec<Peer>> {
        let sessions = self.store().sessions_dir();
        let _all = lock_all(&sessions)?;
        let mut peers = Vec::new();
        for entry in fs::read_dir(&sessions)? {
            let dir = entry?.path();
            // It may be ending just now.
            let Ok(file) = File::open(&dir) else { continue };
            let about = fs::read(dir.join(ABOUT)).ok();
            let about: Option<About> = about.and_then(|text| serde_json::from_slice(&text).ok());
            if !dir.ends_with(self.id.as_str()) {
                let dead = file.try_lock().is_ok();
                let is_described = about.is_some();
                let id = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let about = about.unwrap_or(About { id: SessionId::new(id), ..About::default() });
                peers.push(Peer { about, is_described, dir, file, dead });
            }
        }
        Ok(peers)
    }
}
