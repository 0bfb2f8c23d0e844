//! Beginning and ending transactions: git steps, and removals that wait for their replacement.

mod notice;
mod steps;

pub use steps::{MOST_WAITERS, Transactions};
