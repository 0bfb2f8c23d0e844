//! The paths that a policy may not make writable.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::sandbox::mounts::Mounts;
use crate::sandbox::paths::shown;
use crate::types::{Error, Result};

/// Fails if making `path` writable would expose a real tree, a secret or a kaizafs mount.
///
/// Whoever can write to a directory can rename what is in it, mount points included, and so put
/// something else where the next run looks for the workspace or the store.
pub fn check(
    path: &Path,
    secrets: &BTreeSet<PathBuf>,
    trees: &BTreeSet<PathBuf>,
    mounts: &Mounts,
) -> Result<()> {
    let overlaps = |other: &&PathBuf| other.starts_with(path) || path.starts_with(other);
    let other_mount = mounts.0.iter().find(|m| m.is_kaizafs() && path.starts_with(&m.point));
    let (what, other) = if let Some(tree) = trees.iter().find(overlaps) {
        ("the real tree", tree)
    } else if let Some(secret) = secrets.iter().find(overlaps) {
        ("the secret path", secret)
    } else if let Some(mount) = other_mount {
        ("the kaizafs mount", &mount.point)
    } else {
        return Ok(());
    };
    Err(Error::Failed(format!(
        "the policy makes {} writable, which would expose {what} {}\n  \
         Name only the directories that need it: kaizafs policy edit",
        shown(path),
        shown(other)
    )))
}
