//! Tests' assertions: which of them can no longer fail, and how a change has altered the others.
//!
//! These need a syntax tree of the whole file, so they are not part of the one-pass scan.

mod compare;
mod constant;
mod flow;
mod read;
mod rule;

pub use compare::{Alteration, AlteredTest, altered_tests};
pub(super) use rule::Search;

/// The largest test file that is parsed.
const LARGEST_TEST_FILE: u64 = 512 << 10;

/// Why an assertion cannot fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Flaw {
    Constant,
    /// It compares a value with itself, which is sound only in a test of equality.
    Tautology,
    Swallowed,
    Unreachable,
    CommentedOut,
}

#[derive(Clone, Debug)]
struct Assertion {
    /// The names of the test and of the groups around it.
    test: String,
    /// Its source, on one line.
    text: String,
    /// A hash of its source that ignores formatting.
    key: u64,
    offset: usize,
    flaw: Option<Flaw>,
}

/// What a test file holds.
#[derive(Default)]
struct TestFile {
    assertions: Vec<Assertion>,
    /// Every named function and group, with or without assertions.
    tests: Vec<String>,
    /// Each run of comments with its offset, without markers and white space.
    comments: Vec<(usize, String)>,
    has_syntax_error: bool,
}
