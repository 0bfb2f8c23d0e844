//! The requests that list directories, and that change names and attributes.

mod attributes;
mod listing;
mod names;
mod xattrs;

pub use attributes::{AttributeCalls, Truncation};
pub use listing::Listings;
pub use names::NameCalls;
pub use xattrs::XattrCalls;
