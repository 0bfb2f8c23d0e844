//! Reaching a remote on behalf of a repository that cannot be trusted.
//!
//! Git connects from a scratch repository, with settings that the caller has chosen. Of the other
//! repository it sees the objects, and nothing else.

mod client;
mod id;
pub mod ignoring;
mod link;
mod outgoing;
pub mod routing;
mod scratch;
mod settings;
pub mod url;

pub use client::Client;
pub use id::{ObjectId, RefName};
pub use link::{Fetch, Link, Listing, Push, Pushed, Update};
pub use outgoing::{Outgoing, checked_file};
pub use scratch::Launcher;
pub use settings::{Setting, Settings};
