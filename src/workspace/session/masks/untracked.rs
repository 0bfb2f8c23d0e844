//! Having git in a run ignore the masked files, so that `git add -A` and `git stash -u` pass them by.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::finder::Finder;
use super::survey;
use crate::git::transport::ignoring;
use crate::types::{RelPath, Result};

/// Keeps the list of files that git in the sandbox ignores. Nothing is listed until git needs it.
pub struct Untracked {
    finder: Arc<Finder>,
    /// The directory of git's config for the sandbox, and where the sandbox sees it.
    place: OnceLock<(PathBuf, PathBuf)>,
    listed: Mutex<Vec<RelPath>>,
}

impl Untracked {
    pub(super) fn new(finder: Arc<Finder>) -> Self {
        Self { finder, place: OnceLock::new(), listed: Mutex::default() }
    }

    /// Keeps the list in `dir`, which the sandbox sees as `seen_at`.
    pub fn list_in(&self, (dir, seen_at): (&Path, &Path)) {
        self.place.get_or_init(|| (dir.to_owned(), seen_at.to_owned()));
    }

    /// Whether git opens this file as it starts, before it reads the sandbox's config.
    pub(super) fn is_read_first(&self, path: &RelPath) -> bool {
        matches!(path.as_bytes(), b".git" | b".git/config") && self.place.get().is_some()
    }

    /// Lists the files that are known to be masked.
    pub(super) fn update(&self) -> Result<()> {
        let Some((dir, seen_at)) = self.place.get() else { return Ok(()) };
        let mut listed = self.listed.lock();
        let masked = survey::masked(&self.finder, false)?.into_iter().map(|(path, _)| path);
        let masked: Vec<_> = masked.filter(|path| !path.is_in_git_dir()).collect();
        if masked != *listed {
            *listed = masked;
            ignoring::write((dir, seen_at), &self.finder.workspace.site.root, &listed)?;
        }
        Ok(())
    }
}
