//! One `mount` or `run`: the tree as its programs see it, and every operation on it.
//!
//! Nothing here knows FUSE. An operation takes paths or a handle, and answers as a system call does.

mod attributes;
mod cite;
mod draft;
mod free;
mod git_command;
mod held;
mod keeper;
mod landing;
mod levels;
mod links;
mod locks;
mod moves;
mod names;
mod native;
mod open;
mod overlay;
mod refusals;
mod rename;
mod save;
mod spans;
mod symlinks;
mod verdict;
mod view;
mod whole;
mod worktrees;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub(super) use keeper::Bell;
pub use locks::{Lock, LockKind, Locks};
pub use open::Handle;
pub use whole::{Edit, Listener};

use super::{Mounted, Protection, Workspace};
use crate::gate::Writer;
use crate::ledger::Tool;
use crate::tree::Identity;
use crate::types::{Digest, PlanId, RelPath, Result};

/// What a session tells its mount.
pub trait Observer: Send + Sync {
    /// The path shows something else, which no request about it has asked for.
    fn changed(&self, path: &RelPath);

    /// A command is about to unmount it.
    fn unmounting(&self);
}

/// What an operation is about: a path, or an open file that may no longer have one.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    At(&'a RelPath),
    Open(&'a Handle),
}

/// While this is held, no other operation is using a path.
pub struct Exclusive<'a>(
    #[expect(dead_code, reason = "held for its lock")] RwLockWriteGuard<'a, ()>,
);

pub struct Session {
    pub workspace: Arc<Workspace>,
    pub mounted: Mounted,
    /// What each conversation with an agent has been told, by the hash of its id.
    pub listeners: Mutex<HashMap<Digest, Listener>>,
    writer: Writer,
    /// The absolute paths at which programs see the root.
    roots: Vec<PathBuf>,
    namespace: RwLock<()>,
    overlay: overlay::Overlay,
    aliases: view::Aliases,
    large_versions: landing::LargeVersions,
    /// A run's citations, which end with it.
    citations: RwLock<BTreeMap<RelPath, PlanId>>,
    refusals: Mutex<refusals::Refusals>,
    spans: Mutex<spans::Spans>,
    git_commands: Mutex<HashMap<u32, git_command::GitCommand>>,
    /// The stamp of each file as it was last read, where a rule asks for that.
    read: Mutex<HashMap<RelPath, u64>>,
    shared_memory: Mutex<HashMap<RelPath, Weak<std::fs::File>>>,
    /// The free files whose further names were all made in this session.
    linked: Mutex<HashSet<Identity>>,
    worktrees: Mutex<worktrees::Worktrees>,
    observer: OnceLock<Box<dyn Observer>>,
    keeper: keeper::Keeper,
    counter: AtomicU64,
}

impl Session {
    fn new(workspace: Arc<Workspace>, mounted: Mounted) -> Self {
        let writer = Writer {
            session: workspace.id().to_owned(),
            role: mounted.role,
            plans: mounted.plans.clone(),
            confined: mounted.protection == Protection::Sandbox,
        };
        let mut roots = vec![workspace.site.root.clone()];
        roots.extend((!writer.confined).then(|| mounted.mountpoint.clone()));
        Self {
            workspace,
            mounted,
            listeners: Mutex::default(),
            writer,
            roots,
            namespace: RwLock::default(),
            overlay: overlay::Overlay::default(),
            aliases: view::Aliases::default(),
            large_versions: landing::LargeVersions::default(),
            citations: RwLock::default(),
            refusals: Mutex::default(),
            spans: Mutex::default(),
            git_commands: Mutex::default(),
            read: Mutex::default(),
            shared_memory: Mutex::default(),
            linked: Mutex::default(),
            worktrees: Mutex::default(),
            observer: OnceLock::new(),
            keeper: keeper::Keeper::default(),
            counter: AtomicU64::new(0),
        }
    }

    pub fn start(workspace: Arc<Workspace>, mounted: Mounted) -> Result<Arc<Self>> {
        let control = workspace.presence.announce(mounted.clone())?;
        let locked = workspace.lock()?;
        locked.restore_missing()?;
        let broken = locked.is_broken();
        drop(locked);
        if !broken {
            let (role, protection, plans) = (mounted.role, mounted.protection, &mounted.plans);
            let detail =
                serde_json::json!({"role": role, "protection": protection, "plans": plans});
            workspace.record(Tool::SessionStart, detail)?;
        }

        let session = Arc::new(Self::new(workspace, mounted));
        session.verify_tasks()?;
        session.find_worktrees();
        session.load_held()?;
        session.start_keeper(control)?;
        Ok(session)
    }

    /// Lands what is still open and seals the ledger. Returns the temporary files that were left
    /// and that the gates then refused. After an error the next process finishes the work.
    pub fn finish(&self) -> Result<Vec<RelPath>> {
        self.stop_keeper();
        let workspace = &self.workspace;
        let landed = self.land_everything();
        self.record_repeats(true);
        let recorded = match workspace.lock().is_ok_and(|locked| locked.is_broken()) {
            true => Ok(()),
            false => workspace
                .checkpoint_session(workspace.id())
                .and_then(|()| workspace.record(Tool::SessionEnd, serde_json::json!({})))
                .and_then(|()| workspace.close_own_plan(&self.mounted)),
        };
        let ended = recorded.and_then(|()| workspace.seal());
        if landed.is_err() || ended.is_err() {
            workspace.presence.leave_unfinished();
        }
        landed.and_then(|refused| ended.map(|()| refused))
    }

    /// Tells those who wait for the session that it is over.
    pub fn leave(&self) {
        self.workspace.presence.leave();
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    pub fn observe(&self, observer: Box<dyn Observer>) {
        // A session has one mount, so there is no second observer.
        let _ = self.observer.set(observer);
    }

    /// Held from working out a path until its operation ends, so that no rename comes between.
    pub fn steady(&self) -> RwLockReadGuard<'_, ()> {
        self.namespace.read()
    }

    pub fn exclusive(&self) -> Exclusive<'_> {
        Exclusive(self.namespace.write())
    }

    fn changed(&self, path: &RelPath) {
        if let Some(observer) = self.observer.get() {
            observer.changed(path);
        }
    }

    fn next_number(&self) -> u64 {
        self.counter.fetch_add(1, Ordering::Relaxed) + 1
    }
}
