//! Open files: opening, reading, writing, locking and releasing them.

mod calls;
mod locks;
mod open;
mod release_queue;
mod table;

pub use calls::{FileCalls, without_privileges};
pub use locks::{FileLocks, LockRequest};
pub use open::{Opened, Opener};
pub use release_queue::ReleaseQueue;
pub use table::FileTable;
