//! kaizafs mounts a project so that a change reaches the real files only when it cites an approved
//! plan and passes five gates. `docs/architecture.md` has the layers and the path of one write.

mod agent;
pub mod cli;
pub mod diagnostics;
mod gate;
mod git;
pub mod history;
pub mod inspect;
mod known_agents;
pub mod ledger;
mod mask;
pub mod mount;
pub mod ops;
pub mod plan;
pub mod policy;
pub mod sandbox;
pub mod sign;
pub mod state;
#[cfg(test)]
mod tests;
mod tree;
pub mod types;
mod web;
pub mod workspace;
