//! Receiving the kernel's requests, and answering each exactly once.

mod adapter;
mod answers;
mod dispatch;
mod echoes;
pub mod notice;

pub use adapter::Adapter;
