//! Commands with which an approver answers refused, waiting and outside changes.

pub mod adopt;
mod queue;
pub mod ui;

pub use queue::Review;
