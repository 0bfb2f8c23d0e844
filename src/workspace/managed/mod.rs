//! The files that kaizafs itself keeps in the tree.

mod damage;
mod notes;
mod own_files;

pub use damage::GOVERNANCE;
pub use notes::CHECKLIST;
pub(super) use own_files::PUBLISHING;
pub use own_files::{ManagedFiles, SECRET_FILE};
