//! Changes and refusals over time, by rule and by path.

use maud::{Markup, html};

use crate::history::{self, ByPath};
use crate::ledger::Tally;
use crate::types::Result;
use crate::web::Dashboard;
use crate::web::chart::{over_time, share};
use crate::web::parts::{self, amount, live, number};
use crate::web::query::escape;
use crate::web::text::text;

pub fn page(dashboard: &Dashboard) -> Result<Markup> {
    let counts = history::counts(&dashboard.workspace)?;
    let most = counts.rules.first().map_or(0, |rule| rule.refusals);
    Ok(live(
        "Counts",
        html! {
            p.lead {
                (amount(counts.total.changes as usize, "change")) " and "
                (amount(counts.total.refusals as usize, "refusal")) " since the ledger began."
            }
            div.columns.even {
                section.card {
                    h2 { "By hour" span { "the last 24" } } (over_time(&counts.hours, "%R"))
                }
                section.card {
                    h2 { "By day" span { "the last 30" } } (over_time(&counts.days, "%b %-d"))
                }
            }
            section.card #rules {
                h2 { "Refusals by rule" }
                table {
                    @for rule in &counts.rules {
                        tr {
                            td { code { (rule.code) } }
                            td { code.quiet { (text(rule.rule.as_deref().unwrap_or_default())) } }
                            td.wide { (share("refusals", rule.refusals, most)) }
                            td.number { (number(rule.refusals)) }
                        }
                    }
                }
                @if counts.rules.is_empty() { p.empty { "Nothing has been refused." } }
            }
            div.columns.even {
                section.card #changed {
                    h2 { "Changes by path" }
                    (paths(&counts.most_changed, "ok", "changes", |tally| tally.changes))
                }
                section.card #refused {
                    h2 { "Refusals by path" }
                    (paths(&counts.most_refused, "refused", "refusals", |tally| tally.refusals))
                }
            }
        },
    ))
}

fn paths(rows: &[ByPath], result: &str, class: &str, of: fn(Tally) -> u64) -> Markup {
    let most = rows.first().map_or(0, |row| of(row.tally));
    html! {
        table {
            @for row in rows {
                tr {
                    td.wide {
                        a.row href={ "#/feed?result=" (result) "&path=" (escape(&row.path)) } {
                            (parts::path(&row.path))
                        }
                    }
                    td { (share(class, of(row.tally), most)) }
                    td.number { (number(of(row.tally))) }
                }
            }
        }
        @if rows.is_empty() { p.empty { "None yet." } }
    }
}
