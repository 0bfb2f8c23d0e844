//! Gate 5: changes reach the real tree and the ledger as one step, or reach neither.

mod batch;
mod errors;
mod promises;
mod replay;
mod undo;

pub(super) use super::storage::body;
pub use super::storage::body::Body;
pub(super) use super::storage::journal::{Accepted, ClosedTemporary, Journal, Note, Slot};
pub(super) use super::storage::metadata::Metadata;
pub(super) use super::storage::rename::{Rename, roll_back};
pub use super::storage::snapshot::Snapshot;
pub(super) use super::storage::snapshot::open_real;
pub(super) use super::storage::staging::{STAGING_PREFIX, Staging};
pub(super) use batch::Batch;
pub(super) use errors::{
    conflict, is_conflict, is_outdated, outdated, refusal_if_lasting, refusal_of,
};
pub use undo::Reversal;
