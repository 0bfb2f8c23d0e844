//! Bars, as SVG: the page's policy allows no inline style.

use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::parts::{amount, figure, number};
use crate::history::Period;
use crate::ledger::Tally;

/// A bar's length. Anything above zero gets enough to be seen.
fn percent(part: u64, whole: u64) -> f64 {
    let least = if part > 0 { 3.0 } else { 0.0 };
    (part as f64 * 100.0 / whole.max(1) as f64).max(least)
}

/// Changes above refusals, each on a scale of its own. `label` is a `strftime` format.
pub fn over_time(periods: &[Period], label: &str) -> Markup {
    let zone = TimeZone::system();
    let name =
        |period: &Period| period.start.to_zoned_datetime(zone.clone()).strftime(label).to_string();
    let series = |noun: &str, of: fn(Tally) -> u64| {
        let values = || periods.iter().map(|period| of(period.tally));
        let most = values().max().unwrap_or_default();
        let sum: u64 = values().sum();
        html! {
            p.legend { span { (figure(sum, noun)) } span { "peak " (number(most)) } }
            svg.{ (noun) "s" } viewBox={ "0 0 " (periods.len() * 10) " 100" } preserveAspectRatio="none"
                role="img" aria-label=(amount(sum as usize, noun)) {
                @for (at, period) in periods.iter().enumerate() {
                    @let height = percent(of(period.tally), most);
                    g {
                        title { (name(period)) ": " (number(of(period.tally))) }
                        rect.slot x=(at * 10 + 1) width="8" height="100" {}
                        rect x=(at * 10 + 1) width="8" y=(100.0 - height) height=(height) {}
                    }
                }
            }
        }
    };
    html! {
        div.chart {
            (series("change", |tally| tally.changes))
            (series("refusal", |tally| tally.refusals))
            p.axis {
                @for period in [periods.first(), periods.get(periods.len() / 2), periods.last()] {
                    span { (period.map(name).unwrap_or_default()) }
                }
            }
        }
    }
}

/// One bar in a table. `class` is `changes` or `refusals`.
pub fn share(class: &str, part: u64, most: u64) -> Markup {
    html! {
        svg.share.(class) viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            rect width=(percent(part, most)) height="1" {}
        }
    }
}
