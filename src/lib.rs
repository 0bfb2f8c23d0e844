//! kaizafs mounts a project so that a change reaches the real files only when it cites an approved
//! plan and passes five gates. `docs/architecture.md` has the layers and the path of one write.

pub mod git;
pub mod inspect;
pub mod ledger;
pub mod plan;
pub mod policy;
pub mod sandbox;
pub mod sign;
pub mod tree;
pub mod types;
