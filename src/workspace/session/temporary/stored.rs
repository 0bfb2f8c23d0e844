//! The store's copies of swap files, backups and sidecars, which outlast their session.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::tree::Stat;
use crate::types::{Content, RelPath, Result, WorktreeName};
use crate::workspace::Workspace;
use crate::workspace::session::image::Image;
use crate::workspace::session::open_file::TemporaryKind;
use crate::workspace::storage::body;

/// What the store has beside the bytes.
#[derive(Serialize, Deserialize)]
pub struct StoredTemporary {
    worktree: Option<WorktreeName>,
    pub path: RelPath,
    #[serde(rename = "hold")]
    pub kind: TemporaryKind,
    pub stat: Stat,
}

/// Where the store has the bytes of the temporary file at a path.
pub fn place(workspace: &Workspace, path: &RelPath) -> PathBuf {
    workspace.store().swap_files_dir().join(workspace.site.name_in_store(path))
}

/// The stored temporary files of this worktree.
pub fn list(workspace: &Workspace) -> Result<Vec<StoredTemporary>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(workspace.store().swap_files_dir())? {
        let file = entry?.path();
        // Another session may be removing it.
        let Some(text) = file.extension().and_then(|_| fs::read(&file).ok()) else { continue };
        match serde_json::from_slice::<StoredTemporary>(&text) {
            Ok(stored) if stored.worktree == workspace.site.worktree_name() => found.push(stored),
            Ok(_) => {}
            Err(cause) => log::warn!("{} cannot be read: {cause}", file.display()),
        }
    }
    Ok(found)
}

/// Copies a file to the store, and returns once that is on the disk.
pub fn write(
    workspace: &Workspace,
    path: &RelPath,
    kind: TemporaryKind,
    image: &Image,
) -> Result<()> {
    let worktree = workspace.site.worktree_name();
    let about = StoredTemporary { worktree, path: path.clone(), kind, stat: image.stat };
    let about = serde_json::to_vec(&about).map_err(io::Error::from)?;
    let place = place(workspace, path);
    for (file, content) in
        [(place.clone(), image.body() as &dyn Content), (place.with_extension("json"), &about)]
    {
        let copy = tempfile::NamedTempFile::new_in(workspace.storage.scratch()?)?;
        body::copy(content, copy.as_file())?;
        copy.as_file().sync_all()?;
        copy.persist(file).map_err(io::Error::from)?;
    }
    Ok(File::open(place.parent().unwrap_or(&place))?.sync_all()?)
}

pub fn remove(workspace: &Workspace, path: &RelPath) -> io::Result<()> {
    let place = place(workspace, path);
    match fs::remove_file(place.with_extension("json")).and_then(|()| fs::remove_file(place)) {
        // Another session has removed it already.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// The swap and backup files that mounts show, and the real tree does not have.
pub fn mount_only_files(workspace: &Workspace) -> Result<Vec<RelPath>> {
    let stored = list(workspace)?.into_iter();
    let of_tools = stored.filter(|stored| matches!(stored.kind, TemporaryKind::OfATool(_)));
    let mut paths: Vec<_> = of_tools.map(|stored| stored.path).collect();
    paths.sort();
    Ok(paths)
}
