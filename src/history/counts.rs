//! Changes and refusals over time, by rule and by path.

use std::collections::BTreeMap;

use jiff::{Span, Timestamp, ZonedDateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::ledger::{Outcome, Tally, Topic};
use crate::types::{Context, PlanId, RelPath, Result};
use crate::workspace::Workspace;

const HOURS: i64 = 24;
const DAYS: i64 = 30;
const RULES: u32 = 100;
const PATHS: u32 = 15;

#[derive(Serialize, Deserialize)]
pub struct Counts {
    #[serde(flatten)]
    pub total: Tally,
    /// The last 24 hours of the local clock, oldest first.
    pub hours: Vec<Period>,
    /// The last 30 days.
    pub days: Vec<Period>,
    /// Most refusals first.
    pub rules: Vec<ByRule>,
    pub most_changed: Vec<ByPath>,
    pub most_refused: Vec<ByPath>,
}

#[derive(Serialize, Deserialize)]
pub struct Period {
    pub start: Timestamp,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Serialize, Deserialize)]
pub struct ByRule {
    pub code: String,
    pub rule: Option<String>,
    pub refusals: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ByPath {
    pub path: RelPath,
    #[serde(flatten)]
    pub tally: Tally,
}

pub fn counts(workspace: &Workspace) -> Result<Counts> {
    let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
    let (mut hours, mut days) = periods(&now).context("cannot tell the time")?;
    let index = workspace.ledger.index()?;
    for (time, tally) in index.quarters(days.first().map_or(now.timestamp(), |day| day.start))? {
        // What a clock that ran ahead recorded is in no period yet.
        for periods in [&mut hours, &mut days].into_iter().filter(|_| time <= now.timestamp()) {
            if let Some(period) = periods.iter_mut().rfind(|period| period.start <= time) {
                period.tally += tally;
            }
        }
    }
    let by_rule = |(key, tally): (Vec<u8>, Tally)| {
        let key = String::from_utf8_lossy(&key);
        let (code, rule) = key.split_once(' ').unwrap_or_default();
        let rule = (!rule.is_empty()).then(|| rule.to_owned());
        ByRule { code: code.to_owned(), rule, refusals: tally.refusals }
    };
    let paths = |of| index.most(Topic::Path, of, PATHS).map(by_path);
    Ok(Counts {
        total: index.total(None)?,
        hours,
        days,
        rules: index.most(Topic::Rule, Outcome::Refused, RULES)?.into_iter().map(by_rule).collect(),
        most_changed: paths(Outcome::Ok)?,
        most_refused: paths(Outcome::Refused)?,
    })
}

/// The hours and the days that lead up to `now`, each with an empty tally.
fn periods(now: &ZonedDateTime) -> Result<(Vec<Period>, Vec<Period>), jiff::Error> {
    let empty = |start| Period { start, tally: Tally::default() };
    let hour = now.timestamp().as_second() - i64::from(now.minute()) * 60 - i64::from(now.second());
    let hours = (0..HOURS).rev().map(|ago| Timestamp::from_second(hour - ago * 3600).map(empty));
    let days = (0..DAYS)
        .rev()
        .map(|ago| Ok(empty(now.checked_sub(Span::new().days(ago))?.start_of_day()?.timestamp())));
    Ok((hours.collect::<Result<_, _>>()?, days.collect::<Result<_, jiff::Error>>()?))
}

fn by_path(rows: impl IntoIterator<Item = (Vec<u8>, Tally)>) -> Vec<ByPath> {
    rows.into_iter().map(|(path, tally)| ByPath { path: RelPath::ROOT.join(path), tally }).collect()
}

/// The busiest paths of these plans, sorted by name: of each plan, the `most` that it changed most
/// often and the `most` that were refused most often.
pub fn paths_under(workspace: &Workspace, plans: &[PlanId], most: u32) -> Result<Vec<ByPath>> {
    let index = workspace.ledger.index()?;
    let mut paths = BTreeMap::<_, Tally>::new();
    for topic in plans.iter().copied().map(Topic::PathUnder) {
        let mut own = BTreeMap::from_iter(index.most(topic, Outcome::Ok, most)?);
        own.extend(index.most(topic, Outcome::Refused, most)?);
        for (path, tally) in own {
            *paths.entry(path).or_default() += tally;
        }
    }
    Ok(by_path(paths))
}
