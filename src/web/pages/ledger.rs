//! What the last verification found.

use maud::{Markup, html};

use crate::history::Verification;
use crate::types::Result;
use crate::web::Dashboard;
use crate::web::parts::{self, amount, figure, live};
use crate::web::text::text;
use crate::web::verifier::Status;

pub fn verdict(status: &Status) -> Markup {
    html! {
        @match status.last.as_ref().map(|pass| &pass.result) {
            None => span.tag { "verifying" },
            Some(Ok(result)) if result.ok => span.tag.good { "verified" },
            Some(_) => span.tag.bad { "not verified" },
        }
    }
}

pub fn page(dashboard: &Dashboard) -> Result<Markup> {
    let workspace = &dashboard.workspace;
    let status = dashboard.verifier.status();
    let (context, entries) =
        workspace.ledger.lock().map(|locked| (locked.context(), locked.head().seq))?;
    let facts = [
        ("Workspace", workspace.site.root.clone().into_os_string()),
        (
            "Workspace id",
            context.state.trust.map_or("none yet".into(), |it| it.workspace.to_string()).into(),
        ),
        ("Ledger", workspace.ledger.path().into()),
    ];
    Ok(live(
        "Ledger",
        html! {
            p.lead {
                (verdict(&status))
                @if let Some(pass) = &status.last {
                    " as of " (parts::time(pass.time))
                    @let seen = pass.result.as_ref().map_or(entries, |result| result.entries);
                    @let newer = entries.saturating_sub(seen);
                    @if newer > 0 { ", but for " (amount(newer as usize, "newer entry")) }
                    "."
                }
                @if let Some(percent) = status.percent {
                    " " progress max="100" value=(percent) {}
                }
            }
            @if let Some(fault) = &context.fault { (parts::problem(&fault.clone().into())) }
            @match status.last.as_ref().map(|pass| &pass.result) {
                Some(Ok(result)) => (findings(result)),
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
                    ", and repeats them when the ledger changes."
                }
            }
        },
    ))
}

fn findings(result: &Verification) -> Markup {
    let figures = [
        (result.entries, "entry"),
        (result.changes, "change"),
        (result.seals, "seal"),
        (result.statements, "statement"),
        (result.plans as u64, "plan"),
    ];
    html! {
        @if !result.problems.is_empty() {
            div.note.bad #problems { @for problem in &result.problems { p { (problem) } } }
        }
        @if result.continuations > 0 {
            p.note.warn {
                "The ledger was damaged and continued "
                (amount(result.continuations as usize, "time"))
                "; lines may be missing."
            }
        }
        @if result.late > 0 {
            p.note {
                (amount(result.late as usize, "change"))
                " had been accepted before a plan's end, and landed after it."
            }
        }
        @for path in &result.duplicates {
            p.note {
                (parts::path(path)) " is a copy of an approved plan; "
                code { "kaizafs recover" } " removes it."
            }
        }
        div.figures {
            @for (value, name) in figures { div.figure { (figure(value, name)) } }
        }
    }
}
