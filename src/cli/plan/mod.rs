//! Commands for plans and citations.

pub mod cite;
mod manage;

pub use manage::{Command, describe};
