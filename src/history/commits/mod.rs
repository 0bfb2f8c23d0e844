//! Matching git's commits with the ledger's changes, for `verify --git`.

pub mod attest;
pub mod explain;
pub mod reach;
pub mod recorded;
pub mod route;
pub mod search;
