//! Policy, key and lock statements form one line. Where this device and the remote have each added
//! to it, the remote's stands, and this device's approver signs again.

use std::collections::HashSet;
use std::sync::Arc;

use super::incoming::Incoming;
use super::layout::Published;
use crate::ledger::{Act, Entry, Filter, Signed};
use crate::ops::Invocation;
use crate::state::{Signatures, State, Term};
use crate::types::{Digest, Error, Result};
use crate::workspace::signed;

fn line<'a>(state: &'a State, end: &'a Arc<Term>) -> impl Iterator<Item = &'a Arc<Term>> {
    std::iter::successors(Some(end), |term| state.graph.term(&term.after?))
}

/// The ends of the line that this device has not published and of the remote's, if they differ.
pub fn find(state: &State, published: &Published) -> Result<Option<[Arc<Term>; 2]>> {
    let ends = state.graph.ends().cloned();
    let (theirs, ours): (Vec<_>, Vec<_>) =
        ends.partition(|end| published.statements.contains_key(&end.id));
    match (&ours[..], &theirs[..]) {
        ([_], []) | ([], [] | [_]) => Ok(None),
        ([ours], [theirs]) => {
            // What this device added to may itself be published, and be one arm of a fork.
            let known: HashSet<_> = line(state, theirs).map(|term| term.id).collect();
            let base = line(state, ours).find(|term| published.statements.contains_key(&term.id));
            match base.is_none_or(|base| known.contains(&base.id)) {
                true => Ok(Some([ours.clone(), theirs.clone()])),
                false => Err(forked()),
            }
        }
        _ => Err(forked()),
    }
}

fn cannot_settle() -> Error {
    let reason = "This device and the remote have both changed the policy, keys or locks, and only a full approver on both sides can settle that.";
    super::refusal(
        reason,
        "Run `kaizafs sync --key` with such a key, or have one sync with every remote that this device uses.",
    )
}

fn forked() -> Error {
    Error::input("its line of policy, key and lock statements has a fork")
}

/// Adds the statements that settle the race. Returns what the approver should know.
pub fn settle(
    invocation: &Invocation,
    incoming: &mut Incoming,
    [lost, won]: [Arc<Term>; 2],
) -> Result<Vec<String>> {
    let workspace = invocation.workspace()?;
    let signer = invocation.approver_of(&incoming.state).map_err(|_| cannot_settle())?;
    let known: HashSet<_> = line(&incoming.state, &won).map(|term| term.id).collect();
    let base = line(&incoming.state, &lost).find(|term| known.contains(&term.id)).cloned();
    let undone: HashSet<_> =
        line(&incoming.state, &lost).map(|it| it.id).filter(|id| !known.contains(id)).collect();
    let statements = workspace.entries(&Filter { state: true, ..Filter::default() })?;
    let statements =
        statements.iter().filter_map(Signed::of).filter(|it| undone.contains(&it.id()));

    let mut sign = |act: Act| -> Result<Result<(), String>> {
        let (_, entry) = signed(&signer, &incoming.state, act)?;
        let (entry, mut next) =
            (Entry { device: incoming.state.device.clone(), ..entry }, incoming.state.clone());
        let documents = |digest: &Digest| workspace.store().document(digest);
        Ok(next.apply(&entry, Signatures::Checked, &documents).map(|()| {
            incoming.state = next;
            incoming.statements.push(entry);
        }))
    };
    sign(Act::Rejoin { after: won.id, lost: lost.id })?.map_err(|_| cannot_settle())?;

    let (mut notes, is_replaced) =
        (Vec::new(), base.is_some_and(|base| base.policy_source != won.policy_source));
    for act in statements.flat_map(|it| it.read()).map(|statement| statement.act) {
        let tool = act.tool();
        notes.push(match act {
            Act::SetPolicy { policy } if is_replaced => format!(
                "Another policy reached the remote before yours, and is in force. Yours is kept as {}",
                workspace.store().path(format!("documents/{policy}")).display()
            ),
            Act::Rejoin { .. } => continue,
            Act::HandOff { .. } | Act::Resume { .. } | Act::BreakLock { .. } => {
                format!("A {tool} that this remote never had is void.")
            }
            act => match sign(act)? {
                Ok(()) => format!("Your {tool} was signed again, after what the remote had."),
                Err(cause) => format!("Your {tool} is void, since now {cause}."),
            },
        });
    }
    Ok(notes)
}
