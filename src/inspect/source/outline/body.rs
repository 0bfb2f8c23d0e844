//! Whether a block's statements do anything.

use crate::inspect::language::Language;

/// What a block's statements have done so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Nothing,
    Passes,
    ReturnsNull,
    Busy,
}

impl Body {
    /// The body after one more statement.
    pub fn with(self, language: Language, statement: &[u8]) -> Self {
        match (self, language, statement) {
            (Self::Busy, ..) => Self::Busy,
            (_, Language::Python, b"\"\"" | b"r") | (_, Language::Ruby, b"end") => self,
            (_, _, b"return")
            | (_, Language::Python, b"pass" | b"...")
            | (_, Language::Shell, b":" | b"true") => Self::Passes,
            _ => match statement.strip_prefix(b"return ").unwrap_or(statement) {
                b"None" | b"null" | b"undefined" | b"nil" | b"nil, nil" | b"NULL" | b"nullptr"
                | b"null!" => Self::ReturnsNull,
                _ => Self::Busy,
            },
        }
    }
}
