//! The only code that changes the real tree: landing (gate 5), sessions and crash replay.
//!
//! `lock_order` says in which order its locks are taken.

mod commit;
mod managed;
mod peers;
mod plans;
mod process;
mod recording;
mod session;
mod signing;
mod storage;
mod tasks;
mod threads;
mod ungated;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

pub use commit::{Body, Reversal, Snapshot};
pub use managed::notes::CHECKLIST;
pub use managed::own_files::{Damage, GOVERNANCE, SECRET_FILE};
pub use peers::presence::{About, Mounted, Peer};
pub use process::{Caller, Process, Watch, processes_inside};
pub use recording::ledger_lock::{Locked, signed};
pub use session::{
    Access, Closing, Edit, Handle, Listener, Lock, LockKind, Locks, MOST_WAITERS, Observer,
    Session, Subject, is_git, mount_only_files,
};
pub use signing::ledger_recovery::Continuation;
pub use storage::locate::{MountInfo, SESSION_FILE, Site};
pub use tasks::checkpoints::Recorded;
pub use ungated::git_backup::Kept;

use crate::gate::Law;
use crate::git::Ignored;
use crate::ledger::{Chain, Index, Store, Versions};
use crate::sign::{self, Signer};
use crate::tree::Tree;
use crate::types::{Context, DeviceId, RelPath, Result, SessionId};

/// One process's hold on a workspace. Any number may be open at once.
pub struct Workspace {
    pub site: Site,
    pub tree: Tree,
    pub versions: Arc<Versions>,
    pub health: Arc<threads::health::Health>,
    /// The tree that holds kaizafs's own files: the main worktree of a repository with several.
    primary: Tree,
    /// What this process's entries have as their `session`.
    id: SessionId,
    device: Signer,
    device_id: DeviceId,
    book: Mutex<recording::ledger_lock::Book>,
    chain: RwLock<Chain>,
    /// The ledger's length when this process last looked.
    seen: AtomicU64,
    /// One of its threads holds the ledger's lock, so no other process has added anything.
    locked: AtomicBool,
    law: RwLock<Arc<Law>>,
    index: Mutex<Index>,
    presence: Arc<peers::presence::Presence>,
    staging: commit::Staging,
    reserve: recording::reserve::Reserve,
    own_files: managed::own_files::Checked,
    suspects: ungated::drift::Suspects,
    task_drift: tasks::drift_lock::Known,
    gits_files: ungated::git_backup::Keeping,
    ignored: Ignored,
    schedule: threads::schedule::Schedule,
    /// When the policy's `notify` command last ran.
    notified: Mutex<Option<std::time::Instant>>,
}

impl Workspace {
    pub fn open(site: Site) -> Result<Self> {
        let store = &site.store;
        store.check_format()?;
        let tree = Tree::open(&site.root, &site.via)
            .context(format_args!("cannot open {}", site.root.display()))?;
        let primary = match &site.worktree {
            Some((_, primary)) => Tree::open(primary, &storage::locate::way_in(primary))?,
            None => Tree::open(&site.root, &tree.via())?,
        };
        let device = store.device()?;
        let device_id = device.public().device_id();
        let id = SessionId::new(hex::encode(sign::random::<6>()?));

        // It looks at the tree by its name, which may be a mount that needs the ledger's lock to answer.
        let ignored = Ignored::new(&tree.via());

        let reserve = recording::reserve::Reserve::open(store)?;
        reserve.give_up_if_needed()?;
        let presence = Arc::new(peers::presence::Presence::new(store, &id, site.worktree_name()));
        let book = recording::ledger_lock::Book::open(store)?;
        crate::ledger::lock_file(&book.file, "the ledger")?;
        let workspace = Self {
            versions: Arc::new(Versions::open(store)?),
            health: Arc::default(),
            index: Mutex::new(Index::open(&store.ledger_index_file())?),
            chain: RwLock::new(Chain::open(&store.ledger(&device_id))?),
            book: Mutex::new(book),
            seen: AtomicU64::new(u64::MAX),
            locked: AtomicBool::new(false),
            law: RwLock::new(Arc::new(Law::empty(None)?)),
            staging: commit::Staging::new(&id, commit::Journal::new(presence.clone())),
            presence,
            reserve,
            own_files: managed::own_files::Checked::default(),
            suspects: ungated::drift::Suspects::default(),
            task_drift: tasks::drift_lock::Known::default(),
            gits_files: ungated::git_backup::Keeping::default(),
            ignored,
            schedule: threads::schedule::Schedule::default(),
            notified: Mutex::default(),
            site,
            tree,
            primary,
            id,
            device,
            device_id,
        };
        drop(workspace.lock()?);
        Ok(workspace)
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub fn store(&self) -> &Store {
        &self.site.store
    }

    /// Whether this is the hidden name of a change that the session's mount shows already.
    pub fn is_shown_landing(&self, name: &[u8]) -> bool {
        self.staging.is_shown(name)
    }

    /// Fails unless this session may begin work that adds `size` bytes to the store.
    fn require_room(&self, path: &RelPath, size: u64) -> Result<()> {
        let limit = self.law.read().state.policy.session_store_bytes;
        self.reserve
            .require_within_limit(self.versions.added() + size, limit)
            .map_err(|it| it.at(path))?;
        Ok(self.reserve.require_room_to_begin(size)?)
    }

    /// Fails unless this session may record a refusal. One that is at its limit may still say so.
    fn require_room_to_record(&self) -> Result<()> {
        let limit = self.law.read().state.policy.session_store_bytes;
        self.reserve.require_within_limit(self.versions.added(), limit.saturating_mul(2))?;
        Ok(self.reserve.require_room_to_finish(0)?)
    }

    /// Has the session's worker look soon whether a transaction's program has ended.
    fn watch_transactions(&self) {
        self.schedule
            .add(threads::schedule::Job::EndTransactions, std::time::Duration::from_millis(50));
    }

    pub fn device(&self) -> &sign::PublicKey {
        self.device.public()
    }
}
