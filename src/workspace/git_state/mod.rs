//! What git's files mean: refs, the stash and the index. Each change that a session makes to those
//! is recorded as the value before it and the value after.

mod facts;
mod history;
mod place;
mod recorder;
mod repository;

pub use facts::{GitFacts, RefMove, StashChange};
pub use history::RefHistory;
pub use place::{Part, Place};
pub use recorder::{GitChange, GitRecorder};
pub use repository::{Edits, Repositories, Repository};
