//! Commands for plans and citations.

pub mod cite;
mod manage;
mod reach;

pub use manage::{Command, describe};
pub use reach::ReachArgs;
