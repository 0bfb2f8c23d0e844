//! Operations on the recorded past: reading and verifying it, undo, garbage collection and
//! recovery.

pub mod audit;
pub mod diff;
pub mod gc;
pub mod recover;
pub mod report;
pub mod sessions;
pub mod undo;
pub mod verify;
