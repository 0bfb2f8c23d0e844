//! What the buttons do. Each answers with a notice, which names the page to go on to.

use maud::{Markup, html};

use super::Dashboard;
use super::offers::Offer;
use super::query::parse;
use crate::history::Preview;
use crate::ops::history::undo::{LaterWork, Undo};
use crate::ops::plans::approve::{self, Prepared};
use crate::ops::{Invocation, review};
use crate::types::{Error, InputError, PlanId, Result, count};

pub fn act(dashboard: &Dashboard, action: &[&str]) -> Result<Markup> {
    if action == ["verify"] {
        dashboard.verifier.ask();
        return Ok(html! { p hidden data-next="/ledger" {} });
    }
    let _terminal = dashboard.terminal.lock();
    // Like a command, each action is a session of its own, and sees all that has been saved.
    let invocation = &dashboard.invocation.afresh()?;
    let workspace = invocation.workspace()?;
    let signer = &invocation.signer()?;
    match action {
        ["accept", seq] => {
            let item = review::find(workspace, parse(seq, "entry")?)?;
            Ok(done("/waiting", item.accept(workspace, signer)?.in_words()))
        }
        ["reject", seq] => {
            review::find(workspace, parse(seq, "entry")?)?.reject(workspace, signer)?;
            Ok(done("/waiting", "Rejected."))
        }
        [how, number] => {
            let number = parse(number, "number")?;
            let offer = dashboard.offers.take(number).ok_or_else(|| {
                InputError::new("this page is out of date, and nothing was signed")
                    .hint("Reload it.")
            })?;
            match offer {
                // An undo that fails may have been taken in part, so it is not offered again.
                Offer::Undo(plan, preview) => undo(invocation, plan, preview, how),
                Offer::Plan(prepared) => {
                    let signed = if *how == "approve" {
                        approve(invocation, &prepared)
                    } else {
                        Err(unknown())
                    };
                    if signed.is_err() {
                        dashboard.offers.put_back(number, Offer::Plan(prepared));
                    }
                    signed
                }
            }
        }
        _ => Err(unknown()),
    }
}

fn unknown() -> Error {
    Error::input("there is no such action")
}

fn done(next: &str, text: impl ToString) -> Markup {
    html! { p.note.good data-next=(next) { (text.to_string()) } }
}

fn approve(invocation: &Invocation, prepared: &Prepared) -> Result<Markup> {
    let workspace = invocation.workspace()?;
    // Completed at another time, the same proposal would become a second plan.
    if let Some(id) = approve::approved_as(&workspace.context()?.state, prepared.proposal) {
        return Ok(done(&format!("/plans/{id}"), "It was approved before."));
    }
    let id = prepared.sign(workspace, &invocation.signer()?)?;
    Ok(done(&format!("/plans/{id}"), format!("Approved as plan {}.", id.short())))
}

fn undo(invocation: &Invocation, plan: PlanId, preview: Preview, how: &str) -> Result<Markup> {
    let later_work = match how {
        "undo" => LaterWork::Refuse,
        "undo-keeping" => LaterWork::Keep,
        "undo-overwriting" => LaterWork::Overwrite,
        _ => return Err(unknown()),
    };
    let undo = Undo::new(preview, later_work);
    let cleared = undo.clear("It has later work.", "Choose to keep or to overwrite it.")?;
    let workspace = invocation.workspace()?;
    let next = format!("/plans/{plan}");
    if undo.preview().reversal.steps.is_empty() {
        return Ok(done(&next, "Nothing else is left to undo."));
    }
    let undone = cleared.carry_out(workspace, &invocation.signer()?, &|_, _| {})?;
    Ok(html! {
        div.note.(if undone.complete { "good" } else { "warn" }) data-next=(next) {
            p {
                "Put back " (count(undone.paths, "path")) ". To redo: "
                code { "kaizafs undo --session " (workspace.id()) }
            }
            @for path in &undone.left {
                p { "Left " code { (path) } ": it holds other files, or has just changed." }
            }
        }
    })
}
