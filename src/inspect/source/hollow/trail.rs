//! The last few kilobytes of statements, comments and strings, so that a function can be looked at
//! whole when it ends.

use crate::inspect::source::outline::Comment;
use crate::inspect::source::outline::Extent;
use crate::inspect::text::part;

/// A longer body is not looked at.
const MAX_BODY_BYTES: u64 = 1500;
/// How much of the comment above a function is looked at.
const MAX_ABOVE_BYTES: u64 = 500;
/// A longer comment with no code after it is prose, and is not looked at.
const MAX_LOOSE_BYTES: u64 = 130;
/// How much is kept when the trail has grown to twice this.
const KEPT_BYTES: usize = 3000;

/// What a line of the trail is. This is its first byte.
#[derive(Clone, Copy)]
enum Tag {
    Code = 1,
    Comment,
    /// A docstring, which says what a comment above a function says in other languages.
    Docstring,
    String,
}

/// Tagged lines. Places in it count from the start of the file's trail.
#[derive(Clone, Default)]
pub struct Trail {
    bytes: Vec<u8>,
    dropped: u64,
    /// Where the comments start that are about whatever comes next.
    above: u64,
    /// The end of what is sure to be in the innermost block, where only indentation can tell.
    inside: u64,
    /// The end of the line in which another rule last found a stub.
    reported: u64,
    /// Where the comments start that have lines to themselves and no code after them so far.
    loose: Option<u64>,
}

/// One function's part of the trail.
pub struct Text<'a> {
    above: &'a [u8],
    body: &'a [u8],
    /// The value of a function that is one expression.
    value: Option<&'a [u8]>,
}

impl Trail {
    fn end(&self) -> u64 {
        self.dropped + self.bytes.len() as u64
    }

    fn push(&mut self, tag: Tag, line: &[u8]) {
        if line.is_empty() {
            return;
        }
        if self.bytes.len() > 2 * KEPT_BYTES {
            self.dropped += self.bytes.drain(..self.bytes.len() - KEPT_BYTES).len() as u64;
        }
        self.bytes.reserve(KEPT_BYTES.saturating_sub(self.bytes.len()));
        self.bytes.push(tag as u8);
        self.bytes.extend_from_slice(line);
        self.bytes.push(b'\n');
    }

    pub fn statement(&mut self, code: &[u8]) {
        self.push(Tag::Code, code.trim_ascii());
        self.inside = self.end();
        self.end_paragraph();
    }

    /// Adds strings, a line each.
    pub fn strings(&mut self, lines: &[u8]) {
        lines.split(|&byte| byte == b'\n').for_each(|line| self.push(Tag::String, line));
    }

    pub fn comment(&mut self, comment: &Comment, is_inside: bool) {
        if !comment.text.is_empty() {
            self.loose = self.loose.or(Some(self.end()));
        }
        let tag = if comment.is_docstring() { Tag::Docstring } else { Tag::Comment };
        self.push(tag, comment.words());
        if is_inside {
            self.inside = self.end();
        }
    }

    /// Says that the comments so far are not about what comes next.
    pub fn end_paragraph(&mut self) {
        self.above = self.end();
    }

    /// Says that the comments so far are about code on their own line or the next.
    pub fn attach_comments(&mut self) {
        self.loose = None;
    }

    pub fn has_loose(&self) -> bool {
        self.loose.is_some()
    }

    /// Takes the comments that no code has followed, unless they are long or have been reported.
    pub fn take_loose(&mut self) -> Option<Text<'_>> {
        let start = self.loose.take()?;
        let is_wanted = self.reported <= start && self.end() - start <= MAX_LOOSE_BYTES;
        let body = self.short(start, self.end()).filter(|_| is_wanted)?;
        Some(Text { above: &[], body, value: None })
    }

    /// The text of the file so far, unless it is long or has been reported.
    pub fn file(&self) -> Option<Text<'_>> {
        self.function(Extent { above: 0, body: 0 }, false)
    }

    /// Says that another rule has found a stub here, so that its function is not reported twice.
    pub fn mark_reported(&mut self) {
        self.reported = self.end();
    }

    pub fn open_block(&mut self, head: &[u8]) -> Extent {
        let above = self.above;
        self.statement(head);
        Extent { above, body: self.end() }
    }

    /// Ends a block. If the statement that opened it `goes_on`, so do the comments above that.
    pub fn close_block(&mut self, extent: Extent, goes_on: bool) {
        self.above = if goes_on { extent.above } else { self.above.max(self.inside) };
    }

    /// The text of the block that is ending, unless it is long or has been reported.
    pub fn function(&self, extent: Extent, indents: bool) -> Option<Text<'_>> {
        let end = if indents { self.inside } else { self.end() };
        let start = extent.above.max(extent.body.saturating_sub(MAX_ABOVE_BYTES));
        let body = self.short(extent.body, end).filter(|_| self.reported <= extent.above)?;
        Some(Text { above: self.short(start, extent.body)?, body, value: None })
    }

    /// The text of the statement that is ending, as a function with this value.
    pub fn expression<'a>(&'a self, value: &'a [u8]) -> Option<Text<'a>> {
        let body = self.short(self.above, self.end()).filter(|_| self.reported <= self.above)?;
        Some(Text { above: body, body, value: Some(value) })
    }

    fn short(&self, start: u64, end: u64) -> Option<&[u8]> {
        let len = end.checked_sub(start).filter(|len| *len <= MAX_BODY_BYTES)?;
        let start = start.checked_sub(self.dropped)? as usize;
        self.bytes.get(start..start + len as usize)
    }
}

impl<'a> Text<'a> {
    pub fn code(&self) -> impl Iterator<Item = &'a [u8]> + Clone {
        lines(self.body, Tag::Code).chain(self.value)
    }

    pub fn comments_above(&self) -> impl Iterator<Item = &'a [u8]> {
        lines(self.above, Tag::Comment).chain(lines(self.body, Tag::Docstring))
    }

    pub fn comments_inside(&self) -> impl Iterator<Item = &'a [u8]> {
        lines(if self.value.is_some() { &[] } else { self.body }, Tag::Comment)
    }

    pub fn strings(&self) -> impl Iterator<Item = &'a [u8]> {
        lines(self.body, Tag::String)
    }
}

fn lines(bytes: &[u8], tag: Tag) -> impl Iterator<Item = &[u8]> + Clone {
    memchr::memchr_iter(tag as u8, bytes).map(|at| {
        let rest = part(bytes, at + 1..);
        part(rest, ..memchr::memchr(b'\n', rest).unwrap_or(rest.len()))
    })
}
