//! Every operation, written once. `cli`, `web` and `agent` parse their input, call these, and
//! render the result.

pub mod agent;
pub mod content_check;
mod diagnosis;
mod grant;
pub mod history;
mod invocation;
pub mod plans;
pub mod policy;
mod request;
pub mod review;
pub mod run;
pub mod setup;
pub mod status;
pub mod task;
pub mod team;

pub use grant::Grant;
pub use invocation::{Invocation, read_input};
pub use request::{Asked, Request};
