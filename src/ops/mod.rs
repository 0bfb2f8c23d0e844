//! Every operation, written once. `cli`, `web` and `agent` parse their input, call these, and
//! render the result.

pub(crate) mod agent;
pub(crate) mod content_check;
mod diagnosis;
mod grant;
pub(crate) mod history;
mod invocation;
pub mod plans;
pub(crate) mod policy;
pub(crate) mod remote;
mod request;
pub mod review;
pub(crate) mod run;
pub(crate) mod setup;
pub(crate) mod status;
pub(crate) mod task;
pub(crate) mod team;
pub(crate) mod worktree;

pub(crate) use grant::Grant;
pub use invocation::Invocation;
pub(crate) use invocation::read_input;
pub(crate) use request::{Asked, Request};
