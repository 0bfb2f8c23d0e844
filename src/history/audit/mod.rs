//! The auditor's view of each plan, and its export as plain files.

pub mod export;
pub mod plan_files;
pub mod status;
