//! Planning an undo. Nothing here changes the tree.

mod git;
pub mod preview;
pub mod sessions;
pub mod steps;
