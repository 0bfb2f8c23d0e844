//! What an undo would do, and what later work that would cost.

use std::collections::{BTreeMap, BTreeSet};

use super::sessions::{changes, git_backups, last_session, newest_change};
use super::steps::{Span, is_dir, steps};
use crate::ledger::{Entry, Filter, Outcome, Step, Tool, net_steps};
use crate::types::{Error, InputError, PlanId, RelPath, Result, SessionId};
use crate::workspace::{RecordedCheckpoint, Reversal, Workspace};

/// What to undo.
pub enum Target {
    /// The newest session that changed anything.
    Last,
    Session(SessionId),
    /// A plan, with those that it replaced or that replaced it.
    Plan(PlanId),
    Entry(u64),
    /// All that has happened to its task's files since.
    Checkpoint(Box<RecordedCheckpoint>),
    /// What the newest session to change it, or anything below it, did there.
    Path(RelPath),
}

pub struct Preview {
    /// What is undone, in words.
    pub subject: String,
    pub reversal: Reversal,
    /// The paths that someone else has changed since, or in between.
    pub later_work: BTreeSet<RelPath>,
}

/// Works out an undo. Nothing is changed.
pub fn preview(workspace: &Workspace, target: &Target) -> Result<Preview> {
    let all = Filter::default();
    let (subject, filter, session) = match target {
        Target::Last => return preview(workspace, &Target::Session(last_session(workspace)?)),
        Target::Session(id) => {
            (format!("session {id}"), Filter { session: Some(id.clone()), ..all }, Some(id))
        }
        Target::Plan(id) => {
            let plans = workspace.context()?.state.lineage(*id);
            (format!("plan {}", id.short()), Filter { plans, ..all }, None)
        }
        Target::Checkpoint(recorded) => return since_checkpoint(workspace, recorded),
        Target::Entry(seq) => (format!("entry {seq}"), Filter::entry(*seq), None),
        Target::Path(path) => {
            let newest = newest_change(workspace, Some(path))?;
            let newest =
                newest.ok_or_else(|| Error::input(format!("no change to {path} is recorded")))?;
            let subject = format!("what session {} did to {path}", newest.session);
            (
                subject,
                Filter { session: Some(newest.session), path: Some(path.clone()), ..all },
                None,
            )
        }
    };
    let mut entries = changes(workspace, filter)?;
    if let Target::Entry(seq) = target {
        let entry = entries.first().ok_or_else(|| {
            InputError::new(format!("entry {seq} is not a change to this worktree"))
                .hint("See `kaizafs log`.")
        })?;
        // A directory's move goes on in an entry for each file in it.
        if entry.tool == Tool::Rename && is_dir(entry.new_version()) {
            let session = Some(entry.session.clone());
            let from = entry.from.clone();
            let time = entry.timestamp;
            let below = changes(
                workspace,
                Filter { session, path: from, after_seq: Some(*seq), ..Filter::default() },
            )?;
            entries.extend(
                below.into_iter().take_while(|it| it.timestamp == time && it.from.is_some()),
            );
        }
    }

    let mut spans = spans(workspace, &entries);
    for (path, backup) in
        session.map(|id| git_backups(workspace, id)).transpose()?.unwrap_or_default()
    {
        spans.entry(path).or_insert(Span { first: backup.before, last: backup.after });
    }
    preview_of(workspace, subject, spans, &entries)
}

/// For each path, the version that these entries found and the one that they left.
fn spans(workspace: &Workspace, entries: &[Entry]) -> BTreeMap<RelPath, Span> {
    let mut spans = BTreeMap::new();
    for Step { path, before, after } in entries.iter().flat_map(Entry::steps) {
        let span = spans.entry(path).or_insert(Span { first: before, last: Some(before) });
        span.last = span.last.filter(|last| workspace.versions.same(*last, before)).map(|_| after);
    }
    spans
}

/// The undo that returns a task's files to a checkpoint.
fn since_checkpoint(workspace: &Workspace, recorded: &RecordedCheckpoint) -> Result<Preview> {
    let RecordedCheckpoint { id, entry, checkpoint } = recorded;
    let versions = &workspace.versions;
    if entry.worktree != workspace.site.worktree_name() {
        return Err(Error::input(format!("checkpoint {} is of another worktree", id.short())));
    }
    let entries = workspace.checkpoints.task_changes(checkpoint.task, None)?;
    let (before, after) = entries.split_at(entries.partition_point(|it| it.seq < entry.seq));
    let mut spans = spans(workspace, after);
    // What others did to the task's files is later work, unless the checkpoint came after it.
    for Step { path, after: left, .. } in net_steps(before) {
        let own = Some(path.clone());
        let before_seq = Some(entry.seq);
        let newest = Filter {
            path: own,
            result: Some(Outcome::Ok),
            before_seq,
            last: Some(1),
            ..Filter::default()
        };
        let newest = workspace
            .query
            .entries(&newest)?
            .pop()
            .filter(|it| it.worktree == entry.worktree && it.found_by().is_none());
        let last_step = newest.and_then(|it| it.steps().find(|step| step.path == path));
        let first = last_step.map_or(left, |step| step.after);
        let span = spans.entry(path).or_insert(Span { first, last: None });
        if !versions.same(span.first, first)
            || span.last.is_some_and(|last| versions.same(last, first))
        {
            *span = Span { first, last: None };
        }
    }
    preview_of(workspace, format!("all since checkpoint {}", id.short()), spans, after)
}

/// Turns spans into steps, and notes where the `entries` moved directories from.
fn preview_of(
    workspace: &Workspace,
    subject: String,
    spans: BTreeMap<RelPath, Span>,
    entries: &[Entry],
) -> Result<Preview> {
    let (steps, later_work) = steps(workspace, spans)?;
    let moves = entries.iter().filter(|entry| is_dir(entry.new_version()));
    let mut origins = BTreeMap::<RelPath, RelPath>::new();
    for (from, to) in moves.filter_map(|entry| entry.from.clone().zip(entry.path.clone())) {
        let origin = origins.remove(&from).unwrap_or(from);
        origins.insert(to, origin);
    }
    Ok(Preview { subject, reversal: Reversal { steps, moved: origins }, later_work })
}
