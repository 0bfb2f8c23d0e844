//! Content rules: does a change add a stub, a secret or a breach of a project rule?
//!
//! A [`scan`] reads a file once, in order, and logs every hit. What a change adds is the new
//! content's hits less the old content's ([`added`]). No hit depends on what follows it, so the
//! verdict on part of a file never disagrees with the verdict on all of it.

/// A regular expression over bytes, built when it is first needed.
macro_rules! regex {
    ($($part:literal)+) => {{
        static REGEX: std::sync::LazyLock<regex::bytes::Regex> =
            std::sync::LazyLock::new(|| $crate::inspect::built_in_regex(concat!($($part),+)));
        &*REGEX
    }};
}

mod added;
mod builtin;
mod excerpt;
mod gitleaks;
mod hit;
mod language;
mod pattern;
mod progress;
mod rules;
mod scan;
mod secrets;
mod source;
mod utf16;

use serde::Serialize;

use crate::types::{Code, Content, RelPath};
pub use language::is_test;
pub use progress::Progress;
pub use rules::Rules;

/// One file before and after.
pub struct Change<'a> {
    pub path: &'a RelPath,
    /// Differs from `path` for a move.
    pub old_path: &'a RelPath,
    /// Empty for a new file.
    pub old: &'a dyn Content,
    pub new: &'a dyn Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Warn,
    Refuse,
}

/// Something that a change adds and a rule objects to. No field holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub rule: String,
    pub action: Action,
    /// Counted from 1.
    pub line: u64,
    pub excerpt: Option<String>,
    pub reason: String,
    pub hint: String,
}

/// The first private key or provider's token in `text`.
pub fn find_secret(text: &[u8]) -> Option<Finding> {
    let secret = secrets::find(text).next()?;
    let before = text.get(..secret.range.start)?;
    let line = memchr::memchr_iter(b'\n', before).count() as u64 + 1;
    let rule = rules::Rule::built_in(secret.rule);
    Some(rule.finding(Action::Refuse, Some(secret.name), line, None))
}

#[expect(clippy::expect_used, reason = "the patterns are literals, and the tests build each one")]
fn built_in_regex(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::RegexBuilder::new(pattern).unicode(false).build().expect("a built-in pattern")
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The part of `bytes` in `range`; empty where the range is not inside it.
fn part<R>(bytes: &[u8], range: R) -> &[u8]
where
    R: std::slice::SliceIndex<[u8], Output = [u8]>,
{
    bytes.get(range).unwrap_or_default()
}

/// The line of `text` that holds `at`, without its newline.
fn line_around(text: &[u8], at: usize) -> std::ops::Range<usize> {
    let start = memchr::memrchr(b'\n', part(text, ..at)).map_or(0, |newline| newline + 1);
    start..memchr::memchr(b'\n', part(text, at..)).map_or(text.len(), |newline| at + newline)
}
