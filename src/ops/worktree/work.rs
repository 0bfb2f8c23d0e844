//! A worktree's commits and files as commits of a scratch repository, and the merge of two such.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::gate;
use crate::git::range::{self, Changes};
use crate::git::worktree::linked::GitDir;
use crate::git::worktree::scratch::{Index, Scratch};
use crate::policy::{Policy, Zone, task_of_note};
use crate::tree::Tree;
use crate::types::{Error, InputError, RelPath, Result};

/// The three states of a worktree. `staged` and `files` are commits on top of `head`.
#[derive(Clone)]
pub struct Work {
    root: PathBuf,
    pub head: String,
    /// `None` while the index has conflicts.
    pub staged: Option<String>,
    pub files: String,
}

/// What merging one worktree's work into another's gives. The two trees have no conflict markers
/// only if `conflicts` is empty.
pub struct Outcome {
    /// The receiving worktree's files, with every path that the merge touches read afresh.
    pub ours: String,
    /// The tree that its files are to have.
    pub files: String,
    /// The tree that its HEAD is to have.
    pub committed: String,
    /// How its index is to change.
    pub staging: Changes,
    /// The tree that its index then has.
    pub staged: String,
    pub conflicts: BTreeSet<RelPath>,
}

impl Work {
    /// Reads a worktree. Of the files that git neither tracks nor ignores, those that `policy`
    /// governs count, or none without one.
    pub fn read(
        scratch: &Scratch,
        root: &Path,
        git_dir: &GitDir,
        policy: Option<&Policy>,
    ) -> Result<Self> {
        let head = git_dir.commit_of("HEAD");
        let head = head.ok_or_else(|| Error::input(format!("{} has no commit", root.display())))?;
        let index = scratch.copy_index(&git_dir.0, root)?;
        let staged =
            index.write_tree().ok().map(|tree| scratch.commit(&tree, &[&head])).transpose()?;
        let mut paths = index.modified()?;
        if let Some(policy) = policy {
            let is_work = |path: &RelPath| {
                !matches!(policy.zone(path, false), Zone::Free | Zone::Sealed)
                    && !gate::is_proposal(path)
                    && task_of_note(path).is_none()
            };
            paths.extend(index.untracked()?.into_iter().filter(is_work));
        }
        let files = scratch.commit(&tree_with(&index, root, paths)?, &[&head])?;
        Ok(Self { root: root.into(), head, staged, files })
    }

    /// The commit at which this work parted from the commit `other`.
    pub fn fork(&self, scratch: &Scratch, other: &str) -> Result<String> {
        range::merge_base(scratch.path(), &self.head, other)
            .ok_or_else(|| Error::input("the two worktrees have no commit in common"))
    }

    /// `files`, with what the disk has now at these paths or in their way. That includes what git
    /// ignores, does not track, or has been told not to look at.
    pub fn reread(&self, scratch: &Scratch, files: &str, changes: &Changes) -> Result<String> {
        let tree = Tree::open(&self.root)?;
        let mut paths = BTreeSet::new();
        for (path, _) in changes.iter().filter(|(_, sides)| !is_submodule(sides)) {
            paths.insert(path.clone());
            for dir in path.parent().ancestors() {
                paths.extend(tree.find(&dir)?.filter(|it| !it.is_dir()).map(|_| dir));
            }
        }
        let index = scratch.index_of(files, &self.root)?;
        scratch.commit(&tree_with(&index, &self.root, paths)?, &[&self.head])
    }

    /// Works out the merge of `theirs` into this work: of the commits, of the index and of the files.
    pub fn merge(&self, scratch: &Scratch, theirs: &Self) -> Result<Outcome> {
        let unmerged =
            || InputError::new("this tree's index has conflicts").hint("Resolve them first.");
        let staged = self.staged.as_ref().ok_or_else(unmerged)?;
        let mut files = scratch.merge(&self.files, &theirs.files)?;
        let touched = range::between(scratch.path(), &self.files, &files.tree)?;
        let ours = self.reread(scratch, &self.files, &touched)?;
        if ours != self.files {
            files = scratch.merge(&ours, &theirs.files)?;
        }
        let committed = scratch.merge(&self.head, &theirs.head)?;
        let index = scratch.merge(staged, &scratch.commit(&committed.tree, &[&self.head])?)?;
        Ok(Outcome {
            staging: range::between(scratch.path(), staged, &index.tree)?,
            conflicts: files
                .conflicts
                .into_iter()
                .chain(committed.conflicts)
                .chain(index.conflicts)
                .collect(),
            ours,
            files: files.tree,
            committed: committed.tree,
            staged: index.tree,
        })
    }
}

/// Whether a change is to a submodule, whose files are its own affair.
pub fn is_submodule(sides: &[Option<range::Blob>; 2]) -> bool {
    sides.iter().flatten().all(|blob| blob.mode == 0o160000)
}

/// The tree that an index has once it has taken in what is at these paths.
fn tree_with(
    index: &Index,
    root: &Path,
    paths: impl IntoIterator<Item = RelPath>,
) -> Result<String> {
    let tree = Tree::open(root)?;
    let mut removed = Vec::new();
    let mut present = Vec::new();
    for path in paths {
        let is_present = tree.find(&path)?.is_some_and(|it| it.is_file() || it.is_link());
        if is_present { present.push(path) } else { removed.push(path) }
    }
    index.update(&removed, &present)?;
    index.write_tree()
}
