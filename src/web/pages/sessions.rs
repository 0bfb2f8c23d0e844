//! Each run and mount, one of them in full, and its diff.

use maud::{Markup, html};

use super::{feed, task};
use crate::history::{self, Activity, FileStat, LineCounts};
use crate::ledger::Filter;
use crate::ops::history::sessions::{Brief, Details, Sessions, State};
use crate::types::{Result, SessionId};
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, amount, fixed, live, number};
use crate::web::query::{Query, escape};
use crate::web::text::text;
use crate::workspace::Workspace;

/// Rows in one page of the list.
const ROWS: usize = 25;
/// How many files a session's page lists until more are asked for.
const FILES: usize = 100;
const LATEST: usize = 8;

fn outcome(brief: &Brief) -> Markup {
    let is_running = brief.state == State::Running;
    html! { span.tag.accent[is_running].bad[brief.has_failed()] { (brief.outcome()) } }
}

pub fn title(brief: &Brief) -> String {
    brief.purpose.clone().unwrap_or_else(|| format!("Session {}", brief.id))
}

pub fn table(sessions: &[Brief], in_full: bool) -> Markup {
    html! {
        table.sessions {
            @for brief in sessions {
                @let counts = &brief.counts;
                tr {
                    td { (outcome(brief)) }
                    td.wide {
                        a.row href={ "#/sessions/" (escape(&brief.id)) } {
                            (text(title(brief))) " " code.quiet { (text(brief.what())) }
                            (parts::worktree(brief.worktree.as_ref()))
                        }
                    }
                    td.number {
                        @if counts.waiting > 0 { span.tag.warn { (counts.waiting) " waiting" } }
                    }
                    @if in_full {
                        td.number.refusals {
                            @if counts.refusals > 0 { (number(counts.refusals)) " refused" }
                        }
                        td.number.quiet.spare {
                            @if counts.commits > 0 { (amount(counts.commits, "commit")) }
                        }
                        td.number.quiet { (amount(counts.files, "file")) }
                        td.number.quiet.spare { @if brief.ended.is_some() { (brief.duration()) } }
                    }
                    td.number.quiet { (parts::time(brief.started)) }
                }
            }
        }
    }
}

pub fn list(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let pending = dashboard.pending()?;
    let sessions = Sessions::new(&dashboard.workspace, &pending)?;
    let before = query.get("before")?;
    let mut past = sessions.list(ROWS + 1, before)?;
    let older = past.get(ROWS).and(past.get(ROWS - 1)).and_then(|oldest| oldest.seq);
    past.truncate(ROWS);
    let mut shown = Vec::new();
    if before.is_none() {
        shown = sessions.running()?;
        past.retain(|it| shown.iter().all(|running| running.id != it.id));
    }
    shown.extend(past);
    Ok(live(
        "Sessions",
        html! {
            section.card {
                (table(&shown, true))
                @if shown.is_empty() { p.empty { "There has been no run and no mount yet." } }
            }
            p.more {
                @if before.is_some() { a href="#/sessions" { "Newest" } }
                @if let Some(seq) = older { a href={ "#/sessions?before=" (seq) } { "Older" } }
            }
        },
    ))
}

pub fn session(dashboard: &Dashboard, id: &SessionId, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let pending = dashboard.pending()?;
    let most_files = query.get("files")?.unwrap_or(FILES);
    let details = Sessions::new(workspace, &pending)?.details(id, most_files)?;
    let brief = &details.brief;
    let filter = Filter { session: Some(id.clone()), last: Some(LATEST), ..Filter::default() };
    let latest = feed::table(workspace, &feed::newest(workspace, filter)?, false)?;
    let id = escape(id);
    Ok(live(
        title(brief),
        html! {
            p.lead {
                (outcome(brief)) " " code { (text(brief.what())) }
                (parts::worktree(brief.worktree.as_ref())) ", session " code { (id) }
                ", from " (parts::time(brief.started))
                @if let Some(end) = brief.ended {
                    " to " (parts::time(end)) " (" (brief.duration()) ")"
                }
                @for plan in &brief.plans { ", under plan " (parts::plan_link(*plan)) }
            }
            div.actions {
                @if brief.counts.files > 0 {
                    a.button href={ "#/sessions/" (id) "/diff" } { "Diff" }
                }
                @if brief.has_changes { a.button href={ "#/sessions/" (id) "/undo" } { "Undo…" } }
            }
            div.columns {
                div {
                    (files(&details, &id))
                    section.card {
                        h2 { "Latest" a href={ "#/feed?session=" (id) } { "Feed" } }
                        (latest)
                    }
                }
                div {
                    @if brief.counts.waiting > 0 { (waiting(workspace, &details)) }
                    (cards(&details, &id))
                }
            }
        },
    ))
}

