//! The sandbox with real bubblewrap, a plain directory in place of the mount, and a scratch home.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

#[path = "../support/terminal.rs"]
mod pty;

mod driver;
mod fixture;
mod guards;
mod terminal;
mod tools;
mod work;
