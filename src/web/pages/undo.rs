//! What undoing a plan or a session would do, and the buttons that do it.

use maud::{Markup, html};

use super::plans::ask_first;
use super::sessions;
use crate::history::{self, Preview, Target};
use crate::ops::history::sessions::Sessions;
use crate::ops::history::undo::verb;
use crate::state::Standing;
use crate::types::{Digest, PlanId, Result, SessionId};
use crate::web::Dashboard;
use crate::web::offers::Offer;
use crate::web::parts::{self, amount, fixed, signing};
use crate::web::query::{Query, escape};

pub fn of_plan(dashboard: &Dashboard, standing: &Standing, query: &Query) -> Result<Markup> {
    if let Some(question) = ask_first(dashboard, standing, "undo", query)? {
        return Ok(question);
    }
    let id = standing.id();
    let preview = history::preview(&dashboard.workspace, &Target::Plan(id))?;
    let subject = html! { "plan " (parts::plan_link(id)) };
    let title = format!("Undo: {}", standing.plan().purpose);
    page(dashboard, &title, subject, (id, preview), None)
}

pub fn of_session(dashboard: &Dashboard, id: &SessionId) -> Result<Markup> {
    let brief = Sessions::new(&dashboard.workspace, &[])?.brief_of(id)?;
    let preview = history::preview(&dashboard.workspace, &Target::Session(id.clone()))?;
    let subject = html! { "session " (parts::session_link(id)) };
    let title = format!("Undo: {}", sessions::title(&brief));
    let plan = brief.plans.first().copied().unwrap_or(PlanId(Digest::default()));
    page(dashboard, &title, subject, (plan, preview), Some(format!("/sessions/{}", escape(id))))
}

/// Shows an undo. Afterwards the tab goes to the page `back`, or else to the plan's.
fn page(
    dashboard: &Dashboard,
    title: &str,
    subject: Markup,
    (id, preview): (PlanId, Preview),
    back: Option<String>,
) -> Result<Markup> {
    let steps = &preview.reversal.steps;
    let later = preview.later_work.len();
    if steps.is_empty() {
        let nothing = html! { p.lead { "Nothing is left to undo of " (subject) "." } };
        return Ok(fixed(title, nothing));
    }
    let shown = html! {
        p.lead {
            "This puts " (amount(steps.len(), "path")) " back as before " (subject)
            ". The store keeps what is there now."
        }
        section.card {
            table {
                @for step in steps {
                    tr {
                        td { span.tag { (verb(step)) } }
                        td.wide { (parts::path(&step.path)) }
                        td {
                            @if preview.later_work.contains(&step.path) {
                                span.tag.warn { "later work" }
                            }
                        }
                    }
                }
            }
        }
        @if later > 0 {
            p.note.warn { "Something else has changed " (amount(later, "path")) " since." }
        }
    };
    let number = dashboard.offers.make(Offer::Undo(id, preview));
    let buttons = html! {
        @if later == 0 {
            button.primary data-act={ "undo/" (number) } data-back=[&back] { "Undo" }
        } @else {
            button.primary data-act={ "undo-keeping/" (number) } data-back=[&back] { "Undo, but keep later work" }
            button.danger data-act={ "undo-overwriting/" (number) } data-back=[&back] { "Undo, and overwrite it" }
        }
    };
    Ok(fixed(title, html! { (shown) (signing(dashboard, buttons)) }))
}
