//! What keeps a process's threads in order: their timed jobs, their locks and their failures.

pub mod health;
pub mod lock_order;
pub mod parallel_map;
pub mod schedule;
