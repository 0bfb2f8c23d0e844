//! Settles a race on the policy, the keys or the task locks.
//!
//! The statements that change those form one line, each naming the one before it. Where this device
//! and the remote have both added to the line, the remote's version stands, and this device's
//! approver signs again.

use std::collections::HashSet;
use std::sync::Arc;

use super::fault::{Fault, refusal};
use super::incoming::Incoming;
use super::layout::Published;
use crate::ledger::{Act, Entry, Filter, Signed};
use crate::ops::Invocation;
use crate::state::{Signatures, State, Term};
use crate::types::{Digest, Error, Result};
use crate::workspace::signed;

/// The terms that lead up to `end`, newest first.
fn line<'a>(state: &'a State, end: &'a Arc<Term>) -> impl Iterator<Item = &'a Arc<Term>> {
    std::iter::successors(Some(end), |term| state.graph.term(&term.after?))
}

/// The two ends of a line that has forked.
pub struct Race {
    /// This device's, which it has not published.
    lost: Arc<Term>,
    /// The remote's.
    won: Arc<Term>,
}

/// Finds out whether this device has lost a race. Any other fork is the remote's fault.
pub fn find(state: &State, published: &Published) -> Result<Option<Race>, Fault> {
    let ends = state.graph.ends().cloned();
    let (theirs, ours): (Vec<_>, Vec<_>) =
        ends.partition(|end| published.statements.contains_key(&end.id));
    match (&ours[..], &theirs[..]) {
        ([_], []) | ([], [] | [_]) => Ok(None),
        ([ours], [theirs]) => {
            // What this device added to may itself be published, and be one arm of a fork.
            let known: HashSet<_> = line(state, theirs).map(|term| term.id).collect();
            let base = line(state, ours).find(|term| published.statements.contains_key(&term.id));
            if base.is_none_or(|base| known.contains(&base.id)) {
                Ok(Some(Race { lost: ours.clone(), won: theirs.clone() }))
            } else {
                Err(forked())
            }
        }
        _ => Err(forked()),
    }
}

fn cannot_settle() -> Error {
    refusal(
        "This device and the remote have both changed the policy, keys or locks, and only a full \
         approver on both sides can settle that.",
        "Run `kaizafs sync --key` with such a key, or have one sync with every remote that this \
         device uses.",
    )
}

fn forked() -> Fault {
    Fault::bad_remote("its line of policy, key and lock statements has a fork")
}

/// Adds the statements that settle the race to `incoming`. Returns what the approver should know.
pub fn settle(invocation: &Invocation, incoming: &mut Incoming, race: Race) -> Result<Vec<String>> {
    sign_again(invocation, incoming, race).map_err(|error| match error {
        // The key could not be read, or its passphrase was not given.
        Error::Input(fault) => refusal(
            format!("This device lost a race, and must sign again: {}.", fault.cause),
            "Run `kaizafs sync` again, with --key if need be.",
        ),
        other => other,
    })
}

/// Signs a `rejoin`, and then each lost statement that still makes sense after the remote's.
fn sign_again(
    invocation: &Invocation,
    incoming: &mut Incoming,
    Race { lost, won }: Race,
) -> Result<Vec<String>> {
    let workspace = invocation.workspace()?;
    let signer = invocation.approver_of(&incoming.state).map_err(|_| cannot_settle())?;
    let known: HashSet<_> = line(&incoming.state, &won).map(|term| term.id).collect();
    let base = line(&incoming.state, &lost).find(|term| known.contains(&term.id)).cloned();
    let undone: HashSet<_> =
        line(&incoming.state, &lost).map(|it| it.id).filter(|id| !known.contains(id)).collect();
    let statements = workspace.query.entries(&Filter { state: true, ..Filter::default() })?;
    let statements =
        statements.iter().filter_map(Signed::of).filter(|it| undone.contains(&it.id()));

    // The inner error says why the statement no longer has authority.
    let mut sign = |act: Act| -> Result<Result<(), String>> {
        let (_, entry) = signed(&signer, &incoming.state, act)?;
        let entry = Entry { device: incoming.state.device.clone(), ..entry };
        let mut next = incoming.state.clone();
        let documents = |digest: &Digest| workspace.store().document(digest);
        Ok(next.apply(&entry, Signatures::Checked, &documents).map(|()| {
            incoming.state = next;
            incoming.statements.push(entry);
        }))
    };
    sign(Act::Rejoin { after: won.id, lost: lost.id })?.map_err(|_| cannot_settle())?;

    let mut notes = Vec::new();
    let is_replaced = base.is_some_and(|base| base.policy_source != won.policy_source);
    for act in statements.flat_map(|it| it.read()).map(|statement| statement.act) {
        let tool = act.tool();
        notes.push(match act {
            Act::SetPolicy { policy } if is_replaced => format!(
                "Another policy reached the remote before yours, and is in force. Yours is kept \
                 as {}",
                workspace.store().document_file(&policy).display()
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
