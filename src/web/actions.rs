//! What the buttons do. Each answers with a notice, which names the page to go on to.

use maud::{Markup, html};

use super::Dashboard;
use super::offers::{Offer, UndoOffer};
use super::pages::worktrees;
use super::query::{Query, parse};
use super::text::text;
use crate::ops::history::undo::LaterWork;
use crate::ops::plans::approve::Prepared;
use crate::ops::plans::proposal::Proposal;
use crate::ops::{Invocation, review};
use crate::sign::Signer;
use crate::types::{Error, InputError, Result, count};

pub fn act(dashboard: &Dashboard, action: &[&str], query: &Query) -> Result<Markup> {
    if action == ["verify"] {
        dashboard.verifier.ask();
        return Ok(html! { p hidden data-next="/ledger" {} });
    }
    let _terminal = dashboard.terminal.lock();
    // Like a command, each action is a session of its own, and sees all that has been saved.
    let invocation = &dashboard.invocation.afresh()?;
    let workspace = invocation.workspace()?;
    let signer = &invocation.signer()?;
    let reason = query.get::<String>("reason")?;
    let reason = reason.as_deref();
    match action {
        ["accept", seq, basis] => {
            let item = review::find(workspace, parse(seq, "entry")?)?;
            let shown = Some(parse(basis, "hash")?);
            Ok(done("/waiting", review::accept(workspace, signer, &item, shown)?.in_words()))
        }
        ["reject", seq] => {
            let item = review::find(workspace, parse(seq, "entry")?)?;
            review::reject(workspace, signer, &item, reason)?;
            Ok(done("/waiting", "Rejected."))
        }
        ["worktree", "merge", name, stamp] => worktrees::merge(invocation, name, stamp),
        ["worktree", "discard", name, stamp] => worktrees::discard(invocation, name, stamp),
        [how, number] => {
            let number = parse(number, "number")?;
            let offer = dashboard.offers.take(number).ok_or_else(|| {
                InputError::new("this page is out of date, and nothing was signed")
                    .hint("Reload it.")
            })?;
            let signed = match (*how, &offer) {
                ("approve", Offer::Plan(prepared)) => approve(invocation, prepared),
                ("approve", Offer::Proposal(proposal)) => approve_proposal(invocation, proposal),
                ("decline", Offer::Proposal(proposal)) => {
                    review::reject_proposal(workspace, signer, proposal, reason)
                        .map(|()| done("/waiting", "Rejected."))
                }
                _ => match offer {
                    // An undo that fails is worked out anew, so it is not offered again.
                    Offer::Undo(offer) => return undo(*offer, signer, how),
                    _ => Err(unknown()),
                },
            };
            if signed.is_err() {
                dashboard.offers.put_back(number, offer);
            }
            signed
        }
        _ => Err(unknown()),
    }
}

fn unknown() -> Error {
    Error::input("there is no such action")
}

fn done(next: &str, words: impl ToString) -> Markup {
    html! { p.note.good data-next=(next) { (words.to_string()) } }
}

/// Signs the bytes that were shown, unless the proposal's author has withdrawn it since.
fn approve_proposal(invocation: &Invocation, proposal: &Proposal) -> Result<Markup> {
    if proposal.read_again(invocation.workspace()?)?.is_none() {
        return Err(Error::input("this proposal has been withdrawn, so nothing was signed"));
    }
    approve(invocation, proposal.prepared.as_ref().map_err(|_| unknown())?)
}

fn approve(invocation: &Invocation, prepared: &Prepared) -> Result<Markup> {
    let workspace = invocation.workspace()?;
    // Completed at another time, the same proposal would become a second plan.
    let state = &workspace.context()?.state;
    if let Some(standing) = state.approved_as(prepared.proposal).and_then(|id| state.current(id)) {
        standing.require_active(jiff::Timestamp::now())?;
        return Ok(done(&format!("/plans/{}", standing.id()), "It was approved before."));
    }
    let id = prepared.sign(workspace, &invocation.signer()?)?;
    Ok(done(&format!("/plans/{id}"), format!("Approved as plan {}.", id.short())))
}

fn undo(offer: UndoOffer, signer: &Signer, how: &str) -> Result<Markup> {
    let later_work = match how {
        "undo" => LaterWork::Refuse,
        "undo-keeping" => LaterWork::Keep,
        "undo-overwriting" => LaterWork::Overwrite,
        _ => return Err(unknown()),
    };
    let UndoOffer { invocation, undo, next } = offer;
    let undo = undo.with(later_work);
    let cleared = undo.clear("It has later work.", "Choose to keep or to overwrite it.")?;
    if undo.is_empty() {
        return Ok(done(&next, "Nothing else is left to undo."));
    }
    let undone = cleared.carry_out(&invocation, signer, &|_, _| {})?;
    Ok(html! {
        div.note.(if undone.is_complete() { "good" } else { "warn" }) data-next=(next) {
            p {
                "Put back " (count(undone.paths, "path")) ". To redo: "
                code { "kaizafs undo --session " (invocation.workspace()?.id()) }
            }
            @for path in &undone.left { p { "Left " code { (path) } ": it holds other files." } }
            @for what in &undone.left_in_git { p { "Left " (text(what)) } }
        }
    })
}
