//! What needs a person's answer: refused and waiting changes, and changes made around a mount.

mod accept;
pub(crate) mod adopt;
mod change;
mod extend;
mod item;
mod lacking;
mod last_shown;
mod queue;
mod reject;
pub(crate) mod why;

pub use accept::{Accepted, accept};
pub use change::{Change, without_secrets};
pub use extend::widening;
pub use item::Item;
pub use lacking::lacking;
pub use last_shown::{last_shown, remember_shown};
pub use queue::{find, pending};
pub use reject::{reject, reject_proposal};
