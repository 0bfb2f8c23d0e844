//! The rules that depend on a language's syntax.
//!
//! The [`lexer`] tells code from comments and strings, and the [`reader`] groups code into an
//! [`outline`] of statements and blocks. The rules, which ask about that outline, are in [`code`],
//! [`comment`], [`empty`], [`hollow`] and [`markup`].

mod block_kind;
mod code;
mod comment;
mod empty;
mod hollow;
mod lexer;
mod markup;
mod outline;
mod phrases;
mod reader;
mod span;
mod words;

pub use hollow::{Model, Sketch};
pub use lexer::Lexer;
pub use span::Delimiter;
