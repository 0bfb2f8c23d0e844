//! Small things that the sandbox does with paths.

use std::fs;
use std::path::{Path, PathBuf};

pub use crate::types::shown;
use crate::types::{Context, Result};

/// `Path::join` would end a file's path with a slash when `rest` is empty.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// The paths in a directory; none if it cannot be read.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten();
    listing.map(|entry| entry.path()).collect()
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn existing(path: &Path) -> Result<PathBuf> {
    path.canonicalize().context(format!("cannot put {} in the sandbox", shown(path)))
}
