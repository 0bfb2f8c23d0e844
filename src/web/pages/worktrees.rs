//! The worktrees: their list, each one's diff, and the buttons that merge or discard it.

use std::collections::BTreeSet;

use maud::{Markup, html};

use crate::ops::Invocation;
use crate::ops::worktree::{self, CheckState, Listed, MergeOptions};
use crate::types::{RelPath, Result, SessionId};
use crate::web::Dashboard;
use crate::web::diff::diff;
use crate::web::parts::{self, fixed, live, signing};
use crate::web::query::{Query, escape};
use crate::web::text::text;

pub fn list(dashboard: &Dashboard) -> Result<Markup> {
    let all = worktree::list(&dashboard.workspace)?;
    let body = html! {
        @if all.is_empty() {
            p.empty { "There are no worktrees. " code { "kaizafs run --worktree NAME" } " makes one." }
        }
        @for listed in &all {
            section.card {
                h2 { a href={ "#" (address(listed)) } { (text(&listed.name)) } }
                (facts(listed))
            }
        }
    };
    Ok(live("Worktrees", body))
}

/// One worktree's diff. Its buttons name the work that is shown, and do nothing to any other.
pub fn page(dashboard: &Dashboard, name: &str, query: &Query) -> Result<Markup> {
    let (listed, patch) = worktree::diff(&dashboard.workspace, name, false)?;
    let subject = format!("{}/{}", escape(&listed.name), listed.stamp);
    let buttons = html! {
        @if listed.conflicts.is_empty() {
            button.primary data-act={ "worktree/merge/" (subject) } { "Merge into this tree" }
        }
        @if listed.own { button.danger data-act={ "worktree/discard/" (subject) } { "Discard" } }
    };
    let body = html! {
        section.card { (facts(&listed)) }
        @if listed.running.is_empty() {
            (signing(dashboard, buttons))
        } @else {
            p.note.warn { "It can be merged or discarded once its session has ended." }
        }
        (diff(&address(&listed), query, |out| out.write_all(&patch))?)
    };
    Ok(fixed(format!("Worktree {}", listed.name), body))
}

pub fn merge(invocation: &Invocation, name: &str, stamp: &str) -> Result<Markup> {
    let options = MergeOptions { dry_run: false, shown: Some(stamp.into()) };
    let merged = worktree::merge(invocation, name, &options)?;
    Ok(done("Merged", &merged.worktree, merged.session.as_ref()))
}

pub fn discard(invocation: &Invocation, name: &str, stamp: &str) -> Result<Markup> {
    let discarded = worktree::discard(invocation, name, Some(stamp))?;
    Ok(done("Discarded", &discarded.worktree, Some(&discarded.session)))
}

fn done(verb: &str, listed: &Listed, session: Option<&SessionId>) -> Markup {
    html! {
        p.note.good data-next="/worktrees" {
            (verb) " " (text(&listed.name)) ": " (listed.extent()) "."
            @if let Some(id) = session { " To undo it: " code { "kaizafs undo --session " (id) } }
        }
    }
}

fn address(listed: &Listed) -> String {
    format!("/worktrees/{}", escape(&listed.name))
}

fn paths(paths: &BTreeSet<RelPath>) -> Markup {
    html! { @for path in paths.iter().take(parts::PAGE) { (parts::path(path)) " " } }
}

fn row(name: &str, value: Markup) -> Markup {
    html! { tr { td.quiet { (name) } td.wide { (value) } } }
}

fn facts(listed: &Listed) -> Markup {
    let conflict = |other: &[u8], at| {
        row("Conflicts", html! { span.tag.bad { "with " (text(other)) } " " (paths(at)) })
    };
    html! {
        table {
            (row("Work", html! {
                (listed.extent())
                @if !listed.running.is_empty() { " " span.tag.warn { "running" } }
            }))
            @if let Some(branch) = &listed.branch { (row("Branch", html! { code { (text(branch)) } })) }
            @for (id, purpose) in &listed.plans {
                (row("Plan", html! { (parts::plan_link(*id)) " " (text(purpose)) }))
            }
            @for (command, state) in &listed.checks {
                (row("Check", html! {
                    span.tag.good[*state == CheckState::Passed].bad[*state == CheckState::Failed] {
                        (state.in_words())
                    }
                    " " code { (text(command)) }
                }))
            }
            @if !listed.ignored.is_empty() { (row("Ignored, so not merged", paths(&listed.ignored))) }
            @if !listed.waiting.is_empty() { (row("Waiting, so not merged", paths(&listed.waiting))) }
            @if !listed.conflicts.is_empty() { (conflict(b"this tree", &listed.conflicts)) }
            @for (other, at) in &listed.conflicts_with { (conflict(other.as_ref(), at)) }
            @if let Some(problem) = &listed.problem { (row("Problem", text(problem))) }
        }
    }
}
