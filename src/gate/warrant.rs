//! Permits that rest on an earlier decision: an approver's statement, or a journalled verdict. Each
//! is checked against the state, since anyone can name a statement or store a receipt.

use std::collections::BTreeSet;

use rustix::fs::FileType;

use super::permit::{Permit, Receipt};
use super::{GateContext, is_proposal};
use crate::ledger::{Act, Step, Store};
use crate::plan::Kind;
use crate::policy::{GitFile, Zone, task_of_note};
use crate::types::{Code, Digest, PlanId, Refusal, RelPath, Result};

/// What a signed statement allows to be changed.
pub struct Warrant {
    statement: Digest,
    plan: Option<PlanId>,
    /// `None` is any path.
    paths: Option<BTreeSet<RelPath>>,
}

fn not_signed_for() -> Refusal {
    let reason = "No signed statement in the ledger allows this change.";
    Refusal::new(Code::PlanNotApproved, reason, "See `kaizafs verify`.")
}

impl Warrant {
    /// The warrant to land the refused change, made under `plan`, that this statement accepts.
    pub fn of_accept(
        context: &GateContext,
        statement: Digest,
        plan: Option<PlanId>,
    ) -> Result<Self> {
        let Some(Act::Accept { path, .. }) = context.state.answer_with_id(statement) else {
            return Err(not_signed_for().into());
        };
        Ok(Self { statement, plan, paths: Some([path.clone()].into()) })
    }

    /// The warrant to take the steps of the undo or the merge that this statement signs for.
    pub fn of_undo(context: &GateContext, statement: Digest, store: &Store) -> Result<Self> {
        let Some(Act::Undo { steps } | Act::Merge { steps }) =
            context.state.answer_with_id(statement)
        else {
            return Err(not_signed_for().into());
        };
        let paths = store.json::<Vec<Step>>(steps)?.into_iter().map(|step| step.path).collect();
        Ok(Self { statement, plan: None, paths: Some(paths) })
    }

    /// The warrant to take in a task's handed-off work, if this device has the task's lock.
    pub fn of_task_lock(context: &GateContext, plan: PlanId) -> Result<Self> {
        let state = &context.state;
        let lock = state.plans.get(&plan).and_then(|it| state.term.locks.get(&it.task()));
        let lock = lock.filter(|lock| lock.holder.as_ref() == Some(&state.device));
        Ok(Self {
            statement: lock.ok_or_else(not_signed_for)?.statement,
            plan: Some(plan),
            paths: None,
        })
    }

    pub fn permit(&self, path: &RelPath) -> Result<Permit, Refusal> {
        if self.paths.as_ref().is_some_and(|paths| !paths.contains(path)) {
            return Err(not_signed_for().at(path));
        }
        let path = path.clone();
        let authority = vec![self.statement];
        Ok(Permit(Receipt { path, plan: self.plan, authority, ..Receipt::default() }))
    }
}

/// Turns a journalled receipt back into a permit, if the gates can have given it. Its plan may have
/// ended since: a verdict that `close` has returned stands.
pub fn redeem(context: &GateContext, receipt: Receipt) -> Result<Permit, Refusal> {
    let state = &context.state;
    let within = receipt.root.as_ref().and_then(|root| receipt.path.relative_to(root));
    let path = within.as_ref().unwrap_or(&receipt.path);
    let zone = super::zone(&state.policy, path, FileType::RegularFile);
    let is_reached = match receipt.plan {
        _ if receipt.output => zone == Zone::Governed,
        Some(plan) => state.plans.get(&plan).is_some_and(|standing| {
            let scope = &standing.approval.scope;
            standing.plan().kind != Kind::Ordinary
                || scope.covers(path)
                || task_of_note(path) == Some(standing.task())
        }),
        None if receipt.free => zone == Zone::Free,
        None => {
            is_proposal(path)
                || GitFile::at(path, false).is_some()
                || receipt.checkout && (within.is_some() || state.policy.is_regenerated(path))
        }
    };
    let is_known = receipt.authority.iter().all(|statement| state.graph.contains(statement));
    if is_reached && is_known && zone != Zone::Sealed {
        return Ok(Permit(receipt).promised());
    }
    let reason = "The journal has this save under a verdict that the ledger does not bear out.";
    let hint = "The file is unchanged. `kaizafs review` shows what was kept.";
    Err(Refusal::new(Code::WriteConflict, reason, hint).at(&receipt.path))
}
