//! Groups code into statements and blocks, and asks the rules about each as it ends.

use std::cell::OnceCell;
use std::ops::Range;

use super::hollow::{self, Sketch, Trail};
use super::outline::{Block, Body, Outline};
use super::span::SpanKind;
use super::{code, comment, empty, words};
use crate::inspect::builtin::Builtin;
use crate::inspect::hit::Hit;
use crate::inspect::language::Language;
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

/// Builds a file's outline from what the lexer finds, and gathers the rules' hits.
#[derive(Clone)]
pub struct Reader {
    outline: Outline,
    needs_mark: bool,
    /// The offset of the last line that could name a function.
    head_offset: u64,
    brackets: u32,
    /// How many open blocks are too deep to be in `blocks`.
    uncounted: u64,
    /// The indentation of the statement's first line, or of a comment between statements.
    indent: u64,
    after_blank_line: bool,
    last_cut: u64,
    /// A comment since the last statement excuses the next block.
    excuse: bool,
    /// Hits on attributes, which belong to the function that follows.
    waiting: Vec<Hit>,
    trail: Trail,
    /// If set, functions are collected here and not weighed.
    pub sketches: Option<Vec<Sketch>>,
    pub hits: Vec<Hit>,
    pub cuts: Vec<u64>,
}

impl Reader {
    pub fn new(language: Language, test_file: bool) -> Self {
        Self {
            outline: Outline::new(language, test_file),
            needs_mark: true,
            head_offset: 0,
            brackets: 0,
            uncounted: 0,
            indent: 0,
            after_blank_line: false,
            last_cut: 0,
            excuse: false,
            waiting: Vec::new(),
            trail: Trail::default(),
            sketches: None,
            hits: Vec::new(),
            cuts: Vec::new(),
        }
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Starts a line at offset `line`. Its first byte that is not white space is at `offset`, and
    /// starts `rest`.
    pub fn begin_line(&mut self, line: u64, offset: u64, rest: &[u8]) {
        self.outline.line_has_code = false;
        // An unclosed bracket must not swallow the rest of the file.
        if self.brackets > 0
            && self.outline.language.indents()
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
        let word = || rest.split(|&byte| !is_word(byte)).next().unwrap_or_default();
        if self.trail.has_loose() {
            let ends_block = matches!(rest, [b'}' | b']' | b')', ..])
                || matches!(word(), b"end" | b"fi" | b"done" | b"esac");
            if ends_block || self.after_blank_line {
                self.weigh_comment(ends_block);
            }
        }
        if self.after_blank_line {
            self.trail.end_paragraph();
            return self.outline.comment.end_paragraph();
        }
        if self.outline.language.indents() && !rest.starts_with(b"#") {
            while self.brackets == 0
                && self.outline.blocks.last().is_some_and(|block| block.indent >= self.indent)
            {
                self.close_block();
            }
        }
        let between_items = after_blank_line
            && self.indent == 0
            && self.outline.blocks.is_empty()
            && !matches!(
                word(),
                b"else" | b"elif" | b"except" | b"finally" | b"end" | b"fi" | b"done"
            );
        self.offer_cut(line, between_items);
    }

    /// Notes a place where the file can be cut for a parser, if it is between statements.
    pub fn offer_cut(&mut self, offset: u64, between_items: bool) {
        let least = if between_items { CUTS_APART.start } else { CUTS_APART.end };
        if offset >= self.last_cut + least && self.outline.statement().is_empty() {
            self.cuts.push(offset);
            self.last_cut = offset;
        }
    }

    /// Adds plain code to the statement.
    pub fn code(&mut self, mut bytes: &[u8], mut offset: u64) {
        while !bytes.is_empty() {
            if self.outline.text.len() - self.outline.start >= MAX_STATEMENT_BYTES {
                self.cut_statement();
            }
            let room = MAX_STATEMENT_BYTES - (self.outline.text.len() - self.outline.start);
            let (now, later) = bytes.split_at_checked(room).unwrap_or((bytes, &[]));
            self.push(now, offset);
            bytes = later;
            offset += now.len() as u64;
        }
    }

    fn push(&mut self, bytes: &[u8], offset: u64) {
        let before = self.outline.text.len();
        let braces = self.outline.language.indents();
        words::append(&mut self.outline.text, self.outline.start, bytes, |bracket| match bracket {
            b'{' | b'}' if !braces => {}
            b'(' | b'[' | b'{' => self.brackets = self.brackets.saturating_add(1),
            _ => self.brackets = self.brackets.saturating_sub(1),
        });
        if !part(&self.outline.text, before..).trim_ascii().is_empty() {
            self.outline.line_has_code = true;
            self.outline.comment.end_paragraph();
            self.trail.attach_comments();
            if std::mem::take(&mut self.needs_mark) {
                self.outline.marks.push((before, offset));
            }
        }
    }

    /// Checks a statement that has grown too long, and drops all but its end.
    fn cut_statement(&mut self) {
        let last = self.outline.marks.last().map(|&(_, offset)| (self.outline.start, offset));
        self.check();
        self.release_waiting();
        self.outline.text.drain(self.outline.start..self.outline.text.len() - OVERLAP);
        self.outline.fresh = self.outline.start;
        self.outline.reported = self.outline.text.len();
        self.outline.marks.extend(last);
    }

    pub fn end_line(&mut self) {
        self.mark_spread();
        self.needs_mark = true;
        if self.brackets == 0 {
            self.check();
            let code = self.outline.statement().trim_ascii();
            let goes_on = match (self.outline.language, code) {
                (_, []) | (Language::C | Language::CSharp, [b'#', ..]) => false,
                (Language::C, b"public:" | b"private:" | b"protected:") => false,
                (Language::Python | Language::JavaScript | Language::Slashes, [b'@', ..]) => {
                    regex!(r"^(?:@[\w.]+(?:\(.*\))? ?)+$").is_match(code)
                }
                _ => self.outline.language.needs_semicolons(),
            };
            if !goes_on {
                return self.end_statement();
            }
        }
        self.push(b" ", 0);
    }

    pub fn semicolon(&mut self) {
        let in_head = self.outline.language == Language::Go
            && regex!(r"^(?:if|else|for|switch) ").is_match(self.outline.statement());
        if self.brackets == 0 && !in_head { self.end_statement() } else { self.check() }
    }

    /// Reads a colon, which in Python may open a block.
    pub fn colon(&mut self, offset: u64) {
        let opens = regex!(
            r"^(?:@|(?:def|class|if|elif|else|try|except|finally|for|while|with|async)\b|"
            r"(?:match|case) )"
        );
        if self.brackets == 0 && opens.is_match(self.outline.statement()) {
            self.check();
            self.open_block();
        } else {
            self.code(b":", offset);
        }
    }

    pub fn open_brace(&mut self, offset: u64) {
        let head_offset = self.head_offset;
        let alone =
            self.outline.fresh().trim_ascii().is_empty() && !self.outline.statement().is_empty();
        self.code(b"{", offset);
        self.check();
        self.outline.text.pop();
        if alone {
            self.head_offset = head_offset;
        }
        self.open_block();
    }

    pub fn close_brace(&mut self, offset: u64) {
        self.end_statement();
        self.brackets = 0;
        self.outline.line_has_code = true;
        if self.uncounted > 0 {
            self.uncounted -= 1;
        } else if self.close_block() {
            self.code(b"{}", offset);
            self.outline.fresh = self.outline.text.len();
        }
    }

    fn open_block(&mut self) {
        if let Some(outer) = self.outline.blocks.last_mut() {
            outer.body = Body::Busy;
            outer.nests = true;
        }
        let extent = self.trail.open_block(self.outline.statement());
        if self.outline.blocks.len() < MAX_BLOCK_DEPTH {
            self.outline.blocks.push(Block {
                code: self.outline.start..self.outline.text.len(),
                kind: OnceCell::new(),
                test: OnceCell::new(),
                offset: self.head_offset,
                outer_brackets: self.brackets,
                indent: self.indent,
                body: Body::Nothing,
                spread: false,
                nests: false,
                excused: self.excuse,
                extent,
                weighed: false,
            });
        } else {
            self.uncounted += u64::from(!self.outline.language.indents());
            self.outline.text.truncate(self.outline.start);
        }
        self.release_waiting();
        self.brackets = 0;
        self.restart(self.outline.text.len());
    }

    /// Closes the innermost block. Returns whether the statement that opened it goes on.
    fn close_block(&mut self) -> bool {
        let Some(block) = self.outline.blocks.last() else { return false };
        let code = self.outline.code_of(block);
        // The braces were an argument, a pattern or a type.
        let goes_on = block.outer_brackets > 0
            || self.outline.language == Language::JavaScript
                && matches!(code, [.., b')', b':'] | [.., b'<'])
            || self.outline.language == Language::Go
                && code.starts_with(b"func")
                && (code.ends_with(b"interface") || code.ends_with(b"struct"));
        let empty = if goes_on { None } else { empty::check(&self.outline) };
        if empty.is_none() {
            self.weigh_block(goes_on);
        }
        self.report(empty);
        let Some(block) = self.outline.blocks.pop() else { return false };
        self.trail.close_block(block.extent, goes_on);
        self.outline.text.truncate(if goes_on { block.code.end } else { block.code.start });
        self.restart(block.code.start);
        self.brackets = block.outer_brackets;
        self.outline.fresh = self.outline.text.len();
        goes_on
    }

    fn end_statement(&mut self) {
        self.check();
        if self.outline.statement().is_empty() {
            return;
        }
        if self.outline.language == Language::Ruby && opens_ruby_block(self.outline.statement()) {
            return self.open_block();
        }
        self.release_waiting();
        self.weigh(hollow::of_statement(&self.outline, &self.trail, self.head_offset));
        self.trail.statement(self.outline.statement());
        if let Some(block) = self.outline.blocks.last_mut() {
            block.body = block.body.with(
                self.outline.language,
                part(&self.outline.text, self.outline.start..).trim_ascii(),
            );
        }
        // Nothing marks the end of a Python function, but nothing after its `return` counts.
        if self.outline.language == Language::Python
            && self.outline.statement().starts_with(b"return ")
            && empty::check(&self.outline).is_none()
        {
            self.weigh_block(false);
        }
        self.outline.text.truncate(self.outline.start);
        self.restart(self.outline.start);
    }

    /// Weighs the innermost block, once.
    fn weigh_block(&mut self, is_within_statement: bool) {
        let block = self.outline.blocks.last_mut();
        if block.is_some_and(|block| !std::mem::replace(&mut block.weighed, true)) {
            self.weigh(hollow::of_block(&self.outline, &self.trail, is_within_statement));
        }
    }

    fn weigh_comment(&mut self, ends_block: bool) {
        let sketch = hollow::of_comment(&self.outline, &mut self.trail, ends_block);
        self.weigh(sketch);
    }

    fn weigh(&mut self, sketch: Option<Sketch>) {
        if let Some(sketches) = &mut self.sketches {
            return sketches.extend(sketch);
        }
        match sketch.as_ref().and_then(hollow::check) {
            Some(hit) if hit.rule == Builtin::Elision as usize => self.report([hit]),
            hit => self.hits.extend(hit),
        }
    }

    /// Adds hits on comments and statements. A function that has a stub's is not weighed.
    fn report(&mut self, hits: impl IntoIterator<Item = Hit>) {
        for hit in hits {
            if hit.rule != Builtin::Suppressed as usize && self.sketches.is_none() {
                self.trail.mark_reported();
            }
            self.hits.push(hit);
        }
    }

    fn restart(&mut self, start: usize) {
        self.outline.start = start;
        self.outline.fresh = start;
        self.outline.reported = 0;
        self.excuse = false;
        self.outline.marks.clear();
        self.needs_mark = true;
    }

    /// Shows the fresh part to the rules.
    fn check(&mut self) {
        if let Some(&(_, offset)) = self.outline.marks.first() {
            self.head_offset = offset;
            self.trail.strings(&self.outline.literals);
            if code::is_candidate(&self.outline) {
                let found = code::check(&self.outline);
                self.report(found.hits);
                self.waiting.extend(found.of_next_function);
            }
        }
        self.outline.marks.clear();
        self.outline.literals.clear();
        self.outline.fresh = self.outline.text.len();
        self.needs_mark = true;
    }

    /// Reports the hits on attributes, now that their function is known.
    fn release_waiting(&mut self) {
        if !self.waiting.is_empty() {
            let owner = self.outline.owner();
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
                self.outline.literals.extend(
                    bytes
                        .iter()
                        .take(MAX_LITERAL_BYTES.saturating_sub(self.outline.literals.len())),
                );
            }
            SpanKind::Comment | SpanKind::Doc | SpanKind::Docstring => {
                while let Some(rest) = self.outline.comment.push(kind, bytes, offset) {
                    self.check_comment();
                    self.outline.comment.keep_end();
                    bytes = rest;
                }
            }
        }
    }

