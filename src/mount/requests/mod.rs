//! Receiving and answering requests.

pub mod adapter;
pub mod answers;
pub mod dispatch;
pub mod notice;
