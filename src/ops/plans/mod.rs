//! Plans: proposing, approving, citing, reading and revoking them.

pub mod approve;
pub mod cite;
mod manage;
mod options;
pub mod proposal;

pub use manage::*;
pub use options::Options;
