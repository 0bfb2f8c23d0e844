//! Work across devices: syncing through a git remote, joining, handoffs, and git's hooks.

pub mod git_hooks;
pub mod handoff;
pub mod join;
pub mod markdown;
pub mod sync;
