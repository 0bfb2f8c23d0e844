//! The processes that have a workspace open. Each keeps a locked directory in the store, which
//! holds its journal; a directory that nobody locks is what a crash left.

mod about;
mod marks;
mod peer;
mod presence;

pub use about::Mounted;
pub(super) use marks::{Mark, Marks};
pub(super) use peer::{FAILURES, UNMOUNTING};
pub use peer::{Peer, Peers};
pub(super) use presence::Presence;
