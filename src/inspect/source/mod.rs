//! The rules that depend on a language's syntax.
//!
//! The [`lexer`] tells code from comments and strings, and the [`outline`] groups code into
//! statements and blocks. Unlike a parser they never revise what they have read, so a syntax error
//! does not spread and a file can be judged while it is being written. The other modules hold the
//! rules.

mod block_kind;
mod code;
mod comment;
mod empty;
mod lexer;
mod markup;
mod outline;
mod phrases;
mod span;
mod words;

pub use lexer::Lexer;
pub use span::Delimiter;
