//! What waits for an approver, and one change to accept or reject.

use maud::{Markup, html};

use super::feed;
use crate::ops::plans::proposal::{self, Proposal};
use crate::ops::review::{Change, Item};
use crate::types::{InputError, Result};
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, fixed, live, paged, signing};
use crate::web::query::{Query, escape};
use crate::web::text::text;
use crate::workspace::{ProposalFile, Workspace};

pub enum Waiting<'a> {
    Proposal(&'a ProposalFile),
    Refusal(&'a Item),
}

/// Lists what waits. Proposals come first, since an agent may be idle until one is approved.
pub fn all<'a>(proposals: &'a [ProposalFile], items: &'a [Item]) -> Vec<Waiting<'a>> {
    proposals.iter().map(Waiting::Proposal).chain(items.iter().map(Waiting::Refusal)).collect()
}

pub fn table(workspace: &Workspace, waiting: &[Waiting]) -> Markup {
    html! {
        table {
            @for one in waiting {
                @match one {
                    Waiting::Proposal(file) => (proposal_row(&Proposal::of(workspace, (*file).clone()))),
                    Waiting::Refusal(item) => tr {
                        td { span.tag.warn { (item.action()) } }
                        td.wide {
                            a.row href={ "#/waiting/" (item.seq()) } { code { (text(item.title())) } }
                            (parts::worktree(item.entry.worktree.as_ref()))
                        }
                        td.end { (feed::objection(&item.entry)) }
                    },
                }
            }
        }
        @if waiting.is_empty() { p.empty { "Nothing waits for you." } }
    }
}

/// The field for a reason, and the button that rejects with it.
pub fn reject_button(action: &str) -> Markup {
    html! {
        button data-act=(action) { "Reject" }
        input name="reason" type="text" maxlength="2000" aria-label="Why you reject it"
            placeholder="Why not? The agent is told.";
    }
}

fn proposal_row(Proposal { file, prepared }: &Proposal) -> Markup {
    let place = file.worktree.as_ref().map(|name| format!("&worktree={}", escape(name)));
    html! {
        tr {
            td { span.tag.accent { "proposal" } }
            td.wide {
                a.row href={ "#/waiting/proposal?path=" (escape(&file.path)) (place.unwrap_or_default()) } {
                    @match prepared {
                        Ok(prepared) => (text(&prepared.plan.purpose)),
                        Err(_) => (parts::path(&file.path)),
                    }
                }
                (parts::worktree(file.worktree.as_ref()))
            }
            td.end.quiet {
                @match prepared {
                    Ok(prepared) => span.brief {
                        @if prepared.adds.is_some() { "adds " }
                        @for (_, entries) in prepared.asks_for().lists() { (parts::scope(&entries)) }
                    },
                    Err(_) => "cannot be approved as it is",
                }
            }
        }
    }
}

pub fn list(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let proposals = proposal::unanswered(&dashboard.workspace)?;
    let pending = dashboard.pending()?;
    let waiting = all(&proposals, &pending);
    let (shown, links) = paged(&waiting, "/waiting", query)?;
    Ok(live(
        "Waiting for you",
        html! { section.card { (table(&dashboard.workspace, shown)) } (links) },
    ))
}

pub fn change(dashboard: &Dashboard, seq: u64, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let pending = dashboard.pending()?;
    let item = pending.iter().find(|item| item.seq() == seq).ok_or_else(|| {
        InputError::new(format!("entry {seq} does not wait for review"))
            .hint("It has been answered, or a later change has overtaken it.")
    })?;
    let change = Change::of(workspace, item)?;
    let cautions = change.cautions(workspace)?;
    let changes = change.diff(workspace)?;
    let shown = diff(&format!("/waiting/{seq}"), query, |out| out.write_all(&changes))?;
    let can_be_accepted = change.can_be_accepted();
    let buttons = html! {
        @if can_be_accepted {
            button.primary data-act={ "accept/" (seq) "/" (change.basis()) } { "Accept" }
        }
        @if item.needs_wider_plan {
            a.button.primary[!can_be_accepted]
                href={ "#/waiting/extend/" (item.extension_id()) "?items=" (seq) } {
                "Extend the plan…"
            }
        }
        (reject_button(&format!("reject/{seq}")))
    };
    Ok(fixed(
        item.title(),
        html! {
            (feed::facts(&item.entry, Some(&item.refusal)))
            @if !changes.is_empty() { (shown) }
            @if !cautions.is_empty() {
                div.note.warn { @for caution in &cautions { p { (text(caution)) } } }
            }
            (signing(dashboard, buttons))
        },
    ))
}
