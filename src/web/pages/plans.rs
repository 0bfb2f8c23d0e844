//! The approved plans, one plan, and what it changed.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{feed, task};
use crate::history::{self, Extent, PlanStatus, Task};
use crate::ledger::Filter;
use crate::ops;
use crate::ops::history::diff::Subject;
use crate::state::{Standing, Status};
use crate::types::Result;
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, amount, fixed, live, number, paged};
use crate::web::query::{Query, escape};
use crate::web::text::{document, text};

/// How many files a plan's page lists until more are asked for.
const FILES: u32 = 200;
const LATEST: usize = 8;
/// The number of changes above which a page asks before it reads them.
const QUICK: u64 = 10_000;

pub fn list(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let now = Timestamp::now();
    let context = workspace.context()?;
    // A plan that was extended is one row, and its page leads to the earlier ones.
    let is_current = |it: &&Standing| it.status(now) != Status::Superseded;
    let mut plans: Vec<_> = context.state.plans.values().filter(is_current).collect();
    plans.sort_by_key(|it| std::cmp::Reverse((it.status(now) == Status::Active, it.approval.time)));
    let (shown, links) = paged(&plans, "/plans", query)?;
    let undone = dashboard.undone()?;
    Ok(live(
        "Plans",
        html! {
            section.card {
                table {
                    tr {
                        th { "Status" } th { "Purpose" } th.spare { "Scope" }
                        th.number { "Changes" } th.number.end { "Refusals" } th.spare { "Approved" }
                    }
                    @for standing in shown {
                        @let rest = undone.remainder(workspace, standing.id())?;
                        @let tally = workspace.ledger.index()?.total(Some(&context.state.lineage(standing.id())))?;
                        tr {
                            td { (parts::status(standing.status(now))) (undone_tag(rest.undone)) }
                            td.wide {
                                a.row href={ "#/plans/" (standing.id()) } {
                                    (text(&standing.plan().purpose))
                                }
                            }
                            td.spare { span.brief { (parts::scope(&standing.plan().scope)) } }
                            td.number { (number(rest.changes)) }
                            td.number.end { (number(tally.refusals)) }
                            td.quiet.spare { (parts::time(standing.approval.time)) }
                        }
                    }
                }
            }
            (links)
        },
    ))
}

fn undone_tag(undone: Option<Extent>) -> Markup {
    html! { @if let Some(extent) = undone { " " span.tag.warn { (extent) } } }
}

