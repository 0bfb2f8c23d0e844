//! The kernel's side of a mount.

pub mod device;
pub mod features;
pub mod listener_pool;
pub mod passthrough;
pub mod warmer;