    /// Ends a string or a comment, or one of its lines.
    pub fn break_span(&mut self, kind: SpanKind) {
        if matches!(kind, SpanKind::Text | SpanKind::Regex) {
            self.outline
                .literals
                .extend((self.outline.literals.len() < MAX_LITERAL_BYTES).then_some(b'\n'));
        } else {
            self.check_comment();
            self.outline.comment.end_line(self.outline.line_has_code);
        }
    }

    fn mark_spread(&mut self) {
        if let Some(block) = self.outline.blocks.last_mut() {
            block.spread = true;
        }
    }

    fn check_comment(&mut self) {
        self.mark_spread();
        let is_inside = self.outline.line_has_code
            || self.outline.blocks.last().is_some_and(|block| block.indent < self.indent);
        self.trail.comment(&self.outline.comment, is_inside);
        self.report(comment::check(&self.outline));
        if self.outline.line_has_code {
            self.trail.attach_comments();
        }
        if self.outline.line_has_code && self.outline.statement().is_empty() {
            self.trail.end_paragraph();
        }
        if comment::excuses(&self.outline.comment) {
            self.excuse = !self.outline.comment.is_docstring();
            let indents = self.outline.language.indents() && !self.outline.line_has_code;
            let indent = self.indent;
            if let Some(block) =
                self.outline.blocks.last_mut().filter(|block| !indents || block.indent < indent)
            {
                block.excused |= block.body != Body::Busy;
            }
        }
    }

    pub fn finish(&mut self) {
        self.break_span(SpanKind::Comment);
        self.weigh_comment(false);
        self.end_statement();
        self.weigh(hollow::of_script(&self.outline, &self.trail));
        // A brace that is never closed is a syntax error, not an empty function.
        while self.outline.language.indents() && self.outline.blocks.last().is_some() {
            self.close_block();
        }
    }
}

/// Whether a Ruby statement has a body on the lines below it, which `def area = w * h` has not.
fn opens_ruby_block(statement: &[u8]) -> bool {
    let opens = regex!(
        r"^(?:(?:private |protected )?def|class|module|if|unless|else|elsif|case|when|"
        r"rescue)\b|\bdo(?: ?\|.*\|)? ?$"
    );
    opens.is_match(statement) && !regex!(r"\bdef [^ (]+(?:\(.*\) ?| )= ").is_match(statement)
}
