//! Tasks: their checkpoints, their checks, and finishing a phase or the whole task.

pub mod check_runner;
pub mod checkpoint;
pub mod finish;
pub(super) mod health;
pub(super) mod jobs;
mod select;
mod wait;

pub use select::{List, Show, all, pick};
