//! Commands with which an approver answers refused, waiting and outside changes.

pub mod adopt;
mod dialogue;
mod queue;
pub mod ui;
mod waiting;

pub use queue::Review;
