//! The files that kaizafs itself keeps in the tree.

pub mod notes;
pub mod own_files;
