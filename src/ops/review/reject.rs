//! Rejecting a refusal or a proposal, with a reason that its agent hears.

use super::item::Item;
use super::queue::pending;
use crate::inspect;
use crate::ledger::{Act, Rejection};
use crate::ops::plans::approve::{self, Prepared};
use crate::ops::plans::proposal::{self, Proposal};
use crate::plan::Wanted;
use crate::sign::Signer;
use crate::types::{Digest, Error, Result};
use crate::workspace::Workspace;

const LONGEST_REASON: usize = 2000;

/// Signs that a change may not land, or that a host, a secret or a branch is not given.
pub fn reject(
    workspace: &Workspace,
    signer: &Signer,
    item: &Item,
    reason: Option<&str>,
) -> Result<()> {
    let rejection = Rejection {
        about: format!("{} {}", item.action(), item.title()),
        session: Some(item.entry.session.clone()),
        reason: checked(reason)?,
    };
    let others = item.others.iter().map(|other| other.line).collect();
    sign(workspace, signer, item.line, others, rejection)?;
    settle_proposals(workspace, signer, item, reason)
}

/// Signs that a proposal, as it is now, is not approved. Once edited it is a new one. That also
/// answers the refusals which it asked to extend their plan for, unless their content was kept.
pub fn reject_proposal(
    workspace: &Workspace,
    signer: &Signer,
    proposal: &Proposal,
    reason: Option<&str>,
) -> Result<()> {
    let rejection = Rejection {
        about: format!("proposal {}", proposal.file.path),
        session: approve::proposer(workspace, &proposal.file)?,
        reason: checked(reason)?,
    };
    let mut answered = Vec::new();
    if let Ok(Prepared { plan, adds: Some(adds), .. }) = &proposal.prepared {
        let state = &workspace.context()?.state;
        let is_asked_for = |item: &Item| {
            let its_plan = item.entry.plan_hash.and_then(|id| state.current(id));
            its_plan.map(|it| it.id()) == plan.supersedes
                && !item.is_acceptable()
                && item.subject.wanted().is_ok_and(|wanted| adds.contains(&wanted))
        };
        for item in pending(workspace)?.iter().filter(|item| item.each().all(is_asked_for)) {
            answered.extend(item.each().map(|it| it.line));
        }
    }
    sign(workspace, signer, proposal.file.hash.0, answered, rejection)
}

/// Rejects the proposals that only ask to extend an answered item's plan over that item.
pub(super) fn settle_proposals(
    workspace: &Workspace,
    signer: &Signer,
    item: &Item,
    reason: Option<&str>,
) -> Result<()> {
    let state = &workspace.context()?.state;
    let Some(plan) = item.entry.plan_hash.and_then(|plan| state.current(plan)) else {
        return Ok(());
    };
    let mut answered = Wanted::default();
    item.each().flat_map(|item| item.subject.wanted()).for_each(|wanted| answered.add(&wanted));
    for proposal in proposal::waiting(workspace)? {
        let Ok(prepared) = &proposal.prepared else { continue };
        let asks_for_it = prepared.adds.as_ref().is_some_and(|adds| answered.contains(adds));
        if asks_for_it && prepared.plan.supersedes == Some(plan.id()) {
            reject_proposal(workspace, signer, &proposal, reason)?;
        }
    }
    Ok(())
}

fn checked(reason: Option<&str>) -> Result<Option<String>> {
    match reason.map(str::trim).filter(|reason| !reason.is_empty()) {
        Some(reason) if reason.chars().count() > LONGEST_REASON => {
            Err(Error::input(format!("a reason may have {LONGEST_REASON} characters at most")))
        }
        Some(reason) if inspect::find_secret(reason.as_bytes()).is_some() => Err(Error::input(
            "the reason holds a credential, and the ledger would keep it for ever",
        )),
        reason => Ok(reason.map(str::to_owned)),
    }
}

fn sign(
    workspace: &Workspace,
    signer: &Signer,
    entry: Digest,
    others: Vec<Digest>,
    rejection: Rejection,
) -> Result<()> {
    let act = Act::Reject { entry, others, rejection };
    workspace.signing.sign(signer, None, |_, _| Ok(Some(act.clone()))).map(drop)
}
