//! The files that a process works with: the real tree, stored versions, hidden files and the journal.

pub mod body;
pub mod dir_times;
pub mod journal;
pub mod locate;
pub mod metadata;
pub mod rename;
pub mod snapshot;
pub mod staging;
