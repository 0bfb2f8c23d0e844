//! Commands that read, verify, undo and repair the recorded past.

pub mod diff;
pub mod log;
mod log_lines;
pub mod repair;
pub mod report;
pub mod undo;
mod undo_listing;
pub mod verify;
