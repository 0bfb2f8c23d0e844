//! Accepting a change: signing for it, and landing what was shown.

use std::sync::Arc;

use serde::Serialize;

use super::change::{Change, Effect, Part};
use super::item::Item;
use super::reject::settle_proposals;
use crate::gate::{self, Warrant};
use crate::ledger::{Act, Entry};
use crate::sign::Signer;
use crate::types::{AnyDigest, Code, Digest, Refusal, Result};
use crate::workspace::{Caller, Workspace};

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepted {
    Landed,
    PassesNextTime,
}

impl Accepted {
    pub fn in_words(&self) -> &'static str {
        match self {
            Self::Landed => "Accepted, and landed.",
            Self::PassesNextTime => "Accepted. It passes when its writer tries again.",
        }
    }
}

/// Signs for a change, and lands it if it is stored. `shown` is the basis on which the person saw
/// it, if they did; it is refused if that no longer holds.
pub fn accept(
    workspace: &Arc<Workspace>,
    signer: &Signer,
    item: &Item,
    shown: Option<Digest>,
) -> Result<Accepted> {
    let workspace = &if item.site.root == workspace.site.root {
        workspace.clone()
    } else {
        Arc::new(Workspace::open((*item.site).clone())?)
    };
    let change = Change::of(workspace, item)?;
    let refuse = |code, reason: &str, hint: &str| {
        let path = item.subject.path().cloned();
        Err(Refusal { path, ..Refusal::new(code, reason, hint) }.into())
    };
    let look_again = "Nothing was signed. Look at it again with `kaizafs review`.";
    match &change.effect {
        Effect::Blocked(why) if !item.is_acceptable() => {
            return refuse(item.refusal.code, why, &item.refusal.hint);
        }
        Effect::Blocked(why) => {
            return refuse(Code::WriteConflict, why, "Reject it, and have the change made again.");
        }
        _ if change.is_revoked() && shown != Some(change.basis()) => {
            return refuse(Code::PlanNotActive, "Its plan has been revoked.", look_again);
        }
        _ if shown.is_some_and(|shown| shown != change.basis()) => {
            let reason = "The file has changed since this was shown.";
            return refuse(Code::WriteConflict, reason, look_again);
        }
        Effect::Lands | Effect::PassesNextTime => {}
    }

    let lands = change.effect == Effect::Lands;
    for part in change.parts.iter().filter(|part| part.item.is_acceptable()) {
        let statement = sign_for(workspace, signer, part)?;
        if lands && (part.found.is_some() || part.step.after.is_some()) {
            land(workspace, statement, part)?;
        }
    }
    workspace.signing.seal()?;
    if !lands {
        return Ok(Accepted::PassesNextTime);
    }
    let reason = "The change that it asked for was accepted and has landed. The plan is unchanged.";
    settle_proposals(workspace, signer, item, Some(reason))?;
    Ok(Accepted::Landed)
}

/// Signs that one path's objections are set aside, and returns the statement's id.
fn sign_for(workspace: &Workspace, signer: &Signer, part: &Part) -> Result<Digest> {
    let entry = &part.item.entry;
    let conceal = |mark| {
        if entry.keyed { workspace.versions.keyed(&mark).into() } else { AnyDigest::from(mark) }
    };
    let mut marks = vec![AnyDigest::from(gate::review_mark(entry))];
    marks.extend(part.findings(workspace)?.iter().map(gate::mark).map(conceal));
    let act = Act::Accept { entry: part.item.line, path: part.step.path.clone(), marks };
    Ok(workspace.signing.sign(signer, None, |_, _| Ok(Some(act.clone())))?.unwrap_or_default())
}

fn land(workspace: &Workspace, statement: Digest, part: &Part) -> Result<()> {
    let refused = &part.item.entry;
    let actor = Some(Caller::this_process().actor());
    let entry = Entry { actor, keyed: refused.keyed, ..Entry::new(refused.tool) };
    let warrant = Warrant::of_accept(&*workspace.context()?, statement, refused.plan_hash)?;
    let permit = warrant.permit(&part.step.path)?;
    workspace.committer.put(&permit, entry, part.found.as_ref(), part.step.after)
}
