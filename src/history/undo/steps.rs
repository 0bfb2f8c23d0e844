//! Works out the steps that give paths their earlier versions, and the later work that those would
//! overwrite.

use std::collections::{BTreeMap, BTreeSet};

use crate::git;
use crate::ledger::{FileMode, Step, Version};
use crate::policy::{Zone, is_compiled};
use crate::types::{InputError, RelPath, Result};
use crate::workspace::{Snapshot, Workspace};

/// A path's version before all that is undone, and after it.
pub struct Span {
    pub first: Option<Version>,
    /// `None` if it is not known, or if something else changed the path in between.
    pub last: Option<Option<Version>>,
}

pub fn is_dir(version: Option<Version>) -> bool {
    version.is_some_and(Version::is_dir)
}

/// Whether two versions of a path are the same. For git's index only what is staged counts, since
/// git rewrites it whenever it looks at the tree.
pub fn is_alike(
    workspace: &Workspace,
    path: &RelPath,
    a: Option<Version>,
    b: Option<Version>,
) -> Result<bool> {
    if workspace.versions.same(a, b) {
        return Ok(true);
    }
    if path.name() != b"index" || !path.is_in_git_dir() {
        return Ok(false);
    }
    if let Some(found) = Snapshot::take(&workspace.tree, path)? {
        found.store(&workspace.versions)?;
    }
    let staged = |version: Option<Version>| {
        git::range::staged_in(
            &workspace.tree.via(),
            &workspace.versions.read(&version?.content?).ok()?,
        )
    };
    Ok(staged(a).is_some_and(|a| Some(a) == staged(b)))
}

/// The steps that give these paths these stored versions, and the other paths that the steps would
/// overwrite.
pub fn steps_to(
    workspace: &Workspace,
    wanted: BTreeMap<RelPath, Option<Version>>,
) -> Result<(Vec<Step>, BTreeSet<RelPath>)> {
    let span = |(path, first)| {
        Ok((
            RelPath::clone(&path),
            Span { first, last: Some(workspace.storage.version_at(&path)?) },
        ))
    };
    steps(workspace, wanted.into_iter().map(span).collect::<Result<_>>()?)
}

/// The steps that give each path the first version of its span, and the later work in their way.
pub fn steps(
    workspace: &Workspace,
    spans: BTreeMap<RelPath, Span>,
) -> Result<(Vec<Step>, BTreeSet<RelPath>)> {
    let policy = &workspace.context()?.state.policy;
    let mut steps = BTreeMap::new();
    let mut later_work = BTreeSet::new();
    for (path, Span { first, last }) in spans {
        let now = workspace.storage.version_at(&path)?;
        // A path that ended as it began needs no undo, whatever happened to it later. Git's
        // objects are an exception: only a look shows whether one was removed.
        let is_free = policy.zone(&path, is_dir(first)) == Zone::Free;
        let is_object = is_free && git::range::is_object(&path);
        let undid_itself =
            last.is_some_and(|last| workspace.versions.same(first, last)) && !is_object;
        if undid_itself || is_alike(workspace, &path, first, now)? {
            continue;
        }
        let is_as_left = last.map(|last| is_alike(workspace, &path, last, now)).transpose()?;
        if is_as_left != Some(true) && !is_object && !(is_free && now.is_none()) {
            if is_rebuilt(workspace, &path, first)? {
                continue;
            }
            later_work.insert(path.clone());
        }
        let plain = |digest| {
            workspace.versions.get(&digest).map(|stored| stored.digest.into()).map_err(|_| {
                let cause = format!("the store no longer has the earlier version of {path}");
                InputError::new(cause)
                    .hint("`kaizafs gc` drops those of old plans. Nothing was changed.")
            })
        };
        let content = first.and_then(|first| first.content).map(plain).transpose()?;
        let after = first.map(|first| Version { content, ..first });
        steps.insert(path.clone(), Step { path, before: now, after });
    }

    keep_filled_output(workspace, &mut steps)?;
    make_room(workspace, &mut steps, &mut later_work)?;
    Ok((steps.into_values().collect(), later_work))
}

/// Whether a file that has changed since is output, and its `first` version is no loss. A later build
/// is not work that should stop an undo.
fn is_rebuilt(workspace: &Workspace, path: &RelPath, first: Option<Version>) -> Result<bool> {
    let is_compiled = |digest| workspace.versions.get(&digest).is_ok_and(|it| is_compiled(&it));
    Ok(first.is_none_or(|first| first.content.is_some_and(is_compiled))
        && workspace.ledger.has_output_at(path, false)?)
}

/// Drops the steps that would remove a directory of output which a later build has written to.
fn keep_filled_output(workspace: &Workspace, steps: &mut BTreeMap<RelPath, Step>) -> Result<()> {
    let removals = steps.values().rev().filter(|step| is_dir(step.before) && step.after.is_none());
    for dir in removals.map(|step| step.path.clone()).collect::<Vec<_>>() {
        let is_emptied =
            workspace.tree.list(&dir)?.iter().all(|it| steps.contains_key(&dir.join(it)));
        if !is_emptied && workspace.ledger.has_output_at(&dir, true)? {
            steps.remove(&dir);
        }
    }
    Ok(())
}

/// Adds steps that make the directories which restored paths need, and that empty a directory
/// which stands where a file comes back. What those would remove counts as later work.
fn make_room(
    workspace: &Workspace,
    steps: &mut BTreeMap<RelPath, Step>,
    later_work: &mut BTreeSet<RelPath>,
) -> Result<()> {
    let tree = &workspace.tree;
    let policy = &workspace.context()?.state.policy;
    let mut wanted: Vec<_> = steps.values().filter(|step| step.after.is_some()).cloned().collect();
    while let Some(Step { path, before, after }) = wanted.pop() {
        let parent = path.parent();
        let has_home = match steps.get(&parent) {
            Some(step) => is_dir(step.after),
            None => tree.has_dir(&parent)?,
        };
        if !has_home {
            let directory = Version { mode: FileMode::DIRECTORY, content: None };
            let step = Step {
                before: workspace.storage.version_at(&parent)?,
                after: Some(directory),
                path: parent,
            };
            later_work.extend(step.before.filter(|it| !it.is_dir()).map(|_| step.path.clone()));
            steps.insert(step.path.clone(), step.clone());
            wanted.push(step);
        }
        let mut dirs: Vec<_> =
            (is_dir(before) && !is_dir(after)).then_some(path).into_iter().collect();
        while let Some(dir) = dirs.pop() {
            for path in tree.list(&dir)?.into_iter().map(|name| dir.join(name)) {
                let before = workspace.storage.version_at(&path)?;
                dirs.extend(is_dir(before).then(|| path.clone()));
                if !steps.contains_key(&path) && policy.zone(&path, is_dir(before)) != Zone::Free {
                    later_work.insert(path.clone());
                    steps.insert(path.clone(), Step { path, before, after: None });
                }
            }
        }
    }
    Ok(())
}
