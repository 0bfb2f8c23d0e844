//! Plans: proposing, approving, citing, reading and revoking them.

pub mod approve;
pub mod cite;
mod manage;
mod options;
pub mod proposal;

pub(super) use manage::current;
pub use manage::{Lint, List, Propose, ProposeWider, Show, lineage, revoke, widen};
pub use options::Options;
