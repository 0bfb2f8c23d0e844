//! Chooses the entries that make up the net effect of a plan or a session.

use std::collections::BTreeMap;

use super::undone::Undone;
use crate::ledger::{Entry, Filter, Step, Tool, Version};
use crate::types::{Result, WorktreeName};
use crate::workspace::Workspace;

/// A plan's changes without those that are undone. An undo by 0.1.0 does not say what it took back,
/// so it is added instead where it took any of them back or made them again. This is
/// stricter than `Workspace::task_changes`, which has to follow a task's files and so takes every
/// undo of a path that the task has touched.
pub fn with_undos(workspace: &Workspace, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    let Some(since) = entries.iter().map(|it| it.timestamp).min() else { return Ok(entries) };
    let undos = Filter { tool: Some(Tool::Revert), since: Some(since), ..Filter::default() };
    let mut undos = workspace.query.entries(&undos)?;
    undos.retain(Entry::landed);
    let before_undos = undos.first().map_or(0, |first| first.seq.saturating_sub(1));
    if undos.is_empty() {
        return Ok(in_order(entries));
    }
    entries.extend(undos);
    let mut entries = in_order(Undone::since(workspace, before_undos)?.leave_out(entries));

    // An undo counts if it leads from the version that the plan left to one that the plan had
    // earlier.
    let mut versions_so_far = BTreeMap::<_, Vec<Option<Version>>>::new();
    entries.retain(|entry| {
        entry.steps().all(|Step { path, before, after }| {
            let versions = versions_so_far.entry((entry.worktree.clone(), path)).or_default();
            let same = |a: &Option<Version>, b| workspace.versions.same(*a, b);
            let counts = entry.tool != Tool::Revert
                || versions.last().is_some_and(|last| same(last, before))
                    && versions.iter().any(|earlier| same(earlier, after));
            if counts {
                versions.extend([before, after]);
            }
            counts
        })
    });
    Ok(entries)
}

/// Sorts the entries of several devices: each device's by `seq`, and one's among another's by the
/// clock.
fn in_order(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by_key(|entry| entry.seq);
    let mut latest = BTreeMap::new();
    let timed = entries.into_iter().map(|entry| {
        let time = latest.entry(entry.device.clone()).or_insert(entry.timestamp);
        *time = entry.timestamp.max(*time);
        (*time, entry)
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|(time, _)| *time);
    timed.into_iter().map(|(_, entry)| entry).collect()
}

/// Sorts entries by the worktree that they are of, the main one first.
pub fn by_worktree(entries: Vec<Entry>) -> BTreeMap<Option<WorktreeName>, Vec<Entry>> {
    let mut trees = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        trees.entry(entry.worktree.clone()).or_default().push(entry);
    }
    trees
}
