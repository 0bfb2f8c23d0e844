//! From the changes that a merge makes in git's terms to steps in the real tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::work::is_submodule;
use crate::git::attributes::lfs_object;
use crate::git::range::Changes;
use crate::git::worktree::scratch::Scratch;
use crate::ledger::{FileMode, Version};
use crate::tree::Tree;
use crate::types::{Content, RelPath, Result};
use crate::workspace::{MergeStep, Snapshot, Workspace};

/// The size up to which a file may be a Git LFS pointer.
const LARGEST_POINTER: usize = 1024;

pub type Steps = BTreeMap<RelPath, MergeStep>;

fn step(before: Option<Version>, after: Option<Version>) -> MergeStep {
    MergeStep { before, after, detail: None, keyed: false }
}

/// The steps that give the workspace's files the versions in `tree`, at the paths in `changes`.
/// `source` is the merged worktree, which has the files that Git LFS keeps out of trees.
pub fn of_files(
    workspace: &Workspace,
    scratch: &Scratch,
    tree: &str,
    changes: &Changes,
    source: &Path,
) -> Result<Steps> {
    let changes: Vec<_> = changes.iter().filter(|(_, sides)| !is_submodule(sides)).collect();
    let arriving = changes.iter().filter(|(_, [_, new])| new.is_some());
    let dir = tempfile::tempdir_in(workspace.storage.scratch()?)?;
    let arriving: Vec<_> = arriving.map(|(path, _)| (*path).clone()).collect();
    scratch.index_of(tree, dir.path())?.check_out(&arriving)?;

    let checked_out = Tree::open(dir.path())?;
    let source = Tree::open(source)?;
    let mut steps = Steps::new();
    for (path, _) in changes {
        let before = workspace.storage.version_at(path)?;
        let mut after = None;
        if let Some(mut file) = Snapshot::take(&checked_out, path)?.filter(|it| !it.stat.is_dir()) {
            let mode = FileMode(file.stat.mode);
            if let Some(wanted) = lfs_object(&file.body.read(0, LARGEST_POINTER)?)
                && let Some(large) = Snapshot::take(&source, path)?
                && large.store(&workspace.versions)?.content == Some(wanted.into())
            {
                file = large;
            }
            // Git knows only the executable bit, so the rest of the mode stays.
            let kept =
                before.filter(|it| it.content.is_some() && it.mode.in_git() == mode.in_git());
            let mode = kept.map_or(mode, |it| it.mode);
            after = Some(Version { mode, ..file.store(&workspace.versions)? });
        }
        // A directory in the place of a removed file is not the merge's to remove.
        let is_done = before == after || after.is_none() && before.is_some_and(Version::is_dir);
        if !is_done {
            steps.insert(path.clone(), step(before, after));
        }
    }
    Ok(steps)
}

/// Adds the steps that make the directories which files need, and remove those that end up empty.
/// Returns the directories that stand where a file is to go, and hold something else.
pub fn add_directories(workspace: &Workspace, steps: &mut Steps) -> Result<BTreeSet<RelPath>> {
    let above = |arrives: bool| -> BTreeSet<RelPath> {
        let paths = steps.iter().filter(|(_, step)| step.after.is_some() == arrives);
        paths.flat_map(|(path, _)| path.ancestors().skip(1)).filter(|it| !it.is_root()).collect()
    };
    let needed = above(true);
    let mut emptied = above(false);
    let replaced = steps.iter().filter(|(_, step)| step.before.is_some_and(Version::is_dir));
    emptied.extend(replaced.map(|(path, _)| path.clone()));

    let mut blocked = BTreeSet::new();
    for dir in emptied.iter().rev().filter(|dir| !needed.contains(dir)) {
        let goes = |name: &Vec<u8>| steps.get(&dir.join(name)).is_some_and(|it| it.after.is_none());
        match (workspace.tree.list(dir)?.iter().all(goes), steps.contains_key(dir)) {
            (true, false) => {
                drop(steps.insert(dir.clone(), step(workspace.storage.version_at(dir)?, None)))
            }
            (false, true) => drop(blocked.insert(dir.clone())),
            _ => {}
        }
    }
    let directory = Version { mode: FileMode::DIRECTORY, content: None };
    for dir in needed {
        if !workspace.tree.has_dir(&dir)? {
            steps.entry(dir).or_insert_with(|| step(None, None)).after = Some(directory);
        }
    }
    Ok(blocked)
}
