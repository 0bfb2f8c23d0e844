//! Matching git's commits with the ledger's changes, for `verify --git`.

pub mod attest;
pub mod explain;
mod part;
mod reach;
mod recorded;
pub mod route;
pub mod search;
