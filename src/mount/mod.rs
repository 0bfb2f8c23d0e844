//! The FUSE adapter. It translates between the kernel and a [`Session`], and decides nothing.

mod files;
mod kernel;
mod namespace;
mod nodes;
mod requests;
mod served;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use fuser::{Config, MountOption, Notifier, SessionACL};
use parking_lot::{Mutex, RwLock};

pub use kernel::device::{clear_stale, detach, is_kaizafs, problems, require_usable, unmount};
pub use served::{Served, View};

use crate::types::{Context, Error, Result};
use crate::workspace::Session;

/// Enough that slow requests, such as an `fsync` or a wait for a git step, do not hold up the rest.
const THREADS: usize = crate::workspace::MOST_WAITERS + 4;

/// What the request handlers share.
struct Core {
    session: Arc<Session>,
    served: Box<dyn Served>,
    nodes: Mutex<nodes::table::Nodes>,
    files: RwLock<HashMap<u64, Arc<files::open::File>>>,
    opens: files::open::Opens,
    listings: Mutex<namespace::listing::Listings>,
    watcher: nodes::watcher::Watcher,
    waiters: files::locks::Waiters,
    lander: files::release_queue::Lander,
    warmer: Arc<kernel::warmer::Warmer>,
    shifts: Arc<kernel::listener_pool::Shifts>,
    notifier: OnceLock<Notifier>,
    /// The kernel can map a file that it does not cache.
    maps_direct: AtomicBool,
    /// The kernel can read a real file itself.
    passes_through: AtomicBool,
    /// Read by each request. False once the session is ending.
    serving: RwLock<bool>,
}

pub struct Mount {
    core: Arc<Core>,
    mountpoint: PathBuf,
    server: Mutex<Option<JoinHandle<std::io::Result<()>>>>,
}

impl Mount {
    /// Returns once the mount is usable.
    pub fn start(
        session: Arc<Session>,
        served: Box<dyn Served>,
        allow_other: bool,
    ) -> Result<Self> {
        let mountpoint = session.mounted.mountpoint.clone();
        let root = session.workspace.tree.stat(&crate::types::RelPath::ROOT)?;
        let core = Arc::new(Core {
            nodes: Mutex::new(nodes::table::Nodes::new(&root)),
            files: RwLock::default(),
            opens: files::open::Opens::default(),
            listings: Mutex::default(),
            watcher: nodes::watcher::Watcher::new()?,
            waiters: files::locks::Waiters::default(),
            lander: files::release_queue::Lander::default(),
            warmer: Arc::default(),
            shifts: Arc::default(),
            notifier: OnceLock::new(),
            maps_direct: AtomicBool::new(false),
            passes_through: AtomicBool::new(false),
            serving: RwLock::new(true),
            session,
            served,
        });
        core.watch(nodes::table::ROOT, &crate::types::RelPath::ROOT);
        core.session.observe(Box::new(Arc::downgrade(&core)));

        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(kernel::device::NAME.into()),
            MountOption::Subtype(kernel::device::NAME.into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
        ];
        config.acl = if allow_other { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(THREADS);
        let connection =
            fuser::Session::new(requests::adapter::Adapter(core.clone()), &mountpoint, &config)
                .map_err(|cause| {
                    require_usable().err().unwrap_or_else(|| {
                        Error::Failed(format!("cannot mount at {}: {cause}", mountpoint.display()))
                    })
                })?;
        core.notifier.get_or_init(|| connection.notifier());
        let device = connection.as_fd().try_clone_to_owned()?;
        core.shifts.device.get_or_init(|| device);
        let landing = core.clone();
        core.session.workspace.health.spawn("lander", move || landing.keep_landing())?;
        let watching = core.clone();
        core.session.workspace.health.spawn("watcher", move || watching.follow_changes())?;
        let server =
            thread::Builder::new().name("server".into()).spawn(move || connection.run())?;
        Ok(Self { core, mountpoint, server: Mutex::new(Some(server)) })
    }

    /// Returns once the mount is gone, and its last file closed.
    pub fn wait(&self) -> Result<()> {
        let mut server = self.server.lock();
        let Some(thread) = server.take() else { return Ok(()) };
        let ended =
            thread.join().map_err(|_| Error::Failed("the mount's threads failed".into()))?;
        // The kernel drops the releases that it had not yet sent.
        self.core
            .guarded(|| {
                self.core.release_all();
                Ok(())
            })
            .unwrap_or_default();
        ended.context("the connection to the kernel failed")
    }

    /// Starts to fill the kernel's caches, for a mount that will be in use for long.
    pub fn warm(&self, after: std::time::Duration) {
        // It works as well without, if more slowly at first.
        let _ = self.core.start_warming(after);
    }

    /// Unmounts. If programs still use the mount, it is detached and answers them no more.
    pub fn stop(&self) -> Result<()> {
        self.core.warmer.stop();
        let in_use = is_kaizafs(&self.mountpoint) && unmount(&self.mountpoint).is_err();
        self.stop_serving();
        if in_use {
            while self.core.land_next() {}
            return detach(&self.mountpoint);
        }
        // Its files are all closed, though the connection lives on if another namespace has a copy.
        self.core.release_all();
        Ok(())
    }

    /// Calls `work` while the session is doing nothing, and has nothing left to do.
    pub fn at_rest(&self, work: &dyn Fn()) {
        // A thread that waits for the mount would keep this process from stopping.
        self.core.warmer.stop();
        self.core.session.worker.settle();
        let _no_requests = self.core.serving.write();
        self.core.session.worker.at_rest(work);
    }

    /// Waits for the requests that are under way, and fails all later ones.
    pub fn stop_serving(&self) {
        *self.core.serving.write() = false;
    }
}
