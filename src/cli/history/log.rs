//! `log`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::log_lines::LogLines;
use crate::cli::terminal::follow;
use crate::cli::{Context, Exit};
use crate::ledger::{Filter, Outcome};
use crate::ops::plans;
use crate::plan;
use crate::types::{InputError, Result};

#[derive(Clone, Copy, ValueEnum)]
enum Wanted {
    Ok,
    Refused,
}

/// List what has happened, oldest first
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs log --result refused --path src/")]
pub struct Log {
    /// Only under this plan, and those that it replaced or that replaced it
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Only at or below this path
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only by this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// From the ledger of this device, as far as it is synced
    #[arg(long, value_name = "ID", conflicts_with = "follow")]
    device: Option<String>,
    /// Only with this result
    #[arg(long, ignore_case = true)]
    result: Option<Wanted>,
    /// Only from this time on: a date, a date and time, or how long ago, as in 2h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Go on printing entries as they are added
    #[arg(long, short)]
    follow: bool,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Give each entry of a git step a line, as JSON always does
    #[arg(long)]
    unfold: bool,
}

impl Log {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let mut filter = Filter {
            since: self.since.map(|text| time(&text, Time::MIN)).transpose()?,
            until: self.until.map(|text| time(&text, Time::MAX)).transpose()?,
            path: self.path.map(|path| invocation.locate(&path)).transpose()?,
            session_prefix: self.session.map(|id| id.to_ascii_lowercase()),
            result: self.result.map(|wanted| {
                if matches!(wanted, Wanted::Ok) { Outcome::Ok } else { Outcome::Refused }
            }),
            last: self.last,
            ..Filter::default()
        };
        let mut out = BufWriter::new(io::stdout().lock());
        loop {
            // A plan may be widened while it is followed.
            filter.plans = plans::lineage(workspace, self.plan.as_deref())?;
            let (end, seq) =
                workspace.ledger.lock().map(|locked| (locked.end(), locked.head().seq))?;
            filter.before_seq = self.follow.then_some(seq + 1);
            let mut lines = LogLines::new(workspace, !self.unfold);
            for line in workspace.mirrors.find_of(self.device.as_deref(), &filter)? {
                let line = line?;
                if context.out.json {
                    out.write_all(&line.text)?;
                    writeln!(out)?;
                } else if let Ok(entry) = line.entry() {
                    lines.add(&mut out, entry)?;
                }
            }
            lines.finish(&mut out)?;
            out.flush()?;
            if !self.follow {
                return Ok(Exit::Done);
            }
            filter.after_seq = Some(seq);
            filter.last = None;
            follow::until_news(workspace, end, Duration::MAX)?;
        }
    }
}

/// Parses a time. A date alone is taken at the time of day `usual`, and a time with no offset is
/// local, as the log shows it.
fn time(text: &str, usual: Time) -> Result<Timestamp, InputError> {
    let text = text.trim();
    let zone = TimeZone::system();
    let ago = |span: jiff::Span| {
        Timestamp::now().to_zoned_datetime(zone.clone()).checked_sub(span.abs()).ok()
    };
    let written = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let moment = pieces.date().to_datetime(pieces.time().unwrap_or(usual));
        pieces.to_numeric_offset().map_or(zone.clone(), TimeZone::fixed).to_timestamp(moment).ok()
    };
    let found = written(text)
        .or_else(|| text.parse().ok().and_then(ago).map(|then| then.timestamp()))
        .or_else(|| {
            let respelled = plan::respell_date(text)?;
            let is_utc = ["UTC", "GMT", "Z"].iter().any(|zone| text.ends_with(zone));
            let has_offset = text.contains(" +") || text.contains(" -");
            written(if is_utc || has_offset { &respelled } else { respelled.trim_end_matches('Z') })
        });
    found.ok_or_else(|| {
        InputError::new(format!("`{text}` is not a time"))
            .hint("Write it as 2027-01-04, '2027-01-04 10:30', or how long ago: 90m, 2h, 3d.")
    })
}
