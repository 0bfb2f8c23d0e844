//! The dates in a header.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::types::InputError;

/// Reads ISO 8601. A date alone is taken at `usual`, and a time without an offset as UTC.
pub fn read(text: &str, usual: Time) -> Result<Timestamp, InputError> {
    let refuse = |why: &dyn std::fmt::Display| {
        InputError::new(format!("`{text}` is not an ISO 8601 date: {why}"))
            .hint("Write it as 2027-01-04 or 2027-01-04T10:30:00Z.")
    };
    let pieces = Pieces::parse(text).map_err(|why| refuse(&why))?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return Err(refuse(&"a time zone's name needs its offset"));
    }
    let moment = pieces.date().to_datetime(pieces.time().unwrap_or(usual));
    offset.unwrap_or(Offset::UTC).to_timestamp(moment).map_err(|why| refuse(&why))
}

/// The ISO 8601 spelling of a date that is written another way, if it has only one reading.
pub fn respell(text: &str) -> Option<String> {
    const DATES: [&str; 13] = [
        "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y",
        "%m-%d-%Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%d-%b-%Y",
    ];
    const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    if let Ok(moment) = jiff::fmt::rfc2822::parse(text) {
        return Some(moment.timestamp().to_string());
    }
    // As `git log --date=iso` prints it.
    let joined = text.replace(" +", "+").replace(" -", "-");
    if read(&joined, Time::MIN).is_ok() {
        return Some(joined);
    }
    let text = text.replace(',', " ");
    let mut words: Vec<&str> = text.split_whitespace().collect();
    words.pop_if(|zone| matches!(*zone, "UTC" | "GMT" | "Z"));
    let time_at = words.iter().position(|word| word.contains(':')).unwrap_or(words.len());
    let (date, time) = words.split_at_checked(time_at)?;
    let date = date.join(" ");
    let time = time.join(" ");

    let readings = DATES.iter().filter_map(|form| Date::strptime(form, &date).ok());
    let mut readings = readings.filter(|date| date.year() >= 1000);
    let date = readings.next().filter(|first| readings.all(|other| other == *first))?;
    if time.is_empty() {
        return Some(date.to_string());
    }
    let time = TIMES.iter().find_map(|form| Time::strptime(form, &time).ok())?;
    Some(format!("{date}T{time}Z"))
}

/// With milliseconds, so that two proposals for the same thing get different ids.
pub fn stamp(now: Timestamp) -> String {
    format!("{now:.3}")
}
