//! What `mount` and `run` have in common: choosing the plans, and starting and ending a session.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rustix::process::{Resource, Rlimit};

use super::served::Views;
use crate::gate::{self, Writer};
use crate::mount::{self, Mount};
use crate::ops::Invocation;
use crate::ops::plans::approve;
use crate::plan::{self, Kind};
use crate::types::{Error, InputError, PlanId, RelPath, Result, Role};
use crate::workspace::{Mounted, Protection, Session, Workspace};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    pub plans: Vec<String>,
    /// With `purpose`, the scope of a plan to approve on the spot.
    pub scope: Vec<String>,
    pub purpose: Option<String>,
    pub role: Role,
    pub observe: bool,
}

/// What a session may do.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Grant {
    pub role: Role,
    pub plans: Vec<PlanId>,
    pub own_plan: Option<PlanId>,
}

impl Options {
    /// Checks the plans that were named, and approves the one that is asked for on the spot.
    pub fn grant(&self, invocation: &Invocation) -> Result<Grant> {
        let (workspace, now, role) = (invocation.workspace()?, Timestamp::now(), self.role);
        invocation.check_scope(&self.scope)?;
        let mut plans = Vec::new();
        for text in &self.plans {
            let id = workspace.plan(text)?.id();
            let writer = Writer { role, plans: vec![id], ..Writer::default() };
            plans.push(gate::usable(&workspace.law()?.state, &writer, id, now)?.id());
        }

        let kind = match role {
            Role::Operator if self.observe => {
                return Err(Error::input("--observe is not for the operator role"));
            }
            Role::Operator => Kind::Operator,
            _ if self.observe => Kind::Observe,
            _ => Kind::Ordinary,
        };
        let purpose = match (self.purpose.as_deref(), kind, self.scope.is_empty()) {
            (None, Kind::Ordinary, true) => return Ok(Grant { role, plans, own_plan: None }),
            (Some(_), Kind::Ordinary, true) => return Err(Error::input("--purpose needs --scope")),
            (None, Kind::Ordinary, false) => return Err(Error::input("--scope needs --purpose")),
            (None, Kind::Operator, _) => {
                return Err(Error::input("--role operator needs --purpose"));
            }
            (Some(_), Kind::Operator, false) => {
                return Err(Error::input(
                    "--role operator covers every path, so it takes no --scope",
                ));
            }
            (purpose, Kind::Observe, _) => format!(
                "OBSERVE ONLY, refusals are warnings: {}",
                purpose.unwrap_or("see what a command changes")
            ),
            (Some(purpose), ..) => purpose.to_owned(),
        };
        if !role.may_write() {
            return Err(InputError::new(format!("the {role} role writes under no plan")).into());
        }
        // Where nothing is in scope, every change is recorded as one that a plan would have to cover.
        let nothing = ["BOOTSTRAP_ONLY".to_owned()];
        let scope =
            if kind == Kind::Observe && self.scope.is_empty() { &nothing[..] } else { &self.scope };
        let text = plan::propose_for_session(&purpose, scope, kind, now, workspace.id());
        let id = approve::prepare(workspace, "the plan", text.as_bytes(), kind)?
            .sign(workspace, &invocation.signer()?)?;
        plans.insert(0, id);
        Ok(Grant { role, plans, own_plan: Some(id) })
    }
}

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

/// Takes away what a session that is over has left at its mountpoint.
pub(crate) fn clear_mountpoint(mounted: &Mounted) -> Result<()> {
    mount::clear_stale(&mounted.mountpoint)?;
    if mounted.protection == Protection::Sandbox {
        // It was made for the run. It may be gone already.
        let _ = std::fs::remove_dir(&mounted.mountpoint);
    }
    Ok(())
}
