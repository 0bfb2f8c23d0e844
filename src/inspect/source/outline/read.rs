//! Groups code into statements and blocks, and asks the rules about each as it ends.

use std::cell::OnceCell;
use std::ops::Range;

use super::{Block, Body, Outline};
use crate::inspect::language::Language;
use crate::inspect::source::span::SpanKind;
use crate::inspect::source::{code, comment, empty, words};
use crate::inspect::text::{is_word, part};

/// A statement longer than this is read in parts.
const MAX_STATEMENT_BYTES: usize = 2048;
/// How much of one part is read again with the next.
const OVERLAP: usize = 100;
/// Blocks deeper than this are only counted.
const MAX_BLOCK_DEPTH: usize = 64;
/// How much of a statement's strings the rules see.
const MAX_LITERAL_BYTES: usize = 400;
/// The distance between cuts. A cut comes at the first top-level item after the least, or at any
/// statement after the most.
const CUTS_APART: Range<u64> = 8 << 10..192 << 10;

impl Outline {
    /// Starts a line at offset `line`. Its first byte that is not white space is at `offset`, and
    /// starts `rest`.
    pub fn begin_line(&mut self, line: u64, offset: u64, rest: &[u8]) {
        self.line_has_code = false;
        // An unclosed bracket must not swallow the rest of the file.
        if self.brackets > 0
            && self.language.indents()
            && (rest.starts_with(b"def ") || rest.starts_with(b"raise "))
        {
            self.brackets = 0;
            self.end_statement();
        }
        if self.brackets == 0 {
            self.indent = offset - line;
        }
        let after_blank_line =
            std::mem::replace(&mut self.after_blank_line, rest.starts_with(b"\n"));
        if self.after_blank_line {
            return self.comment.end_paragraph();
        }
        let word = || rest.split(|&byte| !is_word(byte)).next().unwrap_or_default();
        if self.language.indents() && !rest.starts_with(b"#") {
            while self.brackets == 0
                && self.blocks.last().is_some_and(|block| block.indent >= self.indent)
            {
                self.close_block();
            }
        }
        let between_items = after_blank_line
            && self.indent == 0
            && self.blocks.is_empty()
            && !matches!(
                word(),
                b"else" | b"elif" | b"except" | b"finally" | b"end" | b"fi" | b"done"
            );
        self.offer_cut(line, between_items);
    }

    /// Notes a place where the file can be cut for a parser, if it is between statements.
    pub fn offer_cut(&mut self, offset: u64, between_items: bool) {
        let least = if between_items { CUTS_APART.start } else { CUTS_APART.end };
        if offset >= self.last_cut + least && self.statement().is_empty() {
            self.cuts.push(offset);
            self.last_cut = offset;
        }
    }

    /// Adds plain code to the statement.
    pub fn code(&mut self, mut bytes: &[u8], mut offset: u64) {
        while !bytes.is_empty() {
            if self.text.len() - self.start >= MAX_STATEMENT_BYTES {
                self.cut_statement();
            }
            let room = MAX_STATEMENT_BYTES - (self.text.len() - self.start);
            let (now, later) = bytes.split_at_checked(room).unwrap_or((bytes, &[]));
            self.push(now, offset);
            bytes = later;
            offset += now.len() as u64;
        }
    }

    fn push(&mut self, bytes: &[u8], offset: u64) {
        let before = self.text.len();
        let braces = self.language.indents();
        words::append(&mut self.text, self.start, bytes, |bracket| match bracket {
            b'{' | b'}' if !braces => {}
            b'(' | b'[' | b'{' => self.brackets = self.brackets.saturating_add(1),
            _ => self.brackets = self.brackets.saturating_sub(1),
        });
        if !part(&self.text, before..).trim_ascii().is_empty() {
            self.line_has_code = true;
            self.comment.end_paragraph();
            if std::mem::take(&mut self.needs_mark) {
                self.marks.push((before, offset));
            }
        }
    }

