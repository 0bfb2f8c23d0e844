//! The first page: what waits, what is going on, and what has just happened.

use maud::{Markup, html};

use super::{feed, waiting};
use crate::history;
use crate::ledger::Filter;
use crate::ops::plans::proposal;
use crate::ops::status;
use crate::types::Result;
use crate::web::parts::{self, amount, live, number};
use crate::web::text::text;
use crate::web::{Dashboard, chart};

const FEW: usize = 6;
const LATEST: usize = 12;

pub fn page(dashboard: &Dashboard) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let context = workspace.context()?;
    let counts = history::counts(workspace)?;
    let proposals = proposal::unanswered(workspace)?;
    let pending = dashboard.pending()?;
    let waiting = waiting::all(&proposals, &pending);
    let sessions = status::running(workspace)?;
    let mut plans: Vec<_> = context.state.open_tasks(jiff::Timestamp::now()).collect();
    plans.sort_by_key(|standing| std::cmp::Reverse(standing.approval.time));
    let latest = feed::newest(workspace, Filter { last: Some(LATEST), ..Filter::default() })?;
    Ok(live(
        "Overview",
        html! {
            @if let Some(fault) = &context.fault { (parts::problem(&fault.clone().into())) }
            div.figures {
                a.figure.warn[!waiting.is_empty()] href="#/waiting" {
                    b { (number(waiting.len() as u64)) } "waiting for you"
                }
                a.figure href="#/feed?result=ok" {
                    b { (number(counts.total.changes)) } "changes landed"
                }
                a.figure href="#/feed?result=refused" {
                    b { (number(counts.total.refusals)) } "refused"
                }
                a.figure href="#/plans" { b { (number(plans.len() as u64)) } "open tasks" }
            }
            div.columns {
                div {
                    section.card {
                        h2 {
                            "Waiting for you" @if waiting.len() > FEW {
                                a href="#/waiting" { "All" }
                            }
                        }
                        (waiting::table(workspace, waiting.get(..FEW).unwrap_or(&waiting)))
                    }
                    section.card {
                        h2 { "Latest" a href="#/feed" { "Feed" } }
                        (feed::table(&context.state, &latest, false))
                    }
                }
                div {
                    section.card {
                        h2 { "Last 24 hours" a href="#/counts" { "Counts" } }
                        (chart::over_time(&counts.hours, "%R"))
                    }
                    section.card {
                        h2 { "Open tasks" a href="#/plans" { "Plans" } }
                        table {
                            @for standing in plans.iter().take(FEW) {
                                @let lineage = context.state.lineage(standing.id());
                                @let changes = workspace.ledger.index()?.total(Some(&lineage))?.changes;
                                tr {
                                    td.wide {
                                        a.row href={ "#/plans/" (standing.id()) } {
                                            (text(&standing.plan().purpose))
                                        }
                                    }
                                    td.end {
                                        @if let Some(phase) = standing.phase() {
                                            span.tag.accent.brief title="The open phase" {
                                                (text(&phase.name))
                                            }
                                        }
                                    }
                                    td.number.quiet { (amount(changes as usize, "change")) }
                                }
                            }
                        }
                        @if plans.is_empty() { p.empty { "None is open." } }
                    }
                    section.card {
                        h2 { "Sessions" }
                        table {
                            @for session in &sessions {
                                tr {
                                    td { code { (text(&session.id)) } }
                                    td.wide { (session.mounted.role) }
                                    td { span.tag { (session.mounted.protection) } }
                                    td.quiet { (parts::time(session.mounted.started)) }
                                }
                            }
                        }
                        @if sessions.is_empty() {
                            p.empty { "None is running, so nothing is gated." }
                        }
                    }
                }
            }
        },
    ))
}
