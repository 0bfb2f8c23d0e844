//! kaizafs mounts a project so that a change reaches the real files only when it cites an approved
//! plan and passes five gates. `docs/architecture.md` has the layers and the path of one write.

pub mod policy;
pub mod types;
