//! The rules about comments, which are read a line at a time.

use std::sync::LazyLock;

use super::outline::Outline;
use super::phrases::{self, Line, is_quoted};
use super::span::Holds;
use super::words::{self, Words};
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::{is_word, part};

/// A longer line is read in parts.
const LONGEST: usize = 1024;
/// How much of one part is read again with the next.
const OVERLAP: usize = 100;
/// A comment is the same comment while it starts with the same words, however it is wrapped.
const KEY_WORDS: usize = 4;

/// Every rule here needs one of these words.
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
         implements ",
    )
});

/// One line of a comment, with white space as one space.
#[derive(Clone, Default)]
pub struct Comment {
    text: Vec<u8>,
    offset: u64,
    holds: Option<Holds>,
    /// The line before left a sentence unfinished.
    continues: bool,
}

impl Comment {
    /// Returns the bytes that did not fit.
    pub fn push<'a>(&mut self, holds: Holds, mut bytes: &'a [u8], offset: u64) -> Option<&'a [u8]> {
        if self.text.is_empty() {
            (self.offset, self.holds) = (offset, Some(holds));
        }

        while !bytes.is_empty() {
            if self.text.len() == LONGEST {
                return Some(bytes);
            }
            let (now, later) =
                bytes.split_at_checked(LONGEST - self.text.len()).unwrap_or((bytes, &[]));
            words::append(&mut self.text, 0, now, |_| {});
            bytes = later;
        }
        None
    }

    pub fn keep_end(&mut self) {
        self.text.drain(..LONGEST - OVERLAP);
    }

    pub fn end_line(&mut self, after_code: bool) {
        let ends_in_word = self
            .text
            .trim_ascii_end()
            .last()
            .is_some_and(|&last| is_word(last) || b",`'\")".contains(&last));
        self.continues = ends_in_word && !after_code && self.text.len() > 40;
        self.text.clear();
    }

    pub fn end_paragraph(&mut self) {
        self.continues = false;
    }

    pub fn is_docstring(&self) -> bool {
        self.holds == Some(Holds::Docstring)
    }

    /// Whether it says that a function is meant to do nothing, or to be overridden.
    pub fn excuses(&self) -> bool {
        EXCUSES.any_in(&self.text)
    }

    pub fn check(&self, outline: &Outline) -> Option<Hit> {
        if !CANDIDATES.any_in(&self.text) {
            return None;
        }
        let text = self.words();
        let plain = self.holds == Some(Holds::Comment);
        let line = Line { text, continues: self.continues, labels: outline.comment_is_label() };
        let (rule, from) = if let Some(from) = self.marker() {
            (Builtin::Marker, from)
        } else if plain && phrases::is_elision(&line) {
            (Builtin::Elision, 0)
        } else if is_suppression(text) && !self.is_docstring() {
            (Builtin::Suppressed, 0)
        } else if outline.in_test() || self.is_example() {
            return None;
        } else if phrases::is_placeholder(&line) {
            (Builtin::Placeholder, 0)
        } else if plain && phrases::is_mock(&line) {
            (Builtin::Mock, 0)
        } else {
            return None;
        };
        let words =
            part(text, from..).split(|&byte| !is_word(byte)).filter(|word| !word.is_empty());
        let words = words.take(KEY_WORDS).collect::<Vec<_>>();
        let hit = Hit::of(rule, self.offset, fingerprint(&words.concat().to_ascii_lowercase()));
        // A bare marker is told from the next only by where it is.
        let owner = if words.len() < 3 { outline.owner() } else { None };
        Some(Hit { context: fingerprint(text), ..hit }.owned_by(owner))
    }

    pub fn lasting_hit(&self) -> Option<Hit> {
        let certain = !self.text.is_empty() && regex!(r"^(?:TODO|FIXME):").is_match(self.words());
        certain.then(|| Hit::of(Builtin::Marker, self.offset, 0))
    }

    /// A comment inside documentation is part of an example.
    fn is_example(&self) -> bool {
        self.holds != Some(Holds::Comment) && regex!("(?:^| )(?://|#) ").is_match(&self.text)
    }

    /// The line without the stars and rules that decorate it.
    fn words(&self) -> &[u8] {
        let decoration: &[u8] = if self.is_docstring() { b" " } else { b" /*!#-=;%|" };
        let start = self.text.iter().take_while(|byte| decoration.contains(byte)).count();
        part(&self.text, start..).trim_ascii_end()
    }

    /// Where the marker starts.
    fn marker(&self) -> Option<usize> {
        let text = self.words();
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
            && (!self.continues
                || colon.is_match(text)
                || text.starts_with(b"TODO ")
                || text.starts_with(b"FIXME "))
        {
            return Some(0);
        }
        let follows = regex!(r"(?:[.;,)\-] |(?://|#) ?|\()((?:TODO|FIXME|XXX)(?:\([^)]*\))?: )");
        let marker = follows.captures(text)?.get(1)?;
        (self.holds == Some(Holds::Comment) && !is_quoted(part(text, ..marker.start())))
            .then(|| marker.start())
    }
}

/// A directive that names no check, or all of them.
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
