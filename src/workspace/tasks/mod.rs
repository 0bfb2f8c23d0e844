//! What a task's level asks for: checkpoints, and a lock on drift.

pub mod checkpoints;
pub mod drift_lock;
