//! Notices a change that deletes tests.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::inspect;
use crate::ledger::Step;

/// How the common test frameworks begin a test.
static TEST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let starts = r#"#\[(\w+::)*test\b|(async )?def test|func Test|@Test\b|\[(Fact|Theory|Test)\b|TEST(_F|_P)?\(|(it|test)(\.\w+)?[ (]['"`]"#;
    Regex::new(&format!(r"(?m-u)^[ \t]*({starts})")).ok()
});

/// Says in words how a change loses tests, if it does. `old` and `new` are the file's texts, where
/// they are known.
pub fn tests_lost(step: &Step, old: Option<&[u8]>, new: Option<&[u8]>) -> Option<String> {
    if step.after.is_none() && inspect::is_test(&step.path) {
        return Some("test file removed".into());
    }
    let count = |text| TEST.as_ref().map_or(0, |test| test.find_iter(text).count());
    let old = count(old?);
    let new = count(new.or(step.after.is_none().then_some(b""))?);
    (new < old).then(|| format!("{old} tests became {new}"))
}

/// Whether the file that `step` removes turns up unchanged as a test among `all`.
pub fn was_moved<'a>(step: &Step, all: impl IntoIterator<Item = &'a Step>) -> bool {
    let is_home = |other: &Step| other.after == step.before && inspect::is_test(&other.path);
    step.after.is_none() && all.into_iter().any(is_home)
}
