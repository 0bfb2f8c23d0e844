//! Commands that start and end a session.

pub mod mount;
pub mod sandboxed;
