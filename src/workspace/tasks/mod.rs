//! What a task's level asks for: checkpoints, and a lock on drift.

mod checkpoints;
mod drift_lock;

pub use checkpoints::{Checkpoints, RecordedCheckpoint};
pub use drift_lock::DriftLock;
