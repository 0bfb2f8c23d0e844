//! Proposing, widening, reading and revoking plans.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::approve::{self, Prepared};
use super::extension;
use super::lock_files::with_lock_files;
use crate::history::{PlanStatus, UndoneCounts};
use crate::ledger::Act;
use crate::ops::{Asked, Request};
use crate::plan::{self, Kind, Wanted};
use crate::sign::Signer;
use crate::state::{Ending, Standing};
use crate::types::{Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// Asks for all approved plans, oldest first.
#[derive(Serialize, Deserialize)]
pub struct List;

impl Request for List {
    const NAME: &'static str = "plan list";
    type Answer = Vec<PlanStatus>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let mut plans: Vec<_> =
            asked.workspace.context()?.state.plans.values().map(PlanStatus::of).collect();
        plans.sort_by_key(|plan| plan.approved);
        let undone = UndoneCounts::of(asked.workspace)?;
        plans.into_iter().map(|plan| plan.with_undos(asked.workspace, &undone)).collect()
    }
}

/// Asks for one plan.
#[derive(Serialize, Deserialize)]
pub struct Show {
    pub id: String,
}

impl Request for Show {
    const NAME: &'static str = "plan show";
    /// With the plan's bytes.
    type Answer = (PlanStatus, Vec<u8>);

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let standing = asked.workspace.plans.named(&self.id)?;
        let undone = UndoneCounts::of(asked.workspace)?;
        let status = PlanStatus::of(&standing).with_undos(asked.workspace, &undone)?;
        Ok((status, asked.workspace.store().document(&standing.id().0)?))
    }
}

/// Asks whether a proposal could be approved.
#[derive(Serialize, Deserialize)]
pub struct Lint {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Request for Lint {
    const NAME: &'static str = "plan lint";
    /// What approving it would fill in or point out.
    type Answer = Vec<String>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let context = asked.workspace.context()?;
        if context.state.trust.is_none()
            || context.state.approved_as(Digest::of(&self.bytes)).is_some()
        {
            return Ok(approve::lint(&self.name, &self.bytes, &context.state.policy.domains)?.notes);
        }
        Ok(approve::prepare(asked.workspace, &self.name, &self.bytes, Kind::Ordinary)?.notes)
    }
}

/// Writes a proposal from a purpose and what it needs.
#[derive(Serialize, Deserialize)]
pub struct Propose {
    pub purpose: String,
    #[serde(flatten)]
    pub wanted: Wanted,
}

impl Request for Propose {
    const NAME: &'static str = "plan new";
    type Answer = RelPath;

    fn answer(mut self, asked: &Asked) -> Result<RelPath> {
        let domains = &asked.workspace.context()?.state.policy.domains;
        self.wanted.scope = with_lock_files(&asked.workspace.tree, domains, &self.wanted.scope)?;
        let text = plan::propose_wanted(
            &self.purpose,
            &self.wanted,
            Kind::Ordinary,
            Timestamp::now(),
            None,
        );
        write_proposal(asked, text.as_bytes())
    }
}

fn write_proposal(asked: &Asked, text: &[u8]) -> Result<RelPath> {
    let plan = approve::prepare(asked.workspace, "the new plan", text, Kind::Ordinary)?.plan;
    let path = asked.workspace.plans.propose(
        &asked.writer(),
        asked.caller,
        &plan::slug(&plan.purpose),
        text,
    )?;
    asked.workspace.signing.seal()?;
    Ok(path)
}

/// Writes a proposal that adds to a plan, for someone who cannot sign what [`widen`] makes.
#[derive(Serialize, Deserialize)]
pub struct ProposeWider {
    pub id: String,
    pub more: Wanted,
}

impl Request for ProposeWider {
    const NAME: &'static str = "plan extend";
    type Answer = RelPath;

    fn answer(self, asked: &Asked) -> Result<RelPath> {
        let id = asked.workspace.plans.named(&self.id)?.id();
        // The session must be able to use the plan already, or approving this would hand it
        // another's.
        crate::gate::usable(
            &asked.workspace.context()?.state,
            &asked.writer(),
            id,
            Timestamp::now(),
        )?;
        write_proposal(asked, &wider_text(asked.workspace, &self.id, &self.more)?)
    }
}

/// The plan that stands for the one named, after any extensions.
pub(crate) fn current(workspace: &Workspace, id: &str) -> Result<Standing> {
    let named = workspace.plans.named(id)?;
    Ok(workspace.context()?.state.current(named.id()).cloned().unwrap_or(named))
}

fn wider_text(workspace: &Workspace, id: &str, more: &Wanted) -> Result<Vec<u8>> {
    let standing = current(workspace, id)?;
    standing.require_active(Timestamp::now())?;
    extension::text(workspace, &standing, more, Timestamp::now())
}

/// Prepares a plan that supersedes the one named, and allows `more` too.
pub fn widen(workspace: &Workspace, id: &str, more: &Wanted) -> Result<Prepared> {
    approve::prepare(workspace, "the wider plan", &wider_text(workspace, id, more)?, Kind::Ordinary)
}

/// Revokes the plan that stands for the one named. Doing it again changes nothing.
pub fn revoke(workspace: &Workspace, signer: &Signer, id: &str) -> Result<PlanId> {
    let mut plan = workspace.plans.named(id)?.id();
    workspace.signing.sign(signer, None, |context, head| {
        let Some(standing) = context.state.current(plan) else { return Ok(None) };
        plan = standing.id();
        let heads = workspace.mirrors.heads(head)?;
        Ok((standing.ending != Some(Ending::Revoked)).then_some(Act::Revoke { plan, heads }))
    })?;
    Ok(plan)
}

/// The plan named, with those that it replaced or that replaced it. Empty if none is named, which
/// as a filter means any plan.
pub fn lineage(workspace: &Workspace, id: Option<&str>) -> Result<Vec<PlanId>> {
    let Some(id) = id else { return Ok(Vec::new()) };
    let id = workspace.plans.named(id)?.id();
    Ok(workspace.context()?.state.lineage(id))
}
