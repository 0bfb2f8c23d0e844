//! Plans: proposing, approving, citing, reading and revoking them.

pub mod approve;
pub mod cite;
mod manage;
pub mod proposal;

pub use manage::*;
