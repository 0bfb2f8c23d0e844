//! What git's files mean: refs, the stash and the index. Each change that a session makes to those
//! is recorded as the value before it and the value after.

mod facts;
mod history;
mod hooks;
mod moves;
mod place;
mod recorder;
mod repository;
mod restore;
mod work;

pub use facts::{GitFacts, RefMove, StashChange};
pub use history::RefHistory;
pub use moves::Moves;
pub use place::{Part, Place, common_dir};
pub use recorder::{GitChange, GitRecorder, stash_changes};
pub use repository::{Edits, Repositories, Repository};
pub use restore::GitSteps;
pub(super) use restore::Restorer;
pub use work::{GitWork, in_git_dir};
