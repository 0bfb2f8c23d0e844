//! How a change has altered the assertions of the tests that a file had.

use std::collections::HashMap;

use serde::Serialize;

use super::{Assertion, TestFile};
use crate::inspect::scan::FileKind;
use crate::types::RelPath;

/// How many new assertions of a test an old one is compared with.
const MOST_COMPARED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Alteration {
    TestRemoved,
    Removed,
    /// It is still there, or something is in its place, and cannot fail.
    Disabled,
    /// It asks for less: a range for a value, say, or a wider tolerance.
    Loosened,
    OtherValue,
    Rewritten,
}

/// One assertion that an existing test no longer makes. No field holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AlteredTest {
    pub test: String,
    pub alteration: Alteration,
    pub before: String,
    pub after: Option<String>,
}

impl Alteration {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::TestRemoved => "test removed",
            Self::Removed => "assertion removed",
            Self::Disabled => "can no longer fail",
            Self::Loosened => "loosened",
            Self::OtherValue => "another expected value",
            Self::Rewritten => "rewritten",
        }
    }
}

/// The assertions of `old` that `new` does not make. One that has only moved is left out. `None` if
/// the file holds no tests in a language that is read in full, or is too large.
pub fn altered_tests(path: &RelPath, old: &[u8], new: &[u8]) -> Option<Vec<AlteredTest>> {
    let kind = FileKind::of(path, &old).ok()?;
    let before = TestFile::read(&kind, old)?;
    let now = if TestFile::part_with_tests(&kind, new).is_some() {
        TestFile::read(&kind, new)?
    } else {
        TestFile::default()
    };
    let gone = unmatched(&before, &now);
    let mut added = HashMap::<_, Vec<_>>::new();
    for assertion in unmatched(&now, &before) {
        added.entry(&assertion.test).or_default().push(assertion);
    }
    let altered = gone.into_iter().filter(|old| old.flaw.is_none()).map(|old| {
        let successor = added.get_mut(&old.test).and_then(|added| take_most_alike(added, old));
        let alteration = match successor {
            Some(new) => alteration(old, new),
            None if old.test.is_empty() || now.tests.contains(&old.test) => Alteration::Removed,
            None => Alteration::TestRemoved,
        };
        let after = successor.map(|new| shown(&new.text));
        AlteredTest { test: shown(&old.test), alteration, before: shown(&old.text), after }
    });
    Some(altered.collect())
}

/// The assertions of `file` that `other` has neither in the same test nor, failing that, in another.
fn unmatched<'a>(file: &'a TestFile, other: &TestFile) -> Vec<&'a Assertion> {
    let identity = |it: &Assertion| (it.key, it.flaw);
    let mut in_test = HashMap::<_, usize>::new();
    let mut anywhere = HashMap::<_, usize>::new();
    for assertion in &other.assertions {
        *in_test.entry((assertion.test.as_str(), identity(assertion))).or_default() += 1;
        *anywhere.entry(identity(assertion)).or_default() += 1;
    }
    let take =
        |left: Option<&mut usize>| left.filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    let mut rest: Vec<_> = file.assertions.iter().collect();
    rest.retain(|it| {
        let stays = take(in_test.get_mut(&(it.test.as_str(), identity(it))));
        !(stays && take(anywhere.get_mut(&identity(it))))
    });
    rest.retain(|it| !take(anywhere.get_mut(&identity(it))));
    rest
}

fn take_most_alike<'a>(added: &mut Vec<&'a Assertion>, old: &Assertion) -> Option<&'a Assertion> {
    let likeness = |new: &Assertion| strsim::sorensen_dice(&old.text, &new.text);
    let scored = added.iter().take(MOST_COMPARED).map(|new| likeness(new)).enumerate();
    let (place, _) = scored.min_by(|(_, a), (_, b)| b.total_cmp(a))?;
    Some(added.remove(place))
}

fn alteration(old: &Assertion, new: &Assertion) -> Alteration {
    let literals =
        regex!(r#""[^"]*"|'[^']*'|\b\d[\d._e]*|\b(?:[Tt]rue|[Ff]alse|None|nil|null)\b|-"#);
    let shape = |it: &Assertion| literals.replace_all(it.text.as_bytes(), &b""[..]).into_owned();
    let says = |it: &Assertion, words: &regex::bytes::Regex| words.is_match(it.text.as_bytes());
    let exact = regex!(r"(?i)[=!]=|eq|tobe\(|same|\.is\(");
    let loose = regex!(
        r"(?i) [<>]=? | in | or |\|\||is not|approx|almost|close|contain|includ|match|greater|less"
        r"|truthy|defined|notn[iuo]|instance|\bany"
    );
    let tolerance = regex!(r"(?i)approx|almost|close|delta|epsilon|tol|\babs\(");
    if new.flaw.is_some() {
        Alteration::Disabled
    } else if shape(old) == shape(new) && !says(old, tolerance) {
        Alteration::OtherValue
    } else if says(old, exact) && !says(new, exact) || !says(old, loose) && says(new, loose) {
        Alteration::Loosened
    } else {
        Alteration::Rewritten
    }
}

/// A text as a report may show it: short, and with no secret.
fn shown(text: &str) -> String {
    const MOST_BYTES: usize = 200;
    if crate::inspect::secrets::find(text.as_bytes()).next().is_some() {
        return "(holds a secret)".into();
    }
    let start = text.get(..text.floor_char_boundary(MOST_BYTES)).unwrap_or_default();
    if start.len() < text.len() { format!("{start}...") } else { text.to_owned() }
}
