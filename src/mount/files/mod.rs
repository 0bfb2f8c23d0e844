//! Open files.

pub mod locks;
pub mod open;
pub mod release_queue;
