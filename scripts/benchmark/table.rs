//! Markdown rows of medians.

use std::time::{Duration, Instant};

/// A row begins no further round once it has had this long for each that was asked for.
const ROUND: Duration = Duration::from_secs(8);

/// The numbers of a row's rounds.
pub fn rounds() -> impl Iterator<Item = usize> {
    let most: u32 = std::env::var("BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let start = Instant::now();
    (0..most as usize).take_while(move |_| start.elapsed() < ROUND * most)
}

pub fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// The median in milliseconds, and half the distance from the fastest to the slowest.
pub fn cell(times: &[Duration]) -> String {
    let mut ms: Vec<_> = times.iter().map(|time| time.as_secs_f64() * 1000.0).collect();
    ms.sort_by(f64::total_cmp);
    let Some(last) = ms.len().checked_sub(1) else { return "-".into() };
    let median = f64::midpoint(ms[last / 2], ms[ms.len() / 2]);
    let digits = usize::from(median < 20.0);
    match last {
        0 => format!("{median:.digits$}"),
        _ => format!("{median:.digits$} ±{:.digits$}", (ms[last] - ms[0]) / 2.0),
    }
}
