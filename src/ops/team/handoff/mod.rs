//! Passing a task, its lock and its uncommitted work from one device to another.

mod gather;
mod give;
pub mod health;
mod lock;
mod provenance;
mod restore;
mod take;

pub use give::hand_off;
pub use take::resume;
