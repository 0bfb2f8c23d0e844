//! Tells code from strings and comments. It can stop anywhere, and never looks past a newline.
//!
//! It is written by hand because a file is judged while it is being written, and may be of any
//! size. A parser such as tree-sitter needs the whole text, and revises what it has read when more
//! comes, so a refusal could turn out wrong, and one syntax error would spread.

use std::collections::VecDeque;

use super::comment;
use super::hollow::Sketch;
use super::markup::{Markup, Next};
use super::reader::Reader;
use super::span::{self, Cursor, Delimiter, Span, SpanKind};
use crate::inspect::hit::Hit;
use crate::inspect::language::Language;
use crate::inspect::text::{is_word, part};

/// The most strings within strings, and here-documents on one line, that are followed.
const MAX_NESTING: usize = 32;

#[derive(Clone)]
pub struct Lexer {
    /// The language of the code here: in a page, that of the open script or style.
    language: Language,
    offset: u64,
    /// The start of the line, while nothing but white space has followed it.
    blank_since: Option<u64>,
    span: Option<Span>,
    /// Strings that code has interrupted, each with the brackets open in that code.
    interpolations: Vec<(Span, u32)>,
    heredocs: VecDeque<Delimiter>,
    in_heredoc: bool,
    markup: Option<Markup>,
    /// The tag that ends the script or style that a page is in.
    end_tag: Option<&'static [u8]>,
    /// A string or comment that this would close is taken to end with its line.
    distrusted: Option<Delimiter>,
    reader: Reader,
}

impl Lexer {
    pub fn new(language: Language, test: bool, distrusted: Option<Delimiter>) -> Self {
        let page = matches!(language, Language::Html | Language::Component);
        let markup = page.then(|| Markup::new(language == Language::Html, distrusted));
        let language = if page { Language::JavaScript } else { language };
        Self {
            language,
            offset: 0,
            blank_since: Some(0),
            span: None,
            interpolations: Vec::new(),
            heredocs: VecDeque::new(),
            in_heredoc: false,
            markup,
            end_tag: None,
            distrusted,
            reader: Reader::new(language, test),
        }
    }

    /// The functions of a whole file that the model would weigh.
    pub fn sketches(language: Language, text: &[u8]) -> Vec<Sketch> {
        let mut lexer = Self::new(language, false, None);
        lexer.reader.sketches = Some(Vec::new());
        lexer.run(text, 0, text.len());
        lexer.finish();
        lexer.reader.sketches.unwrap_or_default()
    }

    /// Reads on to `limit` in `window`, which starts at `base` in the file.
    pub fn run(&mut self, window: &[u8], base: u64, limit: usize) {
        if self.offset == 0 && window.starts_with(b"\xef\xbb\xbf") {
            self.offset = 3;
            self.blank_since = Some(3);
        }
        while let Some((before, rest)) = window.split_at_checked((self.offset - base) as usize)
            && let Some(own @ [_, ..]) = window.get(before.len()..limit)
        {
            let read = if self.span.is_some() {
                self.in_span(own, rest)
            } else if self.in_heredoc {
                self.in_heredoc(before, own, rest)
            } else if let (Some(markup), None) = (&mut self.markup, self.end_tag) {
                let (read, next) = markup.read(own, rest, self.offset, &mut self.reader.hits);
                self.leave_markup(next);
                read
            } else if let Some(line) = self.blank_since {
                self.in_indent(line, own, rest)
            } else {
                self.in_code(before, own, rest)
            };
            self.offset += read as u64;
        }
    }

    /// Ends the file. Returns what would have closed a string or comment that is still open.
    pub fn finish(&mut self) -> Option<Delimiter> {
        self.reader.finish();
        let span = self.span.or(self.interpolations.first().map(|&(span, _)| span));
        (span.filter(|span| span.multiline).map(|span| span.close))
            .or(self.heredocs.front().copied().filter(|_| self.in_heredoc))
            .or(self.markup.as_ref().and_then(Markup::open_quote))
    }

