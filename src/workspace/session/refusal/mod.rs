//! Running an operation, and what follows from its refusal: the repair, the record and the notice.

mod log;
mod operation;
mod repair;
pub mod stash;

pub use self::log::RefusalLog;
pub use operation::{Effects, Observer, Operation, Runner};
pub use repair::Repair;
