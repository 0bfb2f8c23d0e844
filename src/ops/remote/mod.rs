//! Fetching and pushing for a run. Git in the sandbox starts the [`helper`], which asks the
//! [`relay`] outside to connect.

mod authorship;
mod content;
pub mod helper;
mod known;
mod push;
pub mod relay;
mod repository;
mod submodules;
mod transfer;

pub(super) use repository::Repository;
