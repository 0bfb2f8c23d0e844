//! The processes that have a workspace open. Each keeps a locked directory in the store, which
//! holds its journal; a directory that nobody locks is what a crash left.

pub mod presence;
