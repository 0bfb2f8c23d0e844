//! Writing and reading the ledger, as one process among several.

pub mod fold;
pub mod ledger_lock;
pub mod mirrors;
pub mod query;
pub mod recorder;
pub mod reserve;
