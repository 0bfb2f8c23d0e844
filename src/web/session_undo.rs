//! The undo of a session, which may reach into several worktrees: what a page has shown of it, and
//! what its buttons do.

use std::collections::VecDeque;

use maud::{Markup, html};
use parking_lot::Mutex;

use super::query::escape;
use crate::ops::Invocation;
use crate::ops::history::undo::AllWorktrees;
use crate::sign;
use crate::types::{InputError, Result, SessionId, count};

/// Each holds its worktrees open, so few are kept.
const MOST_OPEN: usize = 9;

/// An undo that a button stands for. Its invocation is the session that will record it.
pub struct Offer {
    pub invocation: Invocation,
    pub session: SessionId,
    pub undo: AllWorktrees,
}

/// The offers by their names, oldest first.
#[derive(Default)]
pub struct SessionUndos(Mutex<VecDeque<(String, Offer)>>);

impl SessionUndos {
    /// Remembers an offer, and returns the action that takes it.
    pub fn offer(&self, offer: Offer) -> Result<String> {
        let name = hex::encode(sign::random::<8>()?);
        let mut open = self.0.lock();
        if open.len() >= MOST_OPEN {
            open.pop_front();
        }
        open.push_back((name.clone(), offer));
        Ok(format!("undo-session/{name}"))
    }

    /// Signs and carries out an offer. One that fails may have been taken in part, so it is spent.
    pub fn take(&self, name: &str) -> Result<Markup> {
        let mut open = self.0.lock();
        let found = open.iter().position(|(other, _)| other == name).and_then(|at| open.remove(at));
        drop(open);
        let (_, Offer { invocation, session, undo }) = found.ok_or_else(|| {
            InputError::new("this page is out of date, and nothing was signed").hint("Reload it.")
        })?;
        // Saves that have been closed since the page was shown land first.
        let signer = invocation.afresh()?.signer()?;
        let mut undone = Vec::new();
        for (workspace, part) in &undo.parts {
            let cleared = part.clear("It has later work.", "Choose to keep or to overwrite it.")?;
            if !part.preview().reversal.is_empty() {
                undone.push(cleared.carry_out(workspace, &signer, &|_, _| {})?);
            }
        }
        let tone = if undone.iter().all(|it| it.complete) { "good" } else { "warn" };
        Ok(html! {
            div.note.(tone) data-next={ "/sessions/" (escape(session)) } {
                @if undone.is_empty() {
                    p { "Nothing else is left to undo." }
                } @else {
                    p {
                        "Put back " (count(undone.iter().map(|it| it.paths).sum::<usize>(), "path"))
                        ". To redo: "
                        code { "kaizafs undo --session " (invocation.workspace()?.id()) }
                    }
                }
                @for path in undone.iter().flat_map(|it| &it.left) {
                    p { "Left " code { (path) } ": it holds other files, or has just changed." }
                }
                @for what in undone.iter().flat_map(|it| &it.left_in_git) {
                    p { "Left " (super::text::text(what)) }
                }
            }
        })
    }
}
