//! Reading and verifying the ledger's hash chains: this device's, and its copies of others'.

mod authority;
pub mod mirrors;
pub mod query;
pub mod read;
pub mod salvage;
pub mod verification;
pub mod verify;
mod walk;
