//! Requests about names and attributes.

pub mod listing;
pub mod xattrs;
