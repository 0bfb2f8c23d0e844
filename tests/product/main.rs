//! The commands and the gates, through the real binary and a kernel mount.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

mod bootstrap;
mod citations;
mod first_use;
mod gates;
mod keys;
mod ledger;
mod mounting;
mod plans;
mod review;
mod sealed;
