//! What the last verification found.

use maud::{Markup, html};

use crate::history::Verification;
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
    let (workspace, progress) = (&dashboard.workspace, dashboard.verifier.progress());
    let (law, entries) = workspace.lock().map(|locked| (locked.law(), locked.head().seq))?;
    let facts = [
        ("Workspace", workspace.site.root.clone().into_os_string()),
        (
            "Workspace id",
            law.state.trust.map_or("none yet".into(), |it| it.workspace.to_string()).into(),
        ),
        ("Ledger", workspace.ledger_path().into()),
    ];
    Ok(live(
        "Ledger",
        html! {
            p.lead {
                (verdict(&progress))
                @if let Some(pass) = &progress.last {
                    " as of " (parts::time(pass.time))
                    @let seen = pass.found.as_ref().map_or(entries, |found| found.entries);
                    @let newer = entries.saturating_sub(seen);
                    @if newer > 0 { ", but for " (amount(newer as usize, "newer entry")) }
                    "."
                }
                @if let Some(percent) = progress.percent {
                    " " progress max="100" value=(percent) {}
                }
            }
            @if let Some(fault) = &law.fault { (parts::problem(&fault.clone().into())) }
            @match progress.last.as_ref().map(|pass| &pass.found) {
                Some(Ok(found)) => (findings(found)),
                Some(Err(error)) => (parts::problem(error)),
                None => {},
            }
            section.card {
                table {
                    @for (name, value) in facts {
                        tr { th { (name) } td.wide { code { (text(value.as_encoded_bytes())) } } }
                    }
                }
            }
            div.actions {
                button data-act="verify" { "Verify again" }
                span.quiet {
                    "It makes the checks of " code { "kaizafs verify" }
                    ", and repeats them as the ledger grows."
                }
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
                "The ledger was damaged and continued "
                (amount(found.continuations as usize, "time"))
                "; lines may be missing."
            }
        }
        @if found.late > 0 {
            p.note {
                (amount(found.late as usize, "change"))
                " had been accepted before a plan's end, and landed after it."
            }
        }
        @for path in &found.duplicates {
            p.note {
                (parts::path(path)) " is a copy of an approved plan; "
                code { "kaizafs recover" } " removes it."
            }
        }
        div.figures {
            @for (value, name) in figures { div.figure { b { (number(value)) } (name) } }
        }
    }
}
