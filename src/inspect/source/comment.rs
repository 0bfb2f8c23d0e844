//! The rules about comments, which are read a line at a time.

use super::outline::Outline;
use super::span::Holds;
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::{Hit, fingerprint};
use crate::inspect::{is_word, part};

/// A longer line is read in parts.
const LONGEST: usize = 1024;
/// How much of one part is read again with the next.
const OVERLAP: usize = 100;
/// A comment is the same comment while it starts with the same words, however it is wrapped.
const KEY_WORDS: usize = 4;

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
    pub fn push<'a>(&mut self, holds: Holds, bytes: &'a [u8], offset: u64) -> Option<&'a [u8]> {
        if self.text.is_empty() {
            (self.offset, self.holds) = (offset, Some(holds));
        }
        let mut last = self.text.last().copied().unwrap_or(b' ');
        for (index, byte) in bytes.iter().map(|&byte| byte.max(b' ')).enumerate() {
            if (byte, last) != (b' ', b' ') {
                if self.text.len() == LONGEST {
                    return Some(part(bytes, index..));
                }
                self.text.push(byte);
                last = byte;
            }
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

    /// Every rule here needs one of these words.
    pub fn is_candidate(&self) -> bool {
        !self.text.is_empty()
            && regex!(
                r"(?i)to-? ?do|fixme|xxx|\.\.\.|\xe2\x80\xa6|rest of|remain|existing|same|unchanged|brevity|omit|previous|original|"
                r"real|actual|production|for now|placeholder|stub|implement|here|later|simulat|mock|fake|dummy|"
                r"hard-? ?cod|sample|temporar|demo|simplif|pretend|would|"
                r"noqa|ignore|disable|nocheck|nolint|skip|nosec|"
                r"no|empty|intention|deliberat|overrid|subclass|abstract|interface|base class|hook|default|unused|compat|required|satisf|marker"
            )
            .is_match(&self.text)
    }

    /// Whether it says that a function is meant to do nothing, or to be overridden.
    pub fn excuses(&self) -> bool {
        regex!(
            r"(?i)\bno-? ?op|\bnothing\b|\bno (?:\w+ )?(?:need|action|effect|cleanup|state|resources)|\bnot (?:needed|used|supported|applicable|required|necessary|available)|"
            r"n't need|\bempty\b|intentional|deliberate|\bignor|overrid|subclass|abstract|\binterface\b|base class|\bhook\b|"
            r"by default|\bunused\b|compatib|required by|satisf|\bmarker\b|\bimplements \w"
        )
        .is_match(&self.text)
    }

    pub fn check(&self, outline: &Outline) -> Option<Hit> {
        let text = self.words();
        let plain = self.holds == Some(Holds::Comment);
        let (rule, from) = if let Some(from) = self.marker() {
            (Builtin::Marker, from)
        } else if plain && self.is_elision() {
            (Builtin::Elision, 0)
        } else if is_suppression(text) && !self.is_docstring() {
            (Builtin::Suppressed, 0)
        } else if outline.in_test() {
            return None;
        } else if self.is_placeholder(outline) {
            (Builtin::Placeholder, 0)
        } else if plain && self.is_mock() {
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
            r"^[@\[(<\\]?(?:(?:TODO|FIXME|XXX)(?:$|[ :(\[\])>!?*]|\.(?: |$)|-(?: |$))|(?i:to-? ?do|fixme)(?: ?[:(]|$| - | (?i:implement|add|fix|finish|handle|remove|replace)\b))|^[@\\](?i:todo)\b"
        );
        // A comment about markers, or about a list of things to do.
        let mentions = regex!(
            r"^\w+ (?:(?i:lists?|items?|app|comments?|markers?|notes?|tags?|entry|entries|model|is|are|or|and|in)\b|/ ?[A-Z]{3})"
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

    fn is_elision(&self) -> bool {
        let text = self.words();
        let dotted = regex!(
            r"(?i)^[(\[]?(?:\.\.\.|\xe2\x80\xa6) ?[(\[]?(?:(?:the|all|keep|your) )?(?:rest\b|remain|existing|previous|original|unchanged|same as|other \w+|more \w+|(?:\w+ ){0,3}(?:unchanged|omitted|as before|here))|"
            r"(?i)^[(\[]?(?:keep )?(?:the )?(?:rest of|remaining|existing|previous|original|other) (?:[\w/-]+ ){0,3}[\w/-]+ ?(?:\.\.\.|\xe2\x80\xa6)[)\]]?$"
        );
        let worded = regex!(
            r"(?i)^[(\[<]?(?:(?:keep|leave) )?(?:(?:the|all|your) )?(?:rest|remainder|remaining|existing|previous|original|other|everything else)\b(?: [\w/,()-]+){0,5}? \(?"
            r"(?:(?:(?:is|are|remains?|stays?|left|kept) )?(?:unchanged|as[ -]is|as before|omitted|untouched)|(?:is|are|remains?|stays?) the same|(?:goes |go )?here)[ .)\]>]*$|"
            r"(?i)^[(\[<]?(?:the )?rest of (?:the |your )?(?:code|file|function|class|implementation|methods?|component|module|logic|script)[ .)\]>]*$|"
            r"(?i)^[(\[<]?(?:keep (?:all |the )?existing (?:code|implementation|methods|functions)|(?:code|implementation|body|methods?|functions?|imports) (?:unchanged|omitted|(?:remains?|stays?) (?:the same|unchanged))|same (?:implementation |code )?as before|unchanged code)[ .)\]>]*$"
        );
        let brevity =
            regex!(r"(?i)\b(?:omitted|truncated|removed|skipped|elided|not shown) for brevity");
        dotted.is_match(text) || !self.continues && worded.is_match(text) || says(brevity, text)
    }

    fn is_placeholder(&self, outline: &Outline) -> bool {
        let text = self.words();
        let admits = regex!(
            r"(?i)\bin (?:a|an|the) (?:real|actual|production|full|complete|proper)(?:[ -](?:world|life|production))? (?:implementation|app|application|system|scenario|project|version|setup|environment|service)\b(?:,| (?:you|we|this|these|it)\b)|"
            r"\b(?:a|the) (?:real|full|production) implementation (?:would|should|will)|"
            r"\bin production,? (?:you|we|this|these)(?:'d| would| should)|"
            r"\b(?:hard-? ?cod\w+|placeholder|stub\w*|mock\w*|dummy|fake\w*|simulat\w+)(?: [\w']+){0,4},? for now\b|"
            r"\bfor now,? (?:we |we'll |let's )?(?:just )?(?:hard-? ?code|simulate|mock|fake|pretend|(?:return|use)s? (?:an? |some )?(?:hard-? ?coded|mock|dummy|fake|placeholder|static|sample))|"
            r"\b(?:placeholder|stub|dummy|mock|fake) (?:implementation|logic)\b|"
            r"\breplace (?:this |these |it )?with (?:an? |the |your )?(?:real|actual) (?:\w+ )?(?:implementation|logic|api|call|code|data|query|lookup)|"
            r"\b(?:logic|implementation) (?:goes|would go|will go) here|\byour (?:\w+ )?(?:code|logic|implementation) (?:goes )?here|"
            r"\b(?:implement|finish) (?:this |it )?later\b|\bleft as an exercise"
        );
        let is_all = regex!(
            r"(?i)^(?:(?:this is )?(?:just )?(?:a )?(?:temporary )?(?:placeholder|stub)(?: (?:function|method|code|only|return))?(?:$|\.| ?[:-] | until\b| for (?:the )?(?:actual|real|future))|"
            r"not (?:yet )?implemented(?: yet)?\.?$|(?:to be|will be) implemented(?: later| soon)?\.?$|implement (?:me|this)\b|implementation (?:pending|needed|here)|"
            r"(?:add|implement|insert|put|write) (?:[\w-]+ ){0,4}(?:logic|code|implementation) here|implement (?:[\w-]+ ){1,4}here\.?$|(?:\w+ ){0,3}code goes here)"
        );
        // After a field or a parameter, one word names it.
        let labels = outline.line_has_code()
            && !text.contains(&b' ')
            && !outline.statement().starts_with(b"return")
            && !outline.statement().starts_with(b"pass");
        says(admits, text) || !self.continues && !labels && is_all.is_match(text)
    }

    fn is_mock(&self) -> bool {
        !self.continues
            && regex!(
                r"(?i)^(?:(?:return(?:ing)?|us(?:e|ing)|generate|temporary|some) )?(?:an? |some )?(?:mock(?:ed)?|fake|dummy|hard-? ?coded|simulated) (?:\w+ )?(?:data|responses?|results?|users?|database)\b|"
                r"(?i)^simulat(?:e|ing) (?:an? |the )?(?:successful )?(?:api|database|db|network|server|backend|payment) (?:call|request|query|response|lookup|processing)"
            )
            .is_match(self.words())
    }
}

/// Whether `text` holds the phrase, and not as a quotation.
fn says(phrase: &regex::bytes::Regex, text: &[u8]) -> bool {
    phrase.find(text).is_some_and(|found| !is_quoted(part(text, ..found.start())))
}

fn is_quoted(before: &[u8]) -> bool {
    before.ends_with(b"'")
        || [b'"', b'`'].iter().any(|&quote| memchr::memchr_iter(quote, before).count() % 2 == 1)
}

/// A directive that names no check, or all of them.
fn is_suppression(text: &[u8]) -> bool {
    regex!(
        r"^(?:eslint-disable(?:-next-line|-line)?|(?:tslint:|stylelint-)disable|deno-lint-ignore(?:-file)?|NOLINT(?:NEXTLINE|BEGIN)?|nolint(?::all)?)(?:$| --| //)|"
        r"^@ts-(?:nocheck|ignore)\b|(?:^|# ?)(?:(?:flake8|ruff): ?)?(?i:noqa)(?:$| [^:A-Z])|(?:^|# ?)(?:type|pyright): ?ignore(?:$| [^\[])|"
        r"^(?:mypy: ?ignore-errors|pylint: ?(?:skip-file|disable ?= ?all)|rubocop:disable all|shellcheck disable=all|swiftlint:disable all)\b"
    )
    .is_match(text)
}