fn waiting(workspace: &Workspace, details: &Details) -> Markup {
    let worktree = details.brief.worktree.as_ref().map(escape).unwrap_or_default();
    let link = |path| format!("#/waiting/proposal?path={}&worktree={worktree}", escape(path));
    html! {
        section.card #waiting {
            h2 { "Waiting for you" }
            table {
                @for path in &details.proposals {
                    tr {
                        td.wide { a.row href=(link(path)) { (parts::path(path)) } }
                        td.end.quiet { "proposal" }
                    }
                }
                @for entry in &details.waiting {
                    @let subject = feed::subject(workspace, entry).unwrap_or_default();
                    tr {
                        td.wide { a.row href={ "#/waiting/" (entry.seq) } { (subject) } }
                        td.end { (feed::objection(entry)) }
                    }
                }
            }
        }
    }
}

fn lines(LineCounts { added, removed }: LineCounts) -> Markup {
    html! { ins { "+" (number(added)) } " " del { "−" (number(removed)) } }
}

fn files(details: &Details, id: &str) -> Markup {
    let total = details.brief.counts.files;
    let listed = details.files.len();
    html! {
        section.card #files {
            h2 {
                (amount(total, "file"))
                @if listed == total && total > 0 { span { (lines(LineCounts::sum(&details.files))) } }
            }
            table {
                @for FileStat { path, what, lines: counts } in &details.files {
                    tr {
                        td.wide {
                            a.row href={ "#/sessions/" (id) "/diff?path=" (escape(path)) } {
                                (parts::path(path))
                            }
                        }
                        td.quiet { @if *what != "changed" { (what) } }
                        td.number { (counts.map(lines).unwrap_or_default()) }
                    }
                }
            }
            @if total == 0 { p.empty { "It has changed no file." } }
            @if listed < total {
                p.entry { a href={ "#/sessions/" (id) "?files=" (listed.max(FILES) * 5) } { "More" } }
            }
        }
    }
}

/// A card for each of its commits, checks, refusals and reach, if it has any.
fn cards(details: &Details, id: &str) -> Markup {
    html! {
        @if !details.commits.is_empty() {
            section.card #commits {
                h2 { "Commits" }
                table {
                    @for commit in &details.commits {
                        tr {
                            td { code.quiet { (text(format!("{:.12}", commit.id))) } }
                            td.wide { (text(&commit.subject)) }
                        }
                    }
                }
            }
        }
        @if !details.checks.is_empty() {
            section.card #checks {
                h2 { "Checks" } table { @for check in &details.checks { (task::check_row(check)) } }
            }
        }
        @if !details.refusals.is_empty() {
            section.card #refusals {
                h2 { "Refusals" a href={ "#/feed?result=refused&session=" (id) } { "Feed" } }
                table {
                    @for (code, count) in &details.refusals {
                        tr { td.wide { code { (code) } } td.number { (number(*count)) } }
                    }
                }
            }
        }
        @if !details.reach.all().is_empty() {
            section.card #reach {
                h2 { "Hosts, secrets and branches" }
                table {
                    @for target in details.reach.all() {
                        tr {
                            td { span.tag.bad[target.refused] { (target.outcome()) } }
                            td.wide { (target.kind) " " code { (target.name) } }
                            td.number { (number(target.count)) }
                        }
                    }
                }
            }
        }
    }
}

/// The session's diff, as `kaizafs diff --session` has it.
pub fn changes(dashboard: &Dashboard, id: &SessionId, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let brief = Sessions::new(workspace, &[])?.brief_of(id)?;
    let path = query.path()?.unwrap_or_default();
    let mut entries = Activity::of(workspace, id)?.work(&workspace.versions);
    entries.retain(|entry| entry.steps().any(|step| step.path.is_within(&path)));
    let changes = diff(&format!("/sessions/{}/diff", escape(id)), query, |out| {
        history::write_diff(&workspace.versions, &entries, out)
    })?;
    Ok(fixed(
        title(&brief),
        html! {
            p.lead {
                "The net effect of session " (parts::session_link(id))
            }
            (changes)
        },
    ))
}
