//! Reading the state of the repository that a path belongs to. Every read stays inside the tree, so
//! a `.git` file that an agent wrote cannot lead a request handler into a mount.

use std::collections::HashSet;
use std::io;

use super::zones::Zones;
use crate::git;
use crate::git::formats::index::Index;
use crate::tree::{Time, Tree};
use crate::types::RelPath;
use crate::workspace::Workspace;

pub struct GitDir<'a> {
    tree: &'a Tree,
    /// The git directory of one worktree, with its HEAD and its index.
    dir: RelPath,
}

impl<'a> GitDir<'a> {
    /// The git directory at this path, in the session's tree or else in the main worktree.
    pub fn at(workspace: &'a Workspace, dir: RelPath) -> Self {
        let is_here = workspace.tree.find(&dir).is_ok_and(|found| found.is_some());
        Self { tree: if is_here { &workspace.tree } else { &workspace.storage.primary }, dir }
    }

    /// The git directory of the nearest repository above a path, if it lies in the workspace.
    pub fn above(workspace: &'a Workspace, zones: &Zones, path: &RelPath) -> Option<Self> {
        let tree = &workspace.tree;
        let (root, found) = path.ancestors().skip(1).find_map(|root| {
            let found = tree.find(&root.join(".git")).ok()??;
            Some((root, found))
        })?;
        if found.is_dir() || root.is_root() && tree.has_separate_git_dir() {
            return Some(Self { tree, dir: root.join(".git") });
        }
        if let Some(name) = workspace.site.worktree_name().filter(|_| root.is_root()) {
            let dir = RelPath::ROOT.join(".git/worktrees").join(name);
            return Some(Self { tree: &workspace.storage.primary, dir });
        }
        let text = tree.read(&root.join(".git"), libc::PATH_MAX as u64).ok()??;
        Some(Self { tree, dir: zones.resolve(&root, git::gitdir_target(&text)?)? })
    }

    fn read_at(&self, path: &RelPath) -> Option<String> {
        let bytes = self.tree.read(path, libc::PATH_MAX as u64).ok()??;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub fn has(&self, name: &str) -> bool {
        self.tree.find(&self.dir.join(name)).is_ok_and(|found| found.is_some())
    }

    /// The trimmed text of a small file in this directory.
    pub fn read(&self, name: &str) -> Option<String> {
        self.read_at(&self.dir.join(name))
    }

    /// The stamp of the index, if there is one.
    pub fn index_stamp(&self) -> io::Result<Option<u64>> {
        Ok(self.tree.find(&self.dir.join("index"))?.map(|stat| stat.stamp()))
    }

    /// The files in the index. One that is damaged has none.
    pub fn tracked(&self) -> io::Result<HashSet<RelPath>> {
        const LARGEST_INDEX: u64 = 1 << 30;
        let read = |name: &str| self.tree.read(&self.dir.join(name), LARGEST_INDEX);
        let file = read("index")?.unwrap_or_default();
        let index = Index::parse(&file).unwrap_or_default();
        let shared = index.shared_file().map(|name| read(&name)).transpose()?.flatten();
        let index = match &shared {
            Some(shared) => index.join(shared).unwrap_or_default(),
            None => index,
        };
        Ok(Index::default().changes_to(&index).into_iter().map(|it| it.path).collect())
    }

    /// The directory that all of the repository's worktrees share.
    pub fn common(&self) -> Self {
        Self { tree: self.tree, dir: self.dir.join(self.read("commondir").unwrap_or_default()) }
    }

    /// Whether HEAD has moved since a time, by when git last wrote the files that say where it is.
    /// Packing the refs counts too.
    pub fn has_moved_since(&self, time: Time) -> bool {
        let common = self.common();
        let head = self.read("HEAD").unwrap_or_default();
        let branch = head.strip_prefix("ref: ").and_then(|name| {
            [name, "reftable/tables.list", "packed-refs"].iter().find_map(|it| common.written(it))
        });
        self.written("HEAD").max(branch) > Some(time)
    }

    fn written(&self, name: &str) -> Option<Time> {
        Some(self.tree.find(&self.dir.join(name)).ok()??.ctime)
    }
}
