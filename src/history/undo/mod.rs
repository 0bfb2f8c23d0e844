//! Planning an undo. Nothing here changes the tree.

mod git;
mod merge;
pub mod preview;
pub mod sessions;
pub mod steps;
