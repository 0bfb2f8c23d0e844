//! Plans: proposing, approving, citing, reading and revoking them.

pub mod approve;
pub(crate) mod cite;
mod extension;
mod lock_files;
mod manage;
mod options;
pub(crate) mod proposal;

pub(super) use manage::current;
pub(crate) use manage::{Lint, List, Propose, ProposeWider, Show, lineage, revoke, widen};
pub(crate) use options::Options;
