//! The rules about comments, which are read a line at a time.

use std::sync::LazyLock;

use super::outline::{Comment, Outline};
use super::phrases::{self, Line, is_quoted};
use super::span::SpanKind;
use super::words::Words;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::text::{is_word, part};

/// How many of its first words identify a comment, however it is wrapped.
const KEY_WORDS: usize = 4;

/// The words of which every rule here needs one.
static CANDIDATES: LazyLock<Words> = LazyLock::new(|| {
    Words::new(
        "todo|to-do|to do|fixme|xxx|...|…|rest of|remain|existing|the same|unchanged|brevity|\
         omitted|untouched|as before|as is|as-is|no changes|real|actual|production|for now|\
         placeholder|stub|implement| here|here you|here we| later|simulat|mock|fake|dummy|\
         hardcod|hard-cod|hard cod|sample|demo|would|'d |noqa|ignore|disable|nocheck|nolint|\
         skip-file",
    )
});

/// What people write of a function that is meant to do nothing, or to be overridden.
static EXCUSES: LazyLock<Words> = LazyLock::new(|| {
    Words::new(
        "no-op|noop|no op|nothing|no need|no action|no effect|no cleanup|no state|no resources|\
         not needed|not used|not supported|not applicable|not required|not necessary|\
         not available|n't need|empty|intentional|deliberate|ignor|overrid|subclass|abstract|\
         interface|base class|hook|by default|unused|compatib|required by|satisf|marker|\
         implements |because|implicit|silent",
    )
});

/// Whether the comment says that a function is meant to do nothing, or to be overridden.
pub fn excuses(comment: &Comment) -> bool {
    EXCUSES.any_in(&comment.text)
}

/// Runs the rules on the comment line that the outline has just read.
pub fn check(outline: &Outline) -> Option<Hit> {
    let comment = &outline.comment;
    if !CANDIDATES.any_in(&comment.text) {
        return None;
    }
    let text = comment.words();
    let plain = comment.kind == Some(SpanKind::Comment);
    let line = Line { text, continues: comment.continues, labels: outline.comment_is_label() };
    let (rule, from) = if let Some(from) = marker(comment) {
        (Builtin::Marker, from)
    } else if plain && phrases::is_elision(&line) {
        (Builtin::Elision, 0)
    } else if is_suppression(text) && !comment.is_docstring() {
        (Builtin::Suppressed, 0)
    } else if outline.in_test() || is_example(comment) {
        return None;
    } else if phrases::is_placeholder(&line) {
        (Builtin::Placeholder, 0)
    } else if plain && phrases::is_mock(&line) {
        (Builtin::Mock, 0)
    } else {
        return None;
    };
    let words = part(text, from..).split(|&byte| !is_word(byte)).filter(|word| !word.is_empty());
    let words = words.take(KEY_WORDS).collect::<Vec<_>>();
    let hit = Hit::of(rule, comment.offset, fingerprint(&words.concat().to_ascii_lowercase()));
    // A bare marker is told from the next only by where it is.
    let owner = if words.len() < 3 { outline.owner() } else { None };
    Some(Hit { context: fingerprint(text), ..hit }.owned_by(owner))
}

/// The hit that an unfinished comment will be, however it goes on.
pub fn lasting_hit(comment: &Comment) -> Option<Hit> {
    let certain = !comment.text.is_empty() && regex!(r"^(?:TODO|FIXME):").is_match(comment.words());
    certain.then(|| Hit::of(Builtin::Marker, comment.offset, 0))
}

/// Whether the line is a comment inside documentation, and so part of an example.
fn is_example(comment: &Comment) -> bool {
    comment.kind != Some(SpanKind::Comment) && regex!("(?:^| )(?://|#) ").is_match(&comment.text)
}

/// Where a marker such as TODO starts, if the line has one.
fn marker(comment: &Comment) -> Option<usize> {
    let text = comment.words();
    let leads = regex!(
        r"^(?:<[a-z]+> ?)?[@\[(<\\]?(?:(?:TODO|FIXME|XXX)(?:$|[ :;(\[\])>!?*]|\.(?: |$)|"
        r"-(?: |$))|(?i:to-? ?do|fixme)(?: ?[:(]|$| - |"
        r" (?i:implement|add|fix|finish|handle|remove|replace)\b))|^[@\\](?i:todo)\b"
    );
    // A comment about markers, or about a list of things to do.
    let mentions = regex!(
        r"^\w+ (?:(?i:lists?|items?|app|comments?|markers?|notes?|tags?|entry|entries|model|"
        r"is|are|or|and|in)\b|/ ?[A-Z]{3})"
    );
    let colon = regex!(r"^\w+ ?[:(]");
    if leads.is_match(text)
        && !mentions.is_match(text)
        && (!comment.continues
            || colon.is_match(text)
            || text.starts_with(b"TODO ")
            || text.starts_with(b"FIXME "))
    {
        return Some(0);
    }
    let follows = regex!(r"(?:[.;,)\-] |(?://|#) ?|\()((?:TODO|FIXME|XXX)(?:\([^)]*\))?: )");
    let marker = follows.captures(text)?.get(1)?;
    (comment.kind == Some(SpanKind::Comment) && !is_quoted(part(text, ..marker.start())))
        .then(|| marker.start())
}

/// Whether `text` is a linter's directive that names no check, or all of them.
fn is_suppression(text: &[u8]) -> bool {
    regex!(
        r"^(?:eslint-disable(?:-next-line|-line)?|(?:tslint:|stylelint-)disable|"
        r"deno-lint-ignore(?:-file)?|NOLINT(?:NEXTLINE|BEGIN)?|nolint(?::all)?)(?:$| --| //)|"
        r"^@ts-(?:nocheck|ignore)\b|(?:^|# ?)(?:(?:flake8|ruff): ?)?(?i:noqa)(?:$| [^:A-Z])|"
        r"(?:^|# ?)(?:type|pyright): ?ignore(?:$| [^\[])|"
        r"^(?:mypy: ?ignore-errors|pylint: ?(?:skip-file|disable ?= ?all)|rubocop:disable all|"
        r"shellcheck disable=all|swiftlint:disable all)\b"
    )
    .is_match(text)
}
