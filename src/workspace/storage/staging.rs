//! Finished files under hidden names, from which one rename puts each in its place.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, RenameFlags};

use super::body;
use super::dir_times::DirTimes;
use super::journal::{Journal, Note, Slot};
use super::metadata::Metadata;
use crate::tree::{Dir, Inode, New, Owner, Stat, Tree};
use crate::types::{Content, RelPath, Result, SessionId};

/// Files with such names are on their way into the tree, or out of it. No mount shows them.
pub const STAGING_PREFIX: &str = ".kaiza-land-";
/// Ends the hidden name of a change that the session's mount shows already.
const SHOWN_SUFFIX: &str = "-draft";

/// Makes one process's hidden files, and journals each so that none outlasts a crash.
pub struct Staging {
    pub journal: Journal,
    pub dir_times: DirTimes,
    /// Starts each of this process's hidden names.
    prefix: String,
    count: AtomicU64,
    /// The hidden names that could not be removed, each with whether it is in the main worktree.
    strays: Mutex<Vec<(RelPath, bool)>>,
}

/// Where a hidden name is to be.
#[derive(Clone, Copy)]
pub struct Place<'a, 'dir> {
    pub tree: &'a Tree,
    /// The tree is the main worktree, whichever this process works in.
    pub is_primary: bool,
    pub dir: &'dir RelPath,
    /// The session's mount shows the change already, so its watcher can pass over the name.
    pub is_shown: bool,
}

/// A hidden name in the tree. Dropping it removes whatever then has the name.
pub struct Hidden<'a> {
    tree: &'a Tree,
    staging: &'a Staging,
    is_primary: bool,
    /// Its open directory, by which the name is found even if that is moved.
    dir: Option<Dir<'a>>,
    pub path: RelPath,
    /// The staged file's `stat`.
    pub stat: Stat,
    is_gone: bool,
}

impl Staging {
    pub fn new(id: &SessionId, journal: Journal) -> Self {
        let prefix = format!("{STAGING_PREFIX}{id}-");
        Self {
            journal,
            dir_times: DirTimes::default(),
            prefix,
            count: AtomicU64::new(0),
            strays: Mutex::default(),
        }
    }

    /// Whether this is a hidden name of a change that the session's mount shows already.
    pub fn is_shown(&self, name: &[u8]) -> bool {
        name.starts_with(self.prefix.as_bytes()) && name.ends_with(SHOWN_SUFFIX.as_bytes())
    }

    /// Reserves a hidden name that nothing has yet.
    pub fn hide<'a>(&'a self, place: Place<'a, '_>, slot: &mut Slot) -> Result<Hidden<'a>> {
        let number = self.count.fetch_add(1, Ordering::Relaxed);
        let suffix = if place.is_shown { SHOWN_SUFFIX } else { "" };
        let path = place.dir.join(format!("{}{number}{suffix}", self.prefix));
        slot.note(&Note::Staged { path: path.clone(), primary: place.is_primary })?;
        let Place { tree, is_primary, .. } = place;
        Ok(Hidden {
            tree,
            staging: self,
            is_primary,
            dir: None,
            path,
            stat: Stat::default(),
            is_gone: false,
        })
    }

    /// Tries again to remove the hidden names that an error has left behind.
    pub fn remove_strays(&self, tree: &Tree, primary: &Tree) -> io::Result<()> {
        let mut strays = self.strays.lock();
        while let Some((path, is_primary)) = strays.last() {
            remove_from(if *is_primary { primary } else { tree }, path)?;
            strays.pop();
        }
        Ok(())
    }

    /// Makes a file of any type under a hidden name.
    pub fn stage<'a>(
        &'a self,
        place: Place<'a, '_>,
        content: &dyn Content,
        metadata: &Metadata,
        slot: &mut Slot,
    ) -> Result<Hidden<'a>> {
        let mut hidden = self.hide(place, slot)?;
        let dir = hidden.dir.insert(place.tree.dir(place.dir)?);
        let name = hidden.path.name();
        let Metadata { mode, owner, device, .. } = *metadata;
        let make = |new: New| {
            self.dir_times.quietly(dir, || dir.make(name, &new, owner))?;
            dir.inode(name)
        };
        let inode = match FileType::from_raw_mode(mode) {
            FileType::RegularFile => {
                // Until it has its owner and xattrs, no one else may open it.
                let is_plain = owner == Owner::this_process() && metadata.xattrs.is_empty();
                let first_mode = if is_plain { mode & 0o744 } else { 0o600 };
                let create = || dir.create(name, OFlags::WRONLY, first_mode, Owner::this_process());
                let file = self.dir_times.quietly(dir, create)?;
                body::copy(content, &file)?;
                Inode(file.into())
            }
            FileType::Symlink => {
                make(New::Link { target: content.read(0, libc::PATH_MAX as usize)?.into_owned() })?
            }
            FileType::Directory => make(New::Dir { mode })?,
            _ => make(New::Special { mode, device })?,
        };
        metadata.apply(&inode)?;
        hidden.stat = inode.stat()?;
        Ok(hidden)
    }
}

impl Hidden<'_> {
    /// Puts the staged file's content on the disk.
    pub fn sync(&self) -> io::Result<()> {
        let inode = self.tree.inode(&self.path)?;
        match inode.reopen(OFlags::RDONLY).or_else(|_| inode.reopen(OFlags::WRONLY)) {
            Ok(file) => file.sync_all(),
            Err(_) => {
                let dir = Inode(self.tree.parent(&self.path)?).reopen(OFlags::RDONLY)?;
                Ok(rustix::fs::syncfs(dir)?)
            }
        }
    }

    /// Gives the staged file another name in its directory, in place of whatever has that.
    pub fn rename_to(mut self, name: &[u8]) -> io::Result<()> {
        // If the directory has been moved since, the file must not land where it went.
        let dir = self.tree.parent(&self.path)?;
        self.staging
            .dir_times
            .quietly(&dir, || dir.rename(self.path.name(), &dir, name, RenameFlags::empty()))?;
        self.forget();
        Ok(())
    }

    /// Closes the directory, for a caller who stages more files than it may have descriptors.
    pub fn close_dir(&mut self) {
        self.dir = None;
    }

    /// Makes dropping it remove nothing.
    pub fn forget(&mut self) {
        self.is_gone = true;
    }
}

/// Removes a hidden path and all below it, if it exists.
pub fn remove_from(tree: &Tree, path: &RelPath) -> io::Result<()> {
    tree.find(path)?.map_or(Ok(()), |_| remove_hidden(&tree.parent(path)?, path.name()))
}

fn remove_hidden(dir: &Dir, name: &[u8]) -> io::Result<()> {
    match dir.remove(name, false) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            std::fs::remove_dir_all(Inode(dir).path().join(std::ffi::OsStr::from_bytes(name)))
        }
        removed => removed,
    }
}

impl Drop for Hidden<'_> {
    fn drop(&mut self) {
        if self.is_gone {
            return;
        }
        let dir = self.dir.take().map_or_else(|| self.tree.parent(&self.path), Ok);
        let name = self.path.name();
        match dir.and_then(|dir| self.staging.dir_times.quietly(&dir, || remove_hidden(&dir, name)))
        {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                log::debug!("cannot remove {} yet: {error}", self.path);
                self.staging.strays.lock().push((self.path.clone(), self.is_primary));
            }
            _ => {}
        }
    }
}
