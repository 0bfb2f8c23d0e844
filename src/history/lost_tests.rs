//! What a change does to the tests that a file had.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Serialize;

use crate::inspect::{self, Alteration, AlteredTest};
use crate::ledger::Step;
use crate::types::RelPath;

/// How the common test frameworks begin a test.
static TEST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let starts = r#"#\[(\w+::)*test\b|(async )?def test|func Test|@Test\b|\[(Fact|Theory|Test)\b|TEST(_F|_P)?\(|(it|test)(\.\w+)?[ (]['"`]"#;
    Regex::new(&format!(r"(?m-u)^[ \t]*({starts})")).ok()
});

/// One way in which a test asks for less than it did, or for something else.
#[derive(Serialize)]
pub struct Weakened {
    pub path: RelPath,
    pub what: String,
    pub count: u64,
    /// The test, and its assertion before and after.
    #[serde(flatten)]
    pub assertion: Option<AlteredTest>,
}

/// What one change does to one file of tests.
pub struct TestChange {
    step: Step,
    /// How many tests it had, and has.
    counts: [usize; 2],
    /// `None` if its assertions cannot be read.
    altered: Option<Vec<AlteredTest>>,
    /// Its old text and its new, with single spaces.
    words: [String; 2],
}

impl TestChange {
    /// `old` and `new` are the file's texts, where they are known. `None` if it holds no tests.
    pub fn of(step: &Step, old: Option<&[u8]>, new: Option<&[u8]>) -> Option<Self> {
        let old = old.or(step.before.is_none().then_some(b""));
        let new = new.or(step.after.is_none().then_some(b""));
        let count = |text: Option<&[u8]>| {
            TEST.as_ref().zip(text).map_or(0, |(it, text)| it.find_iter(text).count())
        };
        let counts = [count(old), count(new)];
        let is_rust = step.path.name().ends_with(b".rs");
        let is_code = inspect::are_in_one_language(&step.path, &step.path);
        if !(is_code && inspect::is_test(&step.path) || is_rust && counts != [0, 0]) {
            return None;
        }
        let altered = match old.zip(new) {
            Some((b"", _)) => Some(Vec::new()),
            texts => texts.and_then(|(old, new)| inspect::altered_tests(&step.path, old, new)),
        };
        let words = [old, new].map(|text| {
            let text = String::from_utf8_lossy(text.unwrap_or_default());
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        });
        let counts = if new.is_some() { counts } else { [0, 0] };
        Some(Self { step: step.clone(), counts, altered, words })
    }

    /// Its path, if tests that it had may have changed without that being seen.
    pub fn unread(&self) -> Option<&RelPath> {
        (self.altered.is_none() && self.step.after.is_some()).then_some(&self.step.path)
    }

    /// Whether it gains an assertion, together with the name of the test that made it.
    fn gains(&self, lost: &AlteredTest) -> bool {
        let name = lost.test.rsplit(" > ").next().unwrap_or_default();
        let is_gained = |text: &str| {
            let [old, new] = self.words.each_ref().map(|words| words.matches(text).count());
            new > old
        };
        !name.is_empty() && is_gained(name) && is_gained(lost.before.trim_end_matches("..."))
    }

    /// What it loses, less what turns up in another of `all`.
    pub fn weakened(&self, all: &[&Self]) -> Vec<Weakened> {
        let Step { path, before, after } = &self.step;
        let row = |what: &str, assertion| Weakened {
            path: path.clone(),
            what: what.into(),
            count: 1,
            assertion,
        };
        let others = || all.iter().filter(|other| other.step.path != *path);
        if after.is_none() && others().any(|other| other.step.after == *before) {
            return Vec::new();
        }
        let has_moved =
            |it: &&AlteredTest| it.after.is_none() && others().any(|other| other.gains(it));
        let (moved, mut altered): (Vec<_>, Vec<_>) =
            self.altered.iter().flatten().partition(has_moved);
        let [old, new] = self.counts;
        let has_lost_tests = new < old && moved.is_empty();
        if after.is_none() {
            let had_tests = has_lost_tests || !altered.is_empty();
            return Vec::from_iter(had_tests.then(|| row("test file removed", None)));
        }
        altered.dedup_by(|one, other| {
            one.alteration == Alteration::TestRemoved && one.test == other.test
        });
        let is_told = altered.iter().any(|it| it.alteration == Alteration::TestRemoved);
        let fewer =
            (has_lost_tests && !is_told).then(|| row(&format!("{old} tests became {new}"), None));
        let rows = altered.into_iter().map(|it| row(it.alteration.in_words(), Some(it.clone())));
        fewer.into_iter().chain(rows).collect()
    }
}
