//! Planning the part of an undo that lies in git directories.

mod backups;
mod plan;
mod recorded;
mod settings;

pub use backups::Backups;
pub use plan::GitPlan;
pub use recorded::{Recorded, git_entries};
pub use settings::merge_settings;
