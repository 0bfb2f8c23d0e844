//! Landing what the mount shows, so that programs notice no difference afterwards.

mod change;
mod held;
mod lander;
mod upstream;

pub use change::{Change, attributes_hash};
pub use held::HeldLander;
pub use lander::{Lander, LandingKind};
pub use upstream::Upstream;
