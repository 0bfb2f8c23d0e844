//! The line of a comment that is being read.

use crate::inspect::source::span::SpanKind;
use crate::inspect::source::words;
use crate::inspect::text::{is_word, part};

/// A longer line is read in parts.
const MAX_LINE_BYTES: usize = 1024;
/// How much of one part is read again with the next.
const OVERLAP: usize = 100;

/// One line of a comment, with white space as one space.
#[derive(Clone, Default)]
pub struct Comment {
    pub text: Vec<u8>,
    pub offset: u64,
    pub kind: Option<SpanKind>,
    /// The line before left a sentence unfinished.
    pub continues: bool,
}

impl Comment {
    /// Appends to the line, and returns the bytes that did not fit.
    pub fn push<'a>(
        &mut self,
        kind: SpanKind,
        mut bytes: &'a [u8],
        offset: u64,
    ) -> Option<&'a [u8]> {
        if self.text.is_empty() {
            self.offset = offset;
            self.kind = Some(kind);
        }

        while !bytes.is_empty() {
            if self.text.len() == MAX_LINE_BYTES {
                return Some(bytes);
            }
            let (now, later) =
                bytes.split_at_checked(MAX_LINE_BYTES - self.text.len()).unwrap_or((bytes, &[]));
            words::append(&mut self.text, 0, now, |_| {});
            bytes = later;
        }
        None
    }

    /// Drops all of a full line but its end, which is read again with the next part.
    pub fn keep_end(&mut self) {
        self.text.drain(..MAX_LINE_BYTES - OVERLAP);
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
        self.kind == Some(SpanKind::Docstring)
    }

    /// The line without the stars and rules that decorate it.
    pub fn words(&self) -> &[u8] {
        let decoration: &[u8] = if self.is_docstring() { b" " } else { b" /*!#-=;%|" };
        let start = self.text.iter().take_while(|byte| decoration.contains(byte)).count();
        part(&self.text, start..).trim_ascii_end()
    }
}
