//! How far a plan's task has got: its phases, its last checkpoint and its checklist.

use maud::{Markup, html};

use crate::history::{PhaseState, Task};
use crate::ledger::CheckResult;
use crate::web::parts::{self, amount};
use crate::web::text::text;

const ITEMS: usize = 20;

/// The notice that drift locks the task, if it does.
pub fn lock(task: &Task) -> Markup {
    html! {
        @if let Some(first) = task.drift.first() {
            p.note.bad {
                "Drift in " (parts::path(first))
                @if task.drift.len() > 1 { " and " (amount(task.drift.len() - 1, "other path")) }
                " locks this task. Look at it, and run " code { "kaizafs adopt" } "."
            }
        }
    }
}

pub fn cards(task: &Task) -> Markup {
    html! {
        @if !task.phases.is_empty() {
            section.card #phases {
                h2 { "Phases" }
                table {
                    @for phase in &task.phases {
                        @let is_done = phase.state == PhaseState::Done;
                        @let is_open = phase.state == PhaseState::Open;
                        tr {
                            td {
                                span.tag.good[is_done].accent[is_open] {
                                    (phase.state)
                                }
                            }
                            td.wide {
                                (text(&phase.name)) " " (parts::scope(&phase.scope))
                                @for check in &phase.checks {
                                    br; code.quiet { "$ " (text(check)) }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if let Some(last) = &task.checkpoint {
            section.card #checkpoint {
                h2 {
                    "Last checkpoint"
                    a href={ "#/feed/" (last.seq) } { code { (last.id.short()) } }
                }
                table {
                    tr {
                        td { span.tag { (last.detail.occasion.to_string().replace('_', " ")) } }
                        td.wide {
                            @if let Some(phase) = &last.detail.phase { "in phase " (text(phase)) }
                        }
                        td.number.quiet { (parts::time(last.timestamp)) }
                    }
                    @for check in &last.detail.checks { (check_row(check)) }
                }
            }
        }
        @let items = task.ticked + task.outstanding.len();
        @if items > 0 {
            section.card #checklist {
                h2 { "Checklist" span { (task.ticked) " of " (items) " ticked" } }
                @for item in task.outstanding.iter().take(ITEMS) { p.entry { "☐ " (text(item)) } }
                @if let Some(rest @ [_, ..]) = task.outstanding.get(ITEMS..) {
                    details {
                        summary.entry { (rest.len()) " more" }
                        @for item in rest { p.entry { "☐ " (text(item)) } }
                    }
                }
            }
        }
    }
}

pub fn check_row(check: &CheckResult) -> Markup {
    html! {
        tr {
            td {
                @match check.status {
                    Some(0) => span.tag.good { "passed" },
                    Some(status) => span.tag.bad { "exit " (status) },
                    None => span.tag.bad { "timed out" },
                }
            }
            td.wide { code { (text(&check.command)) } }
            td.number.quiet { (format!("{:.1} s", check.millis as f64 / 1000.0)) }
        }
    }
}