    /// Checks a statement that has grown too long, and drops all but its end.
    fn cut_statement(&mut self) {
        let last = self.marks.last().map(|&(_, offset)| (self.start, offset));
        self.check();
        self.release_waiting();
        self.text.drain(self.start..self.text.len() - OVERLAP);
        self.fresh = self.start;
        self.reported = self.text.len();
        self.marks.extend(last);
    }

    pub fn end_line(&mut self) {
        self.mark_spread();
        self.needs_mark = true;
        if self.brackets == 0 {
            self.check();
            let code = self.statement().trim_ascii();
            let goes_on = match (self.language, code) {
                (_, []) | (Language::C | Language::CSharp, [b'#', ..]) => false,
                (Language::C, b"public:" | b"private:" | b"protected:") => false,
                (Language::Python | Language::JavaScript | Language::Slashes, [b'@', ..]) => {
                    regex!(r"^(?:@[\w.]+(?:\(.*\))? ?)+$").is_match(code)
                }
                _ => self.language.needs_semicolons(),
            };
            if !goes_on {
                return self.end_statement();
            }
        }
        self.push(b" ", 0);
    }

    pub fn semicolon(&mut self) {
        let in_head = self.language == Language::Go
            && regex!(r"^(?:if|else|for|switch) ").is_match(self.statement());
        if self.brackets == 0 && !in_head { self.end_statement() } else { self.check() }
    }

    /// Reads a colon, which in Python may open a block.
    pub fn colon(&mut self, offset: u64) {
        let opens = regex!(
            r"^(?:@|(?:def|class|if|elif|else|try|except|finally|for|while|with|async)\b|"
            r"(?:match|case) )"
        );
        if self.brackets == 0 && opens.is_match(self.statement()) {
            self.check();
            self.open_block();
        } else {
            self.code(b":", offset);
        }
    }

    pub fn open_brace(&mut self, offset: u64) {
        let head_offset = self.head_offset;
        let alone = self.fresh().trim_ascii().is_empty() && !self.statement().is_empty();
        self.code(b"{", offset);
        self.check();
        self.text.pop();
        if alone {
            self.head_offset = head_offset;
        }
        self.open_block();
    }

    pub fn close_brace(&mut self, offset: u64) {
        self.end_statement();
        self.brackets = 0;
        self.line_has_code = true;
        if self.uncounted > 0 {
            self.uncounted -= 1;
        } else if self.close_block() {
            self.code(b"{}", offset);
            self.fresh = self.text.len();
        }
    }

    fn open_block(&mut self) {
        if let Some(outer) = self.blocks.last_mut() {
            outer.body = Body::Busy;
            outer.nests = true;
        }
        if self.blocks.len() < MAX_BLOCK_DEPTH {
            self.blocks.push(Block {
                code: self.start..self.text.len(),
                kind: OnceCell::new(),
                test: OnceCell::new(),
                offset: self.head_offset,
                outer_brackets: self.brackets,
                indent: self.indent,
                body: Body::Nothing,
                spread: false,
                nests: false,
                excused: self.excuse,
            });
        } else {
            self.uncounted += u64::from(!self.language.indents());
            self.text.truncate(self.start);
        }
        self.release_waiting();
        self.brackets = 0;
        self.restart(self.text.len());
    }

    /// Closes the innermost block. Returns whether the statement that opened it goes on.
    fn close_block(&mut self) -> bool {
        let Some(block) = self.blocks.last() else { return false };
        let code = self.code_of(block);
        // The braces were an argument, a pattern or a type.
        let goes_on = block.outer_brackets > 0
            || self.language == Language::JavaScript
                && matches!(code, [.., b')', b':'] | [.., b'<'])
            || self.language == Language::Go
                && code.starts_with(b"func")
                && (code.ends_with(b"interface") || code.ends_with(b"struct"));
        if !goes_on {
            self.hits.extend(empty::check(self));
        }
        let Some(block) = self.blocks.pop() else { return false };
        self.text.truncate(if goes_on { block.code.end } else { block.code.start });
        self.restart(block.code.start);
        self.brackets = block.outer_brackets;
        self.fresh = self.text.len();
        goes_on
    }

