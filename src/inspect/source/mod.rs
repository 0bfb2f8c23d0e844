//! The rules that depend on a language's syntax.
//!
//! The [`lexer`] tells code from comments and strings, and the [`outline`] groups code into
//! statements and blocks. The rules are in [`code`], [`comment`], [`empty`] and [`markup`].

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
