//! The report on a plan or on a range of commits.

pub mod compose;
pub mod markdown;
