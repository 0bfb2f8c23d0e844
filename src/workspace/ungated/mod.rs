//! Keeping track of changes that no gate sees.

pub mod drift;
pub mod git_backup;
