//! Open files: their handles, their drafts, and the state of each one's save.

mod draft;
mod handle;
mod save_state;
mod table;

pub use draft::Draft;
pub use handle::{FoundFree, FreeFile, Handle, Subject, Target};
pub use save_state::{StoreCopy, TemporaryFile, TemporaryKind, Verdict, Waiting};
pub use table::{FileGuard, Name, OpenFile, OpenFiles, SharedFile, Source};