    pub fn take_hits(&mut self) -> Vec<Hit> {
        std::mem::take(&mut self.reader.hits)
    }

    /// Offsets between top-level items, some kilobytes apart.
    pub fn take_cuts(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.reader.cuts)
    }

    pub fn in_test_block(&self) -> bool {
        self.reader.outline().in_test_block()
    }

    /// A hit that the unfinished comment will be, however it goes on.
    pub fn lasting_hit(&self) -> Option<Hit> {
        comment::lasting_hit(&self.reader.outline().comment)
    }

    fn leave_markup(&mut self, next: Next) {
        match next {
            Next::Markup => {}
            Next::Comment => self.open(Span::block(b"-->")),
            Next::Code(language, end_tag) => {
                self.language = language;
                self.end_tag = Some(end_tag);
            }
        }
    }

    fn at_end_tag(&self, rest: &[u8]) -> bool {
        self.end_tag.is_some_and(|tag| part(rest, ..tag.len()).eq_ignore_ascii_case(tag))
    }

    /// Reads a line's indentation. Like each `in_` method, it may read `own`, may look ahead in
    /// `rest`, which starts at the same byte, and returns how many bytes it read.
    fn in_indent(&mut self, line: u64, own: &[u8], rest: &[u8]) -> usize {
        let Some(spaces) = own.iter().position(|&byte| byte > b' ' || byte == b'\n') else {
            return own.len();
        };
        self.blank_since = None;
        self.reader.begin_line(line, self.offset + spaces as u64, part(rest, spaces..));
        spaces
    }

    /// Reads plain code up to the next byte that matters, or else that byte.
    fn in_code(&mut self, before: &[u8], own: &[u8], rest: &[u8]) -> usize {
        let stops = span::stops(self.language);
        let plain = own.iter().position(|&byte| stops.get(usize::from(byte)) == Some(&true));
        let (Some(0), Some(&byte)) = (plain, own.first()) else {
            let plain = plain.unwrap_or(own.len());
            self.reader.code(part(own, ..plain), self.offset);
            return plain;
        };
        if byte == b'\n' {
            self.reader.end_line();
            self.in_heredoc = !self.heredocs.is_empty();
            self.blank_since = Some(self.offset + 1);
            return 1;
        }
        let cursor = Cursor { before, rest, code: self.reader.outline().statement() };
        if let Some((len, span)) = span::opening(self.language, &cursor) {
            self.open(span);
            return len;
        }
        if let Some((len, word)) = span::heredoc(self.language, &cursor) {
            if Some(word) != self.distrusted && self.heredocs.len() < MAX_NESTING {
                self.heredocs.push_back(word);
            }
            return len;
        }
        if self.at_end_tag(rest) {
            self.end_tag = None;
            self.interpolations.clear();
            self.reader.finish();
            return 1;
        }
        self.punctuation(byte, before, rest)
    }

    /// Reads a byte that may end a statement, or open or close a block.
    fn punctuation(&mut self, byte: u8, before: &[u8], rest: &[u8]) -> usize {
        let shell = self.language == Language::Shell;
        if let Some((span, depth)) = self.interpolations.last_mut() {
            let (opens, closes) = if shell { (b'(', b')') } else { (b'{', b'}') };
            if byte == closes && *depth == 0 {
                self.span = Some(*span);
                self.interpolations.pop();
                self.reader.code(b")", self.offset);
                return 1;
            }
            *depth = depth.saturating_add(u32::from(byte == opens)) - u32::from(byte == closes);
        }
        // In a shell only a brace that is a word by itself is a block's.
        let blocks = !self.language.indents();
        let spaced = |byte: Option<&u8>| byte.is_none_or(|&byte| byte <= b' ' || byte == b';');
        match rest {
            [b'\\', b'\n', ..] => return 2,
            [b'\\', b'\r', b'\n', ..] => return 3,
            [b'\\', _, ..] => return 2,
            [b';', ..] => self.reader.semicolon(),
            [b':', ..] => self.reader.colon(self.offset),
            [b'{', ..] if blocks && (!shell || spaced(rest.get(1))) => {
                self.reader.open_brace(self.offset)
            }
            [b'}', ..] if blocks && (!shell || spaced(before.last())) => {
                self.reader.close_brace(self.offset)
            }
            _ => self.reader.code(&[byte], self.offset),
        }
        self.reader.offer_cut(self.offset + 1, false);
        1
    }

    fn open(&mut self, span: Span) {
        let multiline = span.multiline && Some(span.close) != self.distrusted;
        self.span = Some(Span { multiline, ..span });
        self.reader.open_span(span.kind, self.offset);
    }

    /// Reads on in a string or a comment.
    fn in_span(&mut self, own: &[u8], rest: &[u8]) -> usize {
        let Some(span) = &mut self.span else { return 0 };
        let kind = span.kind;
        let close = span.close;
        let close = close.as_bytes();
        // A class in a regular expression ends at its bracket, and hides the slash.
        let close = if kind == SpanKind::Regex && span.depth > 0 { b"]" } else { close };
        let first = |bytes: &[u8]| bytes.first().copied().unwrap_or(b'\n');
        let stops = [
            first(close),
            first(span.nest),
            first(span.interpolation),
            if span.escapes { b'\\' } else { b'\n' },
            first(self.end_tag.unwrap_or_default()),
        ];
        let plain = match stops {
            [close, b'\n', b'\n', escape, b'\n'] => memchr::memchr3(b'\n', close, escape, own),
            _ => own.iter().position(|byte| *byte == b'\n' || stops.contains(byte)),
        };
        let plain = plain.unwrap_or(own.len());
        let begins = |bytes: &[u8]| !bytes.is_empty() && rest.starts_with(bytes);
        let len = if plain > 0 {
            plain
        } else if begins(b"\n") {
            if span.multiline {
                self.reader.break_span(kind);
                return 1;
            }
            return self.close(kind, 0);
        } else if begins(close) {
            let Some(depth) = span.depth.checked_sub(1) else {
                return self.close(kind, close.len());
            };
            span.depth = depth;
            close.len()
        } else if begins(span.nest) {
            span.depth = if kind == SpanKind::Regex { 1 } else { span.depth.saturating_add(1) };
            span.nest.len()
        } else if span.escapes && begins(b"\\") {
            if rest.starts_with(b"\\\r\n") { 3 } else { rest.len().min(2) }
        } else if begins(span.interpolation) && self.interpolations.len() < MAX_NESTING {
            let len = span.interpolation.len();
            self.interpolations.extend(self.span.take().map(|span| (span, 0)));
            self.reader.code(b"(", self.offset);
            return len;
        } else if self.at_end_tag(rest) {
            return self.close(kind, 0);
        } else {
            1
        };
        self.reader.span_text(kind, part(rest, ..len), self.offset);
        len
    }

    fn close(&mut self, kind: SpanKind, len: usize) -> usize {
        self.span = None;
        self.reader.break_span(kind);
        self.reader.offer_cut(self.offset + len as u64, false);
        len
    }

    fn in_heredoc(&mut self, before: &[u8], own: &[u8], rest: &[u8]) -> usize {
        if before.ends_with(b"\n")
            && let Some(word) = self.heredocs.front()
        {
            let indent =
                rest.iter().take(200).take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            // PHP goes on with the statement on the same line.
            let ends = |after: &[u8]| match after.first() {
                Some(&next) if self.language == Language::Php => !is_word(next),
                next => matches!(next, None | Some(b'\r' | b'\n')),
            };
            if part(rest, indent..).strip_prefix(word.as_bytes()).is_some_and(ends) {
                let len = indent + word.as_bytes().len();
                self.heredocs.pop_front();
                self.in_heredoc = false;
                self.blank_since = None;
                return len;
            }
        }
        memchr::memchr(b'\n', own).map_or(own.len(), |newline| newline + 1)
    }
}
