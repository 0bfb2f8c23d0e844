//! The ledger's newest entries, and one entry in full.

use maud::{Markup, html};

use super::search;
use crate::history;
use crate::ledger::{Entry, Filter, Outcome, Tool};
use crate::ops::review;
use crate::types::{Error, Refusal, Result};
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, PAGE, fixed, live, number};
use crate::web::query::{Query, escape};
use crate::web::text::{document, text};
use crate::workspace::Workspace;

/// The matching entries, newest first. A damaged line is left out; the ledger's page names it.
pub fn newest(workspace: &Workspace, filter: Filter) -> Result<Vec<Entry>> {
    let lines = workspace.query.find(&Filter { no_seals: true, ..filter })?;
    let lines: Vec<_> = lines.collect::<Result<_, _>>()?;
    Ok(lines.iter().rev().filter_map(|line| line.entry().ok()).collect())
}

fn what(entry: &Entry) -> Markup {
    let name = match entry.tool {
        Tool::BootstrapCreateFoundationPlan => "bootstrap".to_owned(),
        tool => tool.to_string().replace('_', " "),
    };
    html! {
        @if entry.result == Outcome::Refused { span.tag.bad title=(name) { "refused" } }
        @else { span.tag.good[entry.landed()].warn[entry.tool == Tool::Drift] { (name) } }
    }
}

/// The rule that refused it, or else the code.
pub fn objection(entry: &Entry) -> Markup {
    html! {
        @if let Some(code) = entry.code {
            code.quiet title=(code) { (text(entry.rule.clone().unwrap_or(code.to_string()))) }
        }
        @if let Some(count) = entry.count { span.quiet { " ×" (number(count)) } }
    }
}

/// An entry's paths, or what else it is about.
pub fn subject(workspace: &Workspace, entry: &Entry) -> Option<Markup> {
    let Some(path) = &entry.path else {
        return history::subject(workspace, entry).map(|words| html! { code { (words) } });
    };
    Some(
        html! { @if let Some(from) = &entry.from { (parts::path(from)) " → " } (parts::path(path)) },
    )
}

pub fn table(workspace: &Workspace, entries: &[Entry], in_full: bool) -> Result<Markup> {
    let context = workspace.context()?;
    Ok(html! {
        table.feed {
            @for entry in entries {
                tr {
                    td.quiet { (parts::time(entry.timestamp)) }
                    td { (what(entry)) }
                    td.wide {
                        a.row href={ "#/feed/" (entry.seq) } {
                            @let plan = entry.plan_hash.and_then(|id| context.state.plans.get(&id));
                            @match (subject(workspace, entry), plan) {
                                (Some(subject), _) => (subject),
                                (None, Some(plan)) => span.quiet { (text(&plan.plan().purpose)) },
                                _ => span.quiet { "session " code { (text(&entry.session)) } },
                            }
                            (parts::worktree(entry.worktree.as_ref()))
                        }
                    }
                    td.end { (objection(entry)) }
                    @if in_full {
                        td.quiet.spare {
                            @if let Some(actor) = &entry.actor { (text(&actor.program)) }
                        }
                        td.end.quiet {
                            "session " a href={ "#/feed?session=" (escape(&entry.session)) }
                            title="Only this session" { code { (text(&entry.session)) } }
                        }
                        td.spare.quiet {
                            @if let Some(plan) = entry.plan_hash { "plan " (parts::plan_link(plan)) }
                        }
                    }
                }
            }
        }
        @if entries.is_empty() { p.empty { "No entry." } }
    })
}

