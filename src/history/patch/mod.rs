//! Recorded changes as patches in git's format.

pub mod binary;
pub mod diff;
