//! All that is signed: seals, statements, and the takeover of a damaged ledger.

mod ledger_recovery;
mod statements;

pub use ledger_recovery::LedgerRecovery;
pub use statements::{Signing, signed};
