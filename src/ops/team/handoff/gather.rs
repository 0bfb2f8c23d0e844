//! Gathers what a task has changed and git does not have: the files that travel with a handoff, and
//! those that cannot.

use std::collections::BTreeMap;

use super::provenance::{Files, same_in_git};
use crate::git::worktree;
use crate::inspect::{self, Change, Progress};
use crate::ledger::{Entry, Filter, Outcome, Step, Version, net_steps};
use crate::ops::review;
use crate::ops::team::sync::CONTENT;
use crate::policy::{Zone, task_of_note};
use crate::state::Standing;
use crate::types::{Code, Content, RelPath, Result};
use crate::workspace::{Snapshot, Workspace};

/// What a task's entries say of one path.
#[derive(Clone, Copy, Default)]
struct Touched {
    was_dir: bool,
    /// Its hash was keyed at some point, so its content is private.
    keyed: bool,
}

/// Stores the files that travel. Returns them, and the reason for each path that stays behind.
pub fn gather(
    workspace: &Workspace,
    standing: &Standing,
) -> Result<(Files, BTreeMap<RelPath, String>)> {
    let context = workspace.context()?;
    let uncommitted = worktree::uncommitted(&workspace.tree.via())?;
    let mut changes = workspace.checkpoints.task_changes(standing.task(), None)?;
    changes.retain(|entry| entry.root.is_none() && !entry.is_output());
    let mut touched = BTreeMap::<RelPath, Touched>::new();
    for entry in &changes {
        for step in entry.steps() {
            let touched = touched.entry(step.path).or_default();
            touched.was_dir |= [step.before, step.after].into_iter().flatten().any(Version::is_dir);
            touched.keyed |= entry.keyed;
        }
    }

    let mut files = Files::new();
    let mut withheld = elsewhere(workspace, standing)?;
    let in_scope = uncommitted.iter().filter(|path| standing.approval.scope.covers(path));
    let untouched = in_scope.filter(|path| !touched.contains_key(path));
    withheld
        .extend(untouched.map(|path| (path.clone(), "it was not changed under this task".into())));
    for Step { path, before, after } in net_steps(&changes) {
        let Touched { was_dir, keyed } = touched.get(&path).copied().unwrap_or_default();
        if path.is_in_git_dir() || context.state.policy.zone(&path, was_dir) == Zone::Free {
            continue;
        }
        let snapshot = Snapshot::take(&workspace.tree, &path)?;
        let is_note = task_of_note(&path).is_some();
        let file = snapshot.as_ref().filter(|it| !it.stat.is_dir());
        let is_repository = |dir: RelPath| {
            !dir.is_root() && workspace.tree.find(&dir.join(".git")).is_ok_and(|it| it.is_some())
        };
        let why = if !is_note && workspace.storage.is_private(&path) {
            file.map(|_| "git ignores it")
        } else if path.ancestors().any(is_repository) {
            file.map(|_| "it is in another repository")
        } else if is_note || was_dir || uncommitted.contains(&path) {
            CONTENT.admit(&path, file.map_or(0, |it| it.body.size()))?;
            match file {
                Some(file) if keyed && !is_note || gains_secret(workspace, &path, file)? => {
                    Some("it holds a secret")
                }
                _ => {
                    files.insert(
                        path,
                        snapshot.map(|it| it.store(&workspace.versions)).transpose()?,
                    );
                    continue;
                }
            }
        } else {
            let now = snapshot.as_ref().map(Snapshot::version).transpose()?;
            (same_in_git(now, before) && !same_in_git(now, after))
                .then_some("its change was taken back around the mount")
        };
        withheld.extend(why.map(|why| (path, why.into())));
    }
    Ok((files, withheld))
}

/// Whether the file has a secret that the current commit's version does not, however it got there.
fn gains_secret(workspace: &Workspace, path: &RelPath, file: &Snapshot) -> Result<bool> {
    if inspect::find_secret(&file.body.read(0, CONTENT.limit as usize)?).is_none() {
        return Ok(false);
    }
    let Some((_, old)) = worktree::checked_out(&workspace.tree.via(), path)? else {
        return Ok(true);
    };
    let change = Change { path, old_path: path, old: &old, new: &file.body };
    let findings = workspace.context()?.rules.judge(&change, &mut Progress::default())?;
    Ok(inspect::find_secret(&old).is_none()
        || findings.iter().any(|it| it.code == Code::SecretDetected))
}

/// The task's changes in other worktrees, and those that wait for review.
fn elsewhere(workspace: &Workspace, standing: &Standing) -> Result<BTreeMap<RelPath, String>> {
    let plans = workspace.context()?.state.lineage(standing.id());
    let filter = Filter { plans: plans.clone(), result: Some(Outcome::Ok), ..Filter::default() };
    let mut withheld = BTreeMap::new();
    for entry in workspace.query.entries(&filter)?.into_iter().filter(Entry::landed) {
        let is_this_worktree = entry.worktree == workspace.site.worktree_name();
        let worktree = match &entry.root {
            Some(root) => root.to_string(),
            None if is_this_worktree => continue,
            None => entry.worktree.as_ref().map_or("main".into(), ToString::to_string),
        };
        let why = format!("it was changed in the worktree {worktree}");
        withheld.extend(
            entry.path.filter(|path| !path.is_in_git_dir()).map(|path| (path, why.clone())),
        );
    }
    let waits = |item: &review::Item| {
        item.is_acceptable() && item.entry.plan_hash.is_some_and(|id| plans.contains(&id))
    };
    let waiting = review::pending(workspace)?.into_iter().filter(waits);
    let why = "a change to it was refused, and waits for review";
    withheld.extend(waiting.filter_map(|item| Some((item.subject.path()?.clone(), why.into()))));
    Ok(withheld)
}
