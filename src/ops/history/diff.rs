//! Chooses the entries whose net effect a diff shows.

use std::collections::BTreeMap;

use crate::history;
use crate::ledger::{Entry, Filter, Outcome, Step};
use crate::types::{InputError, PlanId, RelPath, Result, SessionId, WorktreeName};
use crate::workspace::Workspace;

/// What a diff is of.
pub enum Subject {
    /// A plan, with those that it replaced or that replaced it, and with undos of its changes.
    Plan(PlanId),
    Session(SessionId),
    /// One entry, which may be drift or a refusal.
    Entry(u64),
}

/// The subject's changes in all worktrees, at or below `path` if that is given. Those of a plan or a
/// session may have others' lines in them, which [`own_changes`] leaves out.
pub fn changes(
    workspace: &Workspace,
    subject: Subject,
    path: Option<RelPath>,
) -> Result<Vec<Entry>> {
    let passed = Filter { path: path.clone(), result: Some(Outcome::Ok), ..Filter::default() };
    let mut entries = match subject {
        Subject::Plan(id) => {
            let plans = workspace.context()?.state.lineage(id);
            let mut entries = workspace.query.entries(&Filter { plans, ..passed })?;
            entries.retain(Entry::landed);
            history::with_undos(workspace, entries)?
        }
        Subject::Session(id) => workspace.query.entries(&Filter { session: Some(id), ..passed })?,
        Subject::Entry(seq) => {
            let entries = workspace.query.entries(&Filter { path, ..Filter::entry(seq) })?;
            if entries.iter().all(|entry| entry.steps().next().is_none()) {
                let fault = InputError::new(format!("entry {seq} records no change"));
                return Err(fault.hint("See `kaizafs log`.").into());
            }
            return Ok(entries);
        }
    };
    entries.retain(Entry::landed);
    Ok(entries)
}

/// As [`changes`], with only the subject's own work in them, at or below any of `paths` if there are
/// some. Each worktree has its own.
pub fn own_changes(
    workspace: &Workspace,
    subject: Subject,
    paths: &[RelPath],
) -> Result<BTreeMap<Option<WorktreeName>, Vec<Entry>>> {
    let is_one_entry = matches!(subject, Subject::Entry(_));
    let has_all = |dir: &RelPath| paths.iter().all(|path| path.is_within(dir));
    let common = paths.first().and_then(|first| first.ancestors().find(has_all));
    let is_wanted = |step: Step| paths.iter().any(|path| step.path.is_within(path));
    let mut trees = history::by_worktree(changes(workspace, subject, common)?);
    for entries in trees.values_mut() {
        if !is_one_entry {
            *entries = history::own_work(&workspace.versions, &*entries);
        }
        entries.retain(|entry| paths.is_empty() || entry.steps().any(is_wanted));
    }
    trees.retain(|_, entries| !entries.is_empty());
    Ok(trees)
}
