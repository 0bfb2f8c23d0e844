//! Slicing and matching bytes, as all the rules do.

/// Compiles one of kaizafs's own patterns.
#[expect(clippy::expect_used, reason = "the patterns are literals, and the tests build each one")]
pub fn built_in_regex(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::RegexBuilder::new(pattern).unicode(false).build().expect("a built-in pattern")
}

pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The part of `bytes` in `range`; empty where the range is not inside it.
pub fn part<R>(bytes: &[u8], range: R) -> &[u8]
where
    R: std::slice::SliceIndex<[u8], Output = [u8]>,
{
    bytes.get(range).unwrap_or_default()
}

/// The line of `text` that holds `at`, without its newline.
pub fn line_around(text: &[u8], at: usize) -> std::ops::Range<usize> {
    let start = memchr::memrchr(b'\n', part(text, ..at)).map_or(0, |newline| newline + 1);
    start..memchr::memchr(b'\n', part(text, at..)).map_or(text.len(), |newline| at + newline)
}

/// The regex crate's error on one line. That crate draws the pattern over several, and ends with
/// the cause.
pub fn regex_fault(report: &str) -> String {
    let cause = report.lines().next_back().unwrap_or(report).trim_start_matches("error: ");
    format!("not a regular expression ({cause})")
}
