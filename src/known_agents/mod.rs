//! What is known about each coding agent, as one row of data, and which of them a command starts.

mod command;
mod row;
mod rows;
mod services;
mod unknown;

pub use command::{Started, of_process};
pub use row::Agent;
pub use rows::{AGENTS, named};
