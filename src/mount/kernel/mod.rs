//! The kernel's side of a mount: its device, its features and its caches. Nothing here knows nodes.

mod cache;
pub mod device;
mod echo;
mod features;
mod listener_pool;
mod passthrough;
mod warmer;

pub use cache::KernelCache;
pub use echo::{Echo, Echoes, Event};
pub use features::Features;
pub use listener_pool::ListenerPool;
pub use passthrough::Backing;
pub use warmer::Warmer;
