//! Where in a file's statements and blocks the lexer is: all that a rule can ask about.

mod body;
mod comment;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

pub use body::Body;
pub use comment::Comment;

use super::block_kind::BlockKind;
use crate::inspect::language::Language;
use crate::inspect::text::part;

/// Where a block's parts start in the trail of what was read last.
#[derive(Clone, Copy)]
pub struct Extent {
    pub above: u64,
    pub body: u64,
}

/// A block that is open.
#[derive(Clone)]
pub struct Block {
    /// Where the code that opens it lies in the outline's text.
    pub code: Range<usize>,
    pub kind: OnceCell<BlockKind>,
    pub test: OnceCell<bool>,
    pub offset: u64,
    pub outer_brackets: u32,
    pub indent: u64,
    pub body: Body,
    /// It contains a comment or a line break.
    pub spread: bool,
    /// A block has been opened inside it.
    pub nests: bool,
    /// A comment on it or in it says that it is meant to do nothing, or to be overridden.
    pub excused: bool,
    pub extent: Extent,
    /// It has been weighed already, at its `return`.
    pub weighed: bool,
}

/// The open blocks and the statement that is being read. Only the reader changes it.
#[derive(Clone)]
pub struct Outline {
    pub language: Language,
    pub test_file: bool,
    /// The code that opens each open block, then the statement so far. White space is one space,
    /// and a string is `""`.
    pub text: Vec<u8>,
    /// Where the statement starts in `text`.
    pub start: usize,
    /// Where the part starts that the rules have not seen.
    pub fresh: usize,
    /// Where hits have already been reported, after a long statement was cut.
    pub reported: usize,
    /// For each line of the fresh part, its place in `text` and in the file.
    pub marks: Vec<(usize, u64)>,
    /// The text of the fresh part's strings, a line each.
    pub literals: Vec<u8>,
    pub blocks: Vec<Block>,
    pub line_has_code: bool,
    pub comment: Comment,
}

impl Outline {
    pub fn new(language: Language, test_file: bool) -> Self {
        Self {
            language,
            test_file,
            text: Vec::with_capacity(512),
            start: 0,
            fresh: 0,
            reported: 0,
            marks: Vec::new(),
            literals: Vec::new(),
            blocks: Vec::new(),
            line_has_code: false,
            comment: Comment::default(),
        }
    }

    pub fn statement(&self) -> &[u8] {
        part(&self.text, self.start..)
    }

    /// The end of the statement, which the rules have not seen.
    pub fn fresh(&self) -> &[u8] {
        part(&self.text, self.fresh..)
    }

    pub fn literals(&self) -> &[u8] {
        &self.literals
    }

    /// The open blocks, the innermost first.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> + Clone {
        self.blocks.iter().rev()
    }

    pub fn code_of(&self, block: &Block) -> &[u8] {
        part(&self.text, block.code.clone()).trim_ascii()
    }

    pub fn kind_of<'a>(&self, block: &'a Block) -> &'a BlockKind {
        block.kind.get_or_init(|| BlockKind::parse(self.language, self.code_of(block)))
    }

    /// The name of the innermost function.
    pub fn owner(&self) -> Option<Arc<[u8]>> {
        self.blocks().find_map(|block| match self.kind_of(block) {
            BlockKind::Function(name) => Some(name.clone()),
            _ => None,
        })
    }

    pub fn in_test(&self) -> bool {
        self.test_file || self.in_test_block()
    }

    /// Whether this is in a `#[test]` or `#[cfg(test)]` item. Rust keeps tests in the file that
    /// they test.
    pub fn in_test_block(&self) -> bool {
        let marked = |code| {
            regex!(r"#\[(?:cfg\((?:all\(|any\()?test\b|(?:\w+::)*(?:rs)?test\b)").is_match(code)
        };
        self.language == Language::Rust
            && (marked(self.statement())
                || self
                    .blocks()
                    .any(|block| *block.test.get_or_init(|| marked(self.code_of(block)))))
    }

    /// The file offset of a match in the fresh part, unless it has been reported already.
    pub fn locate(&self, found: Range<usize>) -> Option<u64> {
        let at = self.fresh + found.start;
        let mark = self.marks.iter().rfind(|(place, _)| *place <= at).or(self.marks.first());
        mark.map(|&(_, offset)| offset).filter(|_| self.fresh + found.end > self.reported)
    }

    /// Whether the comment follows a field, an argument or an item of a list.
    pub fn comment_is_label(&self) -> bool {
        self.line_has_code
            && (self.statement().trim_ascii_end().ends_with(b",") || self.owner().is_none())
    }
}
