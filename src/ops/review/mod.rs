//! What needs a person's answer: refused and waiting changes, and changes made around a mount.

pub(crate) mod adopt;
mod queue;
pub(crate) mod why;

pub use queue::*;
