//! Files with the number of lines that a change adds and removes.

use std::io::{self, Write};

use super::colour::OUT;
use crate::history::{FileStat, LineCounts};
use crate::types::count;

/// The widest that the column of paths gets. A longer path pushes its own numbers aside.
const WIDEST: usize = 60;

/// Writes a line for each of `files`, which are the first of `total`, and then their sum.
pub fn write_stat(out: &mut dyn Write, files: &[FileStat], total: usize) -> io::Result<()> {
    let in_words = |LineCounts { added, removed }| {
        format!("{} {}", OUT.good(format_args!("+{added}")), OUT.bad(format_args!("-{removed}")))
    };
    let widths = files.iter().map(|file| file.path.to_string().chars().count());
    let width = widths.max().unwrap_or_default().min(WIDEST);
    for file in files {
        let lines = file.lines.map_or("binary, or not stored".into(), in_words);
        let what = if file.what == "changed" { String::new() } else { format!(" ({})", file.what) };
        writeln!(out, " {:width$} | {lines}{what}", file.path.to_string())?;
    }
    let changed = count(total, "file");
    match total.saturating_sub(files.len()) {
        0 if files.is_empty() => writeln!(out, " {changed} changed"),
        0 => writeln!(out, " {changed} changed, {}", in_words(LineCounts::sum(files))),
        more => writeln!(out, " and {more} more, which `diff --stat` lists: {changed} changed"),
    }
}
