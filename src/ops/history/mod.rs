//! Operations on the recorded past: reading and verifying it, undo, garbage collection and recovery.

pub mod audit;
pub mod gc;
pub mod recover;
pub mod undo;
