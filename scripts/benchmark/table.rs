//! Markdown rows of medians.

use std::time::Duration;

pub fn rounds() -> usize {
    std::env::var("BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap())
}

pub fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// The median in milliseconds, and half the distance from the fastest to the slowest.
pub fn cell(times: &mut [Duration]) -> String {
    times.sort();
    let ms = |time: &Duration| time.as_secs_f64() * 1000.0;
    let (median, spread) =
        (ms(&times[times.len() / 2]), (ms(&times[times.len() - 1]) - ms(&times[0])) / 2.0);
    let digits = usize::from(median < 20.0);
    format!("{median:.digits$} ±{spread:.digits$}")
}
