//! The system calls on names and attributes.

mod alteration;
mod attributes;
mod names;
mod rename;

pub use attributes::AttributeCalls;
pub use names::Names;
pub use rename::Renames;