pub fn plan(dashboard: &Dashboard, standing: &Standing, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let about = PlanStatus::of(standing);
    let id = standing.id();
    let context = workspace.context()?;
    let plans = context.state.lineage(id);
    let total = workspace.ledger.index()?.total(Some(&plans))?;
    let most = query.get("files")?.unwrap_or(FILES);
    let mut paths = history::paths_under(workspace, &plans, most)?;
    let task = Task::of(workspace, standing)?;
    let is_all = paths.len() < most as usize;
    let rest = dashboard.undone()?.remainder(workspace, id)?;
    paths.retain_mut(|file| {
        file.tally.changes = rest.changes_at(&file.path, file.tally.changes);
        file.tally.changes + file.tally.refusals > 0
    });
    let latest =
        feed::newest(workspace, Filter { plans, last: Some(LATEST), ..Filter::default() })?;
    Ok(live(
        &about.purpose,
        html! {
            p.lead {
                (parts::status(about.status)) (undone_tag(rest.undone)) " " (task.level) " plan " code title=(id) {
                    (id.short())
                }
                ", approved " (parts::time(about.approved))
                " by " code title=(about.approver) { (format!("{:.19}", about.approver)) }
                @if let Some(end) = about.expires { ", until " (parts::time(end)) }
                @if let Some(earlier) = about.supersedes {
                    ", in place of " (parts::plan_link(earlier))
                }
                @if let Some(later) = about.superseded_by {
                    ", replaced by " (parts::plan_link(later))
                }
            }
            (task::lock(&task))
            div.actions {
                @if rest.changes > 0 {
                    a.button href={ "#/plans/" (id) "/diff" } { "Diff" }
                    a.button href={ "#/plans/" (id) "/undo" } { "Undo…" }
                }
                span { (parts::scope(&about.scope)) }
            }
            div.columns {
                div {
                    section.card #files {
                        h2 {
                            @if is_all { "Files" } @else { "The busiest files" }
                            span {
                                (amount(rest.changes as usize, "change")) ", "
                                (amount(total.refusals as usize, "refusal"))
                            }
                        }
                        table {
                            @for file in &paths {
                                @let path = escape(&file.path);
                                @let tally = file.tally;
                                @let link = match tally.changes {
                                    0 => format!("#/feed?plan={id}&path={path}"),
                                    _ => format!("#/plans/{id}/diff?path={path}"),
                                };
                                tr {
                                    td.wide { a.row href=(link) { (parts::path(&file.path)) } }
                                    td.number.refusals {
                                        @if tally.refusals > 0 {
                                            (number(tally.refusals)) " refused"
                                        }
                                    }
                                    td.number.quiet {
                                        @if tally.changes > 0 {
                                            (amount(tally.changes as usize, "change"))
                                        }
                                    }
                                }
                            }
                        }
                        @if rest.undone == Some(Extent::Wholly) {
                            p.empty { "All that was written under it has been undone." }
                        } @else if paths.is_empty() {
                            p.empty { "Nothing has been written under it." }
                        }
                        @if !is_all {
                            p.entry {
                                a href={ "#/plans/" (id) "?files=" (most.saturating_mul(5)) } {
                                    "More"
                                }
                            }
                        }
                    }
                    section.card {
                        h2 { "Latest" a href={ "#/feed?plan=" (id) } { "Feed" } }
                        (feed::table(workspace, &latest, false)?)
                    }
                }
                div {
                    (task::cards(&task))
                    section.card {
                        h2 { "The plan" } (document(&workspace.store().document(&id.0)?))
                    }
                }
            }
        },
    ))
}

/// For a plan with very many changes, a question to show in place of a `page` that has to read them
/// all. `None` once the person has said to go on.
pub fn ask_first(
    dashboard: &Dashboard,
    standing: &Standing,
    page: &str,
    query: &Query,
) -> Result<Option<Markup>> {
    let workspace = &dashboard.workspace;
    let id = standing.id();
    let plans = workspace.context()?.state.lineage(id);
    let changes = workspace.ledger.index()?.total(Some(&plans))?.changes;
    let body = html! {
        p.lead {
            "Plan " (parts::plan_link(id)) " has " (number(changes)) " changes, and its " (page)
            " has to read them all. That may take a while."
        }
        p { a.button href={ "#/plans/" (id) "/" (page) (query.with("long", true)) } { "Go on" } }
    };
    let asks = changes > QUICK && query.get("long")? != Some(true);
    Ok(asks.then(|| fixed(&standing.plan().purpose, body)))
}

/// The plan's diff, as `kaizafs diff --plan` has it.
pub fn changes(dashboard: &Dashboard, standing: &Standing, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let id = standing.id();
    let path = query.path()?;
    if path.is_none()
        && let Some(question) = ask_first(dashboard, standing, "diff", query)?
    {
        return Ok(question);
    }
    let entries = ops::history::diff::changes(workspace, Subject::Plan(id), path)?;
    let versions = &workspace.versions;
    let changes = html! {
        @for (worktree, entries) in history::by_worktree(entries.clone()) {
            @if worktree.is_some() { p { "Changed" (parts::worktree(worktree.as_ref())) ":" } }
            (diff(&format!("/plans/{id}/diff"), query, |out| {
                history::write_diff(versions, &history::own_work(versions, &entries), out)
            })?)
        }
        @if entries.is_empty() { p.empty { "No file's content differs." } }
    };
    Ok(fixed(
        &standing.plan().purpose,
        html! {
            p.lead {
                "The net effect of " (amount(entries.len(), "change"))
                " under plan " (parts::plan_link(id))
            }
            (changes)
        },
    ))
}
