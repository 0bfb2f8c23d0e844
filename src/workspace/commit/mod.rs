//! Gate 5: changes reach the real tree and the ledger as one step, or reach neither.

mod batch;
pub(super) mod body;
mod dir_times;
mod errors;
mod journal;
mod metadata;
mod promises;
mod rename;
mod replay;
mod revert;
mod snapshot;
mod staging;

pub(super) use batch::Batch;
pub use body::Body;
pub(super) use errors::{
    conflict, is_conflict, is_outdated, outdated, refusal_if_lasting, refusal_of,
};
pub(super) use journal::{Accepted, ClosedTemporary, Journal, Note, Slot};
pub(super) use metadata::Metadata;
pub(super) use rename::{Rename, roll_back};
pub use revert::Reversal;
pub use snapshot::Snapshot;
pub(super) use snapshot::open_real;
pub(super) use staging::{STAGING_PREFIX, Staging};
