//! Recorded changes as patches in git's format.

mod binary;
pub mod diff;
pub mod lines;
