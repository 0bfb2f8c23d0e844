//! Planning an undo. Nothing here changes the tree.

pub mod preview;
pub mod sessions;
pub mod steps;