pub fn list(dashboard: &Dashboard, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let chosen = query.get::<String>("result")?.unwrap_or_default();
    let result = match chosen.as_str() {
        "" => None,
        "ok" => Some(Outcome::Ok),
        "refused" => Some(Outcome::Refused),
        _ => return Err(Error::input("a result is `ok` or `refused`")),
    };
    let plan = query.get::<String>("plan")?.map(|id| workspace.plans.named(&id)).transpose()?;
    let session = query.get::<String>("session")?;
    let session = session.map(|id| workspace.query.session(&id)).transpose()?;
    let context = workspace.context()?;
    let before_seq = query.get("before")?;
    // A link names one path exactly, and what is typed may be a part of many.
    let path = query.path()?;
    let typed = query.get::<String>("find")?;
    let by_path = match &typed {
        Some(typed) => search::filter(&dashboard.invocation, typed),
        None => Ok(Filter { path: path.clone(), ..Filter::default() }),
    };
    let typed = typed.or(path.map(|path| format!("./{path}")));
    let entries = match &by_path {
        Err(_) => Vec::new(),
        Ok(by_path) => {
            let plans = plan.iter().flat_map(|plan| context.state.lineage(plan.id())).collect();
            let session = session.clone();
            let last = Some(PAGE);
            newest(
                workspace,
                Filter { plans, session, result, before_seq, last, ..by_path.clone() },
            )?
        }
    };
    let link =
        |name, value| format!("#/feed{}", Query(&query.without(&["before"])).with(name, value));
    let find = format!("#/feed{}", Query(&query.without(&["before", "path"])).with("find", ""));
    Ok(live(
        "Feed",
        html! {
            div.filters {
                span.choice {
                    @for (value, label) in [("", "All"), ("ok", "Passed"), ("refused", "Refused")] {
                        a href=(link("result", value))
                        aria-current=[(chosen == value).then_some("true")] {
                            (label)
                        }
                    }
                }
                input #filter type="search" value=[typed] data-link=(find)
                    placeholder="Part of a path, or *.py" aria-label="Path"
                    aria-invalid=[by_path.is_err().then_some("true")] spellcheck="false";
                @if let Some(plan) = &plan {
                    span {
                        "Under " (parts::plan_link(plan.id())) " · " a href=(link("plan", "")) {
                            "any plan"
                        }
                    }
                }
                @if let Some(session) = &session {
                    span {
                        "In session " (parts::session_link(session)) " · "
                        a href=(link("session", "")) { "any session" }
                    }
                }
            }
            @match &by_path {
                Ok(_) => section.card { (table(workspace, &entries, true)?) },
                Err(error) => (parts::problem(error)),
            }
            p.more {
                @if before_seq.is_some() { a href=(link("before", "")) { "Newest" } }
                @if let Some(oldest) = entries.get(PAGE - 1) {
                    a href={ "#/feed" (query.with("before", oldest.seq)) } { "Older" }
                }
            }
        },
    ))
}

/// Who did what under which plan, and why it was refused.
pub fn facts(entry: &Entry, refusal: Option<&Refusal>) -> Markup {
    html! {
        p.lead {
            (what(entry)) " entry " (entry.seq) ", " (parts::time(entry.timestamp))
            @if let Some(actor) = &entry.actor { ", by " code { (text(&actor.program)) } }
            " in session " (parts::session_link(&entry.session))
            (parts::worktree(entry.worktree.as_ref()))
            @if let Some(plan) = entry.plan_hash { ", under plan " (parts::plan_link(plan)) }
        }
        @if let Some((from, to)) = entry.from.as_ref().zip(entry.path.as_ref()) {
            p.note { "It moves " (parts::path(from)) " to " (parts::path(to)) "." }
        }
        @if let Some(refusal) = refusal {
            div.note {
                p {
                    b { code { (refusal.code) } }
                    @if let Some(rule) = &refusal.rule { " " code.chip { (text(rule)) } }
                    @if let Some(line) = refusal.line { " at line " (line) }
                }
                p { (text(&refusal.reason)) }
            }
        }
    }
}

pub fn entry(dashboard: &Dashboard, seq: u64, query: &Query) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let entries = workspace.query.entries(&Filter::entry(seq))?;
    let entry = entries.first().ok_or_else(|| Error::input(format!("there is no entry {seq}")))?;
    let changes = || {
        let mut changes = Vec::new();
        history::write_diff(&workspace.versions, &entries, &mut changes)?;
        if entry.result == Outcome::Refused {
            changes = review::without_secrets(entry, changes)?;
        }
        diff(&format!("/feed/{seq}"), query, |out| out.write_all(&changes))
    };
    let waits = dashboard.pending().is_ok_and(|items| items.iter().any(|item| item.seq() == seq));
    let recorded = serde_json::to_vec_pretty(entry).map_err(std::io::Error::from)?;
    let title = entry.path.as_ref().map(ToString::to_string);
    let title =
        title.or_else(|| history::subject(workspace, entry)).unwrap_or(format!("Entry {seq}"));
    Ok(fixed(
        title,
        html! {
            (facts(entry, workspace.query.refusal(entry).as_ref()))
            div.actions {
                @if waits {
                    a.button.primary href={ "#/waiting/" (seq) } { "Review…" }
                }
                @if let Some(path) = &entry.path {
                    a.button href={ "#/feed?path=" (escape(path)) } { "History of this path" }
                }
            }
            @if entry.steps().next().is_some() {
                (changes().unwrap_or_else(|error| parts::problem(&error)))
            }
            section.card { h2 { "As recorded" } (document(&recorded)) }
        },
    ))
}
