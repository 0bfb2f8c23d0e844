//! Starting and ending a session together with its mount, for `mount` and `run`.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::process::{Resource, Rlimit};

use super::served::Views;
use crate::mount::Mount;
use crate::ops::Grant;
use crate::ops::invocation::clear_mountpoint;
use crate::types::{RelPath, Result};
use crate::workspace::{Mounted, Protection, Session, Workspace};

/// A session and its mount.
pub struct Live {
    pub session: Arc<Session>,
    pub mount: Mount,
}

impl Live {
    pub fn start(
        workspace: Arc<Workspace>,
        grant: Grant,
        mountpoint: PathBuf,
        protection: Protection,
        allow_other: bool,
    ) -> Result<Self> {
        // Each file that a program has open takes a descriptor here.
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let Grant { role, plans, own_plan } = grant;
        let mounted =
            Mounted { mountpoint, protection, role, plans, own_plan, started: Timestamp::now() };
        let session = Session::start(workspace, mounted)?;
        match Mount::start(session.clone(), Box::new(Views::new(session.clone())), allow_other) {
            Ok(mount) => Ok(Self { session, mount }),
            Err(error) => {
                let _ = session.finish();
                session.leave();
                Err(error)
            }
        }
    }

    /// For a mount that has ended. Returns the leftovers that the gates refused.
    pub fn finish(&self) -> Result<Vec<RelPath>> {
        self.mount.stop_serving();
        let finished = self.session.finish();
        let cleared = clear_mountpoint(&self.session.mounted);
        self.session.leave();
        cleared.and(finished)
    }
}
