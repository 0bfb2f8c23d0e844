//! Keeping track of changes that no gate sees.

mod by_git;
mod drift;
mod git_backup;

pub use drift::Drift;
pub use git_backup::{GitBackup, GitFileChange};
