//! The first page: what waits, what is going on, and what has just happened.

use maud::{Markup, html};

use super::{feed, sessions, waiting};
use crate::history;
use crate::ledger::Filter;
use crate::ops::history::sessions::Sessions;
use crate::ops::plans::proposal;
use crate::types::Result;
use crate::web::parts::{self, amount, figure, live, number};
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
    let running = Sessions::new(workspace, &pending)?.running()?;
    let mut plans: Vec<_> = context.state.open_tasks(jiff::Timestamp::now()).collect();
    plans.sort_by_key(|standing| std::cmp::Reverse(standing.approval.time));
    let latest = feed::newest(workspace, Filter { last: Some(LATEST), ..Filter::default() })?;
    Ok(live(
        "Overview",
        html! {
            @if let Some(fault) = &context.fault { (parts::problem(&fault.clone().into())) }
            div.figures {
                a.figure.warn[!waiting.is_empty()] href="#/waiting" {
                    b { (number(waiting.len() as u64)) } " waiting for you"
                }
                a.figure href="#/feed?result=ok" {
                    (figure(counts.total.changes, "change")) " landed"
                }
                a.figure href="#/feed?result=refused" {
                    b { (number(counts.total.refusals)) } " refused"
                }
                a.figure href="#/plans" { (figure(plans.len() as u64, "open task")) }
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
                        (feed::table(workspace, &latest, false)?)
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
                                @let changes = dashboard.undone()?.remainder(workspace, standing.id())?.changes;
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
                        h2 { "Running" a href="#/sessions" { "Sessions" } }
                        (sessions::table(&running, false))
                        @if running.is_empty() {
                            p.empty { "None is running, so nothing is gated." }
                        }
                    }
                }
            }
        },
    ))
}
