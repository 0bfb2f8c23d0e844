//! What needs a person's answer: refused and waiting changes, and changes made around a mount.

pub mod adopt;
mod queue;
pub mod why;

pub use queue::*;
