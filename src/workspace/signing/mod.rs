//! All that is signed: seals, statements, and the takeover of a damaged ledger.

pub mod ledger_recovery;
