//! What waits for an approver, and one change to accept or reject.

use maud::{Markup, html};

use super::feed;
use crate::ops::plans::proposal;
use crate::ops::review::Item;
use crate::types::{InputError, RelPath, Result};
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, fixed, live, paged, signing};
use crate::web::query::{Query, escape};
use crate::web::text::text;
use crate::workspace::Workspace;

pub enum Waiting<'a> {
    Proposal(&'a RelPath),
    Change(&'a Item),
}

/// Lists what waits. Proposals come first, since an agent may be idle until one is approved.
pub fn all<'a>(proposals: &'a [RelPath], changes: &'a [Item]) -> Vec<Waiting<'a>> {
    proposals.iter().map(Waiting::Proposal).chain(changes.iter().map(Waiting::Change)).collect()
}

pub fn table(workspace: &Workspace, waiting: &[Waiting]) -> Markup {
    html! {
        table {
            @for one in waiting {
                @match one {
                    Waiting::Proposal(path) => (proposal_row(workspace, path)),
                    Waiting::Change(item) => tr {
                        td { span.tag.warn { "change" } }
                        td.wide {
                            a.row href={ "#/waiting/" (item.seq) } { (parts::path(&item.path)) }
                        }
                        td.end { (feed::objection(&item.entry)) }
                    },
                }
            }
        }
        @if waiting.is_empty() { p.empty { "Nothing waits for you." } }
    }
}

fn proposal_row(workspace: &Workspace, path: &RelPath) -> Markup {
    let prepared = proposal::at(workspace, path).ok().flatten().and_then(|it| it.prepared.ok());
    html! {
        tr {
            td { span.tag.accent { "proposal" } }
            td.wide {
                a.row href={ "#/waiting/proposal?path=" (escape(path)) } {
                    @match &prepared {
                        Some(prepared) => (text(&prepared.plan.purpose)),
                        None => (parts::path(path)),
                    }
                }
            }
            td.end.quiet {
                @match &prepared {
                    Some(prepared) => span.brief { (parts::scope(&prepared.plan.scope)) },
                    None => "cannot be approved as it is",
                }
            }
        }
    }
}

pub fn list(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let proposals = proposal::unapproved(&dashboard.workspace)?;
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
    let item = pending.iter().find(|item| item.seq == seq).ok_or_else(|| {
        InputError::new(format!("entry {seq} does not wait for review"))
            .hint("It has been answered, or a later change has overtaken it.")
    })?;
    let findings = if item.acceptable { item.findings(workspace)? } else { Vec::new() };
    let changes = item.diff(workspace)?;
    let changes = diff(&format!("/waiting/{seq}"), query, |out| out.write_all(&changes))?;
    let buttons = html! {
        @if item.acceptable {
            button.primary data-act={ "accept/" (seq) } { "Accept" }
        } @else if let Some(plan) = item.entry.plan_hash {
            a.button.primary href={ "#/waiting/extend/" (plan) } { "Extend the plan…" }
        }
        button data-act={ "reject/" (seq) } { "Reject" }
    };
    Ok(fixed(
        &item.path,
        html! {
            (feed::facts(&item.entry, Some(&item.refusal)))
            @if item.entry.steps().next().is_some() { (changes) }
            @if item.entry.partial && item.acceptable {
                p.note {
                    "The writer was stopped part of the way, so this content will not land. "
                    "Once accepted, the change passes when its writer tries again."
                }
            }
            @if !findings.is_empty() {
                div.note.warn {
                    @for finding in &findings {
                        p {
                            "Accepting it waives " code { (text(&finding.rule)) }
                            " at line " (finding.line) "."
                        }
                    }
                }
            }
            (signing(dashboard, buttons))
        },
    ))
}
