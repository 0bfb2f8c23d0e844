//! Exchanges statements and ledgers with a git remote. The remote is trusted with nothing: all
//! that comes from it is checked before any of it is stored.

mod connection;
mod fault;
mod incoming;
mod layout;
mod notes;
mod outgoing;
mod race;

pub(super) use connection::{Connection, usual_remote};
pub use connection::{Synced, sync};
pub(super) use layout::CONTENT;
