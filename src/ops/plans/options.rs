//! From the options of `run`, `mount` and `mcp` to the plans that a session writes under.

use jiff::Timestamp;

use super::approve;
use super::lock_files::with_lock_files;
use crate::gate::{self, Writer};
use crate::ops::{Grant, Invocation};
use crate::plan::{self, Kind, Wanted};
use crate::types::reach::Reach;
use crate::types::{Error, InputError, Result, Role};
use crate::workspace::TrustSettings;

/// What the person asked for on the command line.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    pub plans: Vec<String>,
    /// With `purpose`, the scope of a plan to approve on the spot.
    pub scope: Vec<String>,
    /// What that plan lets a run reach. It needs no scope and no purpose.
    pub reach: Reach,
    pub purpose: Option<String>,
    pub role: Role,
    pub observe: bool,
    /// The agents that a run is for, besides those that its command is seen to start.
    #[serde(default)]
    pub agents: Vec<String>,
    #[serde(default)]
    pub trust: TrustSettings,
}

impl Options {
    /// Checks the plans that were named, and approves the one that is asked for on the spot.
    pub fn grant(&self, invocation: &Invocation) -> Result<Grant> {
        let workspace = invocation.workspace()?;
        let now = Timestamp::now();
        let role = self.role;
        invocation.check_scope(&self.scope)?;
        let trust = self.trust.clone();
        trust.check(workspace)?;
        let mut plans = Vec::new();
        for text in &self.plans {
            let id = workspace.plans.named(text)?.id();
            let writer = Writer { role, plans: vec![id], ..Writer::default() };
            plans.push(gate::usable(&workspace.context()?.state, &writer, id, now)?.id());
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
            (purpose, Kind::Ordinary, true) if !self.reach.is_empty() => {
                purpose.unwrap_or("Reach what the command line allows").to_owned()
            }
            (None, Kind::Ordinary, true) => {
                return Ok(Grant { role, plans, own_plan: None, trust });
            }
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
        let only_reads = kind == Kind::Ordinary && self.scope.is_empty();
        let needs_to_write = !only_reads || !self.reach.push.is_empty();
        if needs_to_write && !role.may_write() {
            return Err(InputError::new(format!("the {role} role writes under no plan")).into());
        }
        // Where nothing is in scope, every change is recorded as one that a plan would have to
        // cover.
        let policy = workspace.context()?.state.policy.clone();
        let scope = with_lock_files(&workspace.tree, &policy.domains, &self.scope)?;
        let mut wanted = Wanted { scope, reach: self.reach.clone() };
        if kind == Kind::Observe && wanted.scope.is_empty() {
            wanted.scope.push(plan::NO_PATH.into());
        }
        let text =
            plan::propose_wanted(&purpose, &wanted, kind, now, Some(workspace.id().as_str()));
        let id = approve::prepare(workspace, "the plan", text.as_bytes(), kind)?
            .sign(workspace, &invocation.signer()?)?;
        // A refusal is put down to the first plan, which should be one with a scope.
        plans.insert(if only_reads { plans.len() } else { 0 }, id);
        Ok(Grant { role, plans, own_plan: Some(id), trust })
    }
}
