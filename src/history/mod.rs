//! Reading the past: diffs, the auditor's view and verification.

mod audit;
mod diff;
mod verify;

pub use audit::{PlanStatus, changes, link_names};
pub use diff::write_diff;
pub use verify::{Verification, verify};
