//! Where a hit is, for a person: its line's number and text, with no secret in it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::rules::Matcher;
use super::scan::{MARGIN, Subject};
use super::secrets;
use super::text::{line_around, part};

const MAX_EXCERPT_BYTES: usize = 160;
const READ_BYTES: u64 = 256 << 10;

/// Finds the line numbers and excerpts of offsets. It remembers them, so that asking again as the
/// file grows costs nothing.
#[derive(Default)]
pub struct Locations {
    lines: BTreeMap<u64, u64>,
    excerpts: BTreeMap<u64, Option<String>>,
}

impl Locations {
    /// Forgets what depends on the bytes from `offset` on.
    pub fn rewind(&mut self, offset: u64) {
        self.lines.split_off(&offset);
        self.excerpts.split_off(&offset.saturating_sub(MARGIN));
    }

    pub fn line(&mut self, subject: &Subject, offset: u64) -> io::Result<u64> {
        let (&from, &(mut line)) = self.lines.range(..=offset).next_back().unwrap_or((&0, &1));
        for start in (from..offset).step_by(READ_BYTES as usize) {
            let block = subject.read(start..offset.min(start + READ_BYTES))?;
            line += memchr::memchr_iter(b'\n', &block).count() as u64;
        }
        self.lines.insert(offset, line);
        Ok(line)
    }

    /// The text of the line at `offset`, or `None` if it has a secret. Unless the file is `closed`,
    /// an unfinished last word is left out, since it may be the first part of one.
    pub fn excerpt(
        &mut self,
        subject: &Subject,
        offset: u64,
        closed: bool,
    ) -> io::Result<Option<String>> {
        if let Some(known) = self.excerpts.get(&offset) {
            return Ok(known.clone());
        }
        let base = offset.saturating_sub(MARGIN);
        let text = subject.read(base..offset + MARGIN)?;
        let at = (offset - base) as usize;
        let line = line_around(&text, at);
        let complete = line.end < text.len() || text.len() - at == MARGIN as usize;
        let excerpt = if holds_secret(subject, &text, &line)? {
            None
        } else {
            let mut shown = part(&text, line.clone());
            if !complete && !closed {
                let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+/.=".contains(byte);
                shown = part(
                    shown,
                    ..shown.iter().rposition(|byte| !is_token(byte)).map_or(0, |end| end + 1),
                );
            }
            Some(shorten(shown, at - line.start))
        };
        if complete {
            self.excerpts.insert(offset, excerpt.clone());
        }
        Ok(excerpt)
    }
}

/// Whether a secret overlaps the line. It stays out of notices even where its rule is off.
fn holds_secret(subject: &Subject, text: &[u8], line: &Range<usize>) -> io::Result<bool> {
    if secrets::find(text)
        .any(|found| found.range.start <= line.end && line.start < found.range.end)
    {
        return Ok(true);
    }
    for rule in &subject.rules.all {
        if let Matcher::Gitleaks(gitleaks) = &rule.matcher
            && !gitleaks.find(&subject.kind.path, part(text, line.clone()))?.is_empty()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Cuts a line to the part around `at`, and masks what looks like a key.
fn shorten(line: &[u8], at: usize) -> String {
    let start =
        if line.len() > MAX_EXCERPT_BYTES { at.saturating_sub(MAX_EXCERPT_BYTES / 4) } else { 0 };
    let end = line.len().min(start + MAX_EXCERPT_BYTES);
    // The later lines of a private key match no rule, but look like this.
    let mut line = line.to_vec();
    let runs: Vec<_> =
        regex!("[A-Za-z0-9+/]{32,}").find_iter(&line).map(|run| run.range()).collect();
    for run in runs {
        if let Some(run) = line.get_mut(run).filter(|run| run.iter().any(u8::is_ascii_digit)) {
            run.fill(b'*');
        }
    }
    let shown = String::from_utf8_lossy(part(&line, start..end));
    let before = if start > 0 { "…" } else { "" };
    let after = if end < line.len() { "…" } else { "" };
    format!("{before}{}{after}", shown.trim_start_matches('\u{feff}').trim_end())
}
