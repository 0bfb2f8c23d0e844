//! Commands that read, verify, undo and repair the recorded past.

pub mod log;
pub mod report;
pub mod undo;
pub mod verify;