    fn end_statement(&mut self) {
        self.check();
        if self.statement().is_empty() {
            return;
        }
        let opens = || {
            regex!(
                r"^(?:(?:private |protected )?def|class|module|if|unless|else|elsif|case|when|"
                r"rescue)\b|\bdo(?: ?\|.*\|)? ?$"
            )
        };
        if self.language == Language::Ruby && opens().is_match(self.statement()) {
            return self.open_block();
        }
        self.release_waiting();
        if let Some(block) = self.blocks.last_mut() {
            block.body =
                block.body.with(self.language, part(&self.text, self.start..).trim_ascii());
        }
        self.text.truncate(self.start);
        self.restart(self.start);
    }

    fn restart(&mut self, start: usize) {
        self.start = start;
        self.fresh = start;
        self.reported = 0;
        self.excuse = false;
        self.marks.clear();
        self.needs_mark = true;
    }

    /// Shows the fresh part to the rules.
    fn check(&mut self) {
        if let Some(&(_, offset)) = self.marks.first() {
            self.head_offset = offset;
            if code::is_candidate(self) {
                let found = code::check(self);
                self.hits.extend(found.hits);
                self.waiting.extend(found.of_next_function);
            }
        }
        self.marks.clear();
        self.literals.clear();
        self.fresh = self.text.len();
        self.needs_mark = true;
    }

    /// Reports the hits on attributes, now that their function is known.
    fn release_waiting(&mut self) {
        if !self.waiting.is_empty() {
            let owner = self.owner();
            self.hits.extend(self.waiting.drain(..).map(|hit| hit.owned_by(owner.clone())));
        }
    }

    pub fn open_span(&mut self, kind: SpanKind, offset: u64) {
        if matches!(kind, SpanKind::Text | SpanKind::Regex) {
            self.code(b"\"\"", offset);
        }
    }

    pub fn span_text(&mut self, kind: SpanKind, mut bytes: &[u8], offset: u64) {
        match kind {
            SpanKind::Regex => {}
            SpanKind::Text => {
                self.literals.extend(
                    bytes.iter().take(MAX_LITERAL_BYTES.saturating_sub(self.literals.len())),
                );
            }
            SpanKind::Comment | SpanKind::Doc | SpanKind::Docstring => {
                while let Some(rest) = self.comment.push(kind, bytes, offset) {
                    self.check_comment();
                    self.comment.keep_end();
                    bytes = rest;
                }
            }
        }
    }

    /// Ends a string or a comment, or one of its lines.
    pub fn break_span(&mut self, kind: SpanKind) {
        if matches!(kind, SpanKind::Text | SpanKind::Regex) {
            self.literals.extend((self.literals.len() < MAX_LITERAL_BYTES).then_some(b'\n'));
        } else {
            self.check_comment();
            self.comment.end_line(self.line_has_code);
        }
    }

    fn mark_spread(&mut self) {
        if let Some(block) = self.blocks.last_mut() {
            block.spread = true;
        }
    }

    fn check_comment(&mut self) {
        self.mark_spread();
        self.hits.extend(comment::check(self));
        if comment::excuses(&self.comment) {
            self.excuse = !self.comment.is_docstring();
            let indents = self.language.indents() && !self.line_has_code;
            let indent = self.indent;
            if let Some(block) =
                self.blocks.last_mut().filter(|block| !indents || block.indent < indent)
            {
                block.excused |= block.body != Body::Busy;
            }
        }
    }

    pub fn finish(&mut self) {
        self.break_span(SpanKind::Comment);
        self.end_statement();
        // A brace that is never closed is a syntax error, not an empty function.
        while self.language.indents() && self.blocks.last().is_some() {
            self.close_block();
        }
    }
}
