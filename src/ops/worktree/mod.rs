//! Worktrees for runs: making them, comparing them, and merging or discarding them.

mod copy;
mod enter;
mod history;
mod ignored_files;
mod list;
mod merge;
mod relocate;
mod removal;
mod steps;
mod undo;
mod vet;
mod work;
mod worktrees;

pub use enter::{enter, own_worktree};
pub use list::{CheckState, Listed, diff, list};
pub use merge::{MergeOptions, Merged, merge};
pub use relocate::variables;
pub use removal::{discard, drop_old};
pub use undo::WorktreeUndo;
