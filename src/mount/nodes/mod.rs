//! The inodes that the kernel knows.

pub mod resolver;
pub mod table;
pub mod watcher;
