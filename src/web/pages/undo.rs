//! What undoing a plan would do, and the buttons that do it.

use maud::{Markup, html};

use super::plans::ask_first;
use crate::history::{self, Target};
use crate::ops::history::undo::verb;
use crate::state::Standing;
use crate::types::Result;
use crate::web::Dashboard;
use crate::web::offers::Offer;
use crate::web::parts::{self, amount, fixed, signing};
use crate::web::query::Query;

pub fn page(dashboard: &Dashboard, standing: &Standing, query: &Query) -> Result<Markup> {
    if let Some(question) = ask_first(dashboard, standing, "undo", query)? {
        return Ok(question);
    }
    let id = standing.id();
    let title = format!("Undo: {}", standing.plan().purpose);
    let preview = history::preview(&dashboard.workspace, &Target::Plan(id))?;
    let steps = &preview.reversal.steps;
    let later = preview.later_work.len();
    if steps.is_empty() {
        let nothing =
            html! { p.lead { "Nothing is left to undo of plan " (parts::plan_link(id)) "." } };
        return Ok(fixed(title, nothing));
    }
    let shown = html! {
        p.lead {
            "This puts " (amount(steps.len(), "path")) " back as before plan "
            (parts::plan_link(id))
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
            button.primary data-act={ "undo/" (number) } { "Undo" }
        } @else {
            button.primary data-act={ "undo-keeping/" (number) } { "Undo, but keep later work" }
            button.danger data-act={ "undo-overwriting/" (number) } { "Undo, and overwrite it" }
        }
    };
    Ok(fixed(title, html! { (shown) (signing(dashboard, buttons)) }))
}
