//! The system calls that open a file, and those on an open one.

mod locks;
mod open;
mod writes;

pub use locks::{Lock, LockKind, Locks};
pub use open::Files;
pub use writes::{Closing, Writes};
