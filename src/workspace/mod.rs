//! The only code that changes the real tree: landing (gate 5), sessions and crash replay.
//!
//! Locks are taken in this order: a session's namespace, open files, the ledger, then any table.

mod body;
mod book;
mod checkpoints;
mod continuation;
mod dir_times;
mod drift;
mod fold;
mod gits_files;
mod halves;
mod journal;
mod land;
mod locate;
mod notes;
mod own_files;
mod presence;
mod process;
mod promises;
mod proposals;
mod query;
mod replay;
mod revert;
mod session;
mod task_drift;
mod team;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};

pub use body::Body;
pub use book::{Locked, signed};
pub use checkpoints::Recorded;
pub use continuation::Continuation;
pub use gits_files::Kept;
pub use land::Snapshot;
pub use locate::{MountInfo, SESSION_FILE, Site};
pub use notes::CHECKLIST;
pub use own_files::{Damage, GOVERNANCE, SECRET_FILE};
pub use presence::{About, Mounted, Peer, Protection};
pub use process::{Caller, Process, Watch, processes_inside};
pub use revert::Reversal;
pub use session::{
    Edit, Exclusive, Handle, Listener, Lock, LockKind, Locks, Observer, Session, Subject,
};

use crate::gate::Law;
use crate::git::Ignored;
use crate::ledger::{Chain, Index, Store, Versions};
use crate::sign::{self, Signer};
use crate::tree::Tree;
use crate::types::{Context, Result};

/// One process's hold on a workspace. Any number may be open at once.
pub struct Workspace {
    pub site: Site,
    pub tree: Tree,
    pub versions: Versions,
    /// The tree that holds kaizafs's own files: the main worktree of a repository with several.
    primary: Tree,
    /// What this process's entries have as their `session`.
    id: String,
    device: Signer,
    device_id: String,
    book: Mutex<book::Book>,
    chain: RwLock<Chain>,
    /// The ledger's length when this process last looked.
    seen: AtomicU64,
    /// One of its threads holds the ledger's lock, so no other process has added anything.
    locked: AtomicBool,
    law: RwLock<Arc<Law>>,
    index: Mutex<Index>,
    presence: presence::Presence,
    journal: journal::Journal,
    dir_times: dir_times::DirTimes,
    own_files: own_files::Checked,
    suspects: drift::Suspects,
    task_drift: task_drift::Known,
    gits_files: gits_files::Keeping,
    ignored: Ignored,
    unsealed: session::Bell,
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
            Some((_, primary)) => Tree::open(primary, &locate::way_in(primary))?,
            None => Tree::open(&site.root, &tree.via())?,
        };
        let device = store.device()?;
        let device_id = device.public().device_id();
        let id = hex::encode(sign::random::<6>()?);

        // It looks at the tree by its name, which may be a mount that needs the ledger's lock to answer.
        let ignored = Ignored::new(&tree.via());

        let book = book::Book::open(store)?;
        book.file.lock()?;
        let workspace = Self {
            versions: Versions::open(store)?,
            index: Mutex::new(Index::open(&store.path("ledger.index"))?),
            chain: RwLock::new(Chain::open(&store.ledger(&device_id))?),
            book: Mutex::new(book),
            seen: AtomicU64::new(u64::MAX),
            locked: AtomicBool::new(false),
            law: RwLock::new(Arc::new(Law::empty(None)?)),
            presence: presence::Presence::new(store, &id, site.worktree_name()),
            journal: journal::Journal::default(),
            dir_times: dir_times::DirTimes::default(),
            own_files: own_files::Checked::default(),
            suspects: drift::Suspects::default(),
            task_drift: task_drift::Known::default(),
            gits_files: gits_files::Keeping::default(),
            ignored,
            unsealed: session::Bell::default(),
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

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn store(&self) -> &Store {
        &self.site.store
    }

    pub fn device(&self) -> &sign::PublicKey {
        self.device.public()
    }
}
