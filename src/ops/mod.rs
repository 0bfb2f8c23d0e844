//! Each operation, once. The ways in parse and render, and call these.

pub mod adopt;
pub mod approve;
pub mod audit;
pub mod bootstrap;
pub mod briefing;
pub mod check;
pub mod checkpoint;
pub mod checks;
pub mod cite;
pub mod deinit;
pub mod demo;
pub mod doctor;
pub mod edit;
pub mod finish;
pub mod gc;
mod here;
pub mod key;
pub mod mount;
pub mod plans;
pub mod policy;
mod prerequisites;
pub mod proposal;
pub mod recover;
mod request;
pub mod review;
pub mod run;
mod served;
pub mod session;
pub mod status;
pub mod task;
mod task_health;
pub mod undo;
mod unmounted;
pub mod why;

pub use here::{Here, read_input};
pub use request::{Asked, Request};
