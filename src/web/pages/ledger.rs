//! What the last verification found.

use maud::{Markup, html};

use crate::history::Verification;
use crate::ops::status;
use crate::types::Result;
use crate::web::Dashboard;
use crate::web::parts::{self, amount, live, number};
use crate::web::text::text;
use crate::web::verifier::Progress;

pub fn verdict(progress: &Progress) -> Markup {
    html! {
        @match progress.last.as_ref().map(|pass| &pass.found) {
            None => span.tag { "verifying" },
            Some(Ok(found)) if found.ok => span.tag.good { "verified" },
            Some(_) => span.tag.bad { "not verified" },
        }
    }
}

pub fn page(dashboard: &Dashboard) -> Result<Markup> {
    let (status, progress) = (dashboard.ask(status::Ask)?, dashboard.verifier.progress());
    Ok(live(
        "Ledger",
        html! {
            p.lead {
                (verdict(&progress))
                @if let Some(pass) = &progress.last {
                    " as of " (parts::time(pass.time))
                    @let newer = pass.found.as_ref().map_or(0, |it| status.entries.saturating_sub(it.entries));
                    @if newer > 0 { ", but for " (amount(newer as usize, "newer entry")) }
                    "."
                }
                @if let Some(percent) = progress.percent { " " progress max="100" value=(percent) {} }
            }
            @for problem in &status.problems {
                p.note.bad { (text(problem)) " Writes are refused until " code { "kaizafs recover" } "." }
            }
            @match progress.last.as_ref().map(|pass| &pass.found) {
                Some(Ok(found)) => (findings(found)),
                Some(Err(error)) => (parts::problem(error)),
                None => {},
            }
            section.card {
                table {
                    @for (name, value) in [
                        ("Workspace", status.workspace),
                        ("Workspace id", status.trust.map_or("none yet".into(), |id| id.to_string())),
                        ("Ledger", status.ledger),
                    ] {
                        tr { th { (name) } td.wide { code { (value) } } }
                    }
                }
            }
            div.actions {
                button data-act="verify" { "Verify again" }
                span.quiet { "It makes the checks of " code { "kaizafs verify" } ", and repeats them as the ledger grows." }
            }
        },
    ))
}

fn findings(found: &Verification) -> Markup {
    let figures = [
        (found.entries, "entries"),
        (found.changes, "changes"),
        (found.seals, "seals"),
        (found.statements, "statements"),
        (found.plans as u64, "plans"),
    ];
    html! {
        @if !found.problems.is_empty() {
            div.note.bad #problems { @for problem in &found.problems { p { (problem) } } }
        }
        @if found.continuations > 0 {
            p.note.warn {
                "The ledger was damaged and continued " (amount(found.continuations as usize, "time"))
                "; lines may be missing."
            }
        }
        @if found.late > 0 {
            p.note { (amount(found.late as usize, "change")) " had been accepted before a plan's end, and landed after it." }
        }
        @for path in &found.duplicates {
            p.note { (parts::path(path)) " is a copy of an approved plan; " code { "kaizafs recover" } " removes it." }
        }
        div.figures { @for (value, name) in figures { div.figure { b { (number(value)) } (name) } } }
    }
}
