//! What `doctor` finds wrong with the open tasks and their checkpoints.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::ledger::{Filter, Occasion, Step, Tool};
use crate::ops::diagnosis::Diagnosis;
use crate::state::{Standing, State};
use crate::types::Result;
use crate::workspace::{RecordedCheckpoint, Workspace};

/// Looks for open tasks that are locked by drift, have no place for their notes, or are stale.
pub fn tasks(workspace: &Workspace) -> Option<Diagnosis> {
    of_each_task(workspace, examine_task)
}

/// Looks for checkpoints that are out of order, or that name something which the store has lost.
pub fn checkpoints(workspace: &Workspace) -> Option<Diagnosis> {
    of_each_task(workspace, examine_checkpoints)
}

/// The days since `time`, if they are enough for the policy to call a task stale.
pub fn stale_days(state: &State, time: Timestamp) -> Option<i64> {
    let days = (Timestamp::now().as_second() - time.as_second()) / 86_400;
    (days >= i64::from(state.policy.stale_task_days)).then_some(days)
}

/// Examines every open task, and joins the results into one.
fn of_each_task(
    workspace: &Workspace,
    examine: fn(&Workspace, &Standing) -> Result<Option<Diagnosis>>,
) -> Option<Diagnosis> {
    let context = workspace.context().ok()?;
    let mut causes = Vec::new();
    let mut fixes = Vec::new();
    for standing in context.state.open_tasks(Timestamp::now()) {
        let diagnosis = examine(workspace, standing).unwrap_or_else(|error| {
            Some(Diagnosis::new(error.to_string(), "Run `kaizafs verify`."))
        });
        if let Some(Diagnosis { cause, fix }) = diagnosis {
            causes.push(format!("task {}: {cause}", standing.id().short()));
            fixes.push(fix);
        }
    }
    fixes.sort();
    fixes.dedup();
    (!causes.is_empty()).then(|| Diagnosis::new(causes.join("; "), fixes.join(" ")))
}

fn examine_task(workspace: &Workspace, standing: &Standing) -> Result<Option<Diagnosis>> {
    let state = &workspace.context()?.state;
    if let Some(path) = workspace.drift_lock.drifted_paths(standing)?.first() {
        let fix = "Look at the drift, and run `kaizafs adopt`.";
        return Ok(Some(Diagnosis::new(format!("drift in {path} locks it"), fix)));
    }
    if workspace.tree.find(&standing.notes())?.is_some_and(|it| !it.is_dir())
        || workspace.tree.find(&standing.notes().parent())?.is_some_and(|it| !it.is_dir())
    {
        let fix = format!("Remove what is in the way of {}.", standing.notes());
        return Ok(Some(Diagnosis::new("its notes have no directory", fix)));
    }
    let newest = Filter { plans: state.lineage(standing.id()), last: Some(1), ..Filter::default() };
    let active =
        workspace.query.entries(&newest)?.pop().map_or(standing.approval.time, |it| it.timestamp);
    let fix = "Go on with a stale task, or end it with `kaizafs plan close ID` or \
               `kaizafs plan revoke ID`.";
    Ok(stale_days(state, active)
        .map(|days| Diagnosis::new(format!("it is stale, with no activity for {days} days"), fix)))
}

fn examine_checkpoints(workspace: &Workspace, standing: &Standing) -> Result<Option<Diagnosis>> {
    let state = &workspace.context()?.state;
    let filter = Filter {
        plans: state.lineage(standing.id()),
        tool: Some(Tool::Checkpoint),
        ..Filter::default()
    };
    // Continuing a damaged ledger renumbers its lines, which changes their hashes.
    let ids_are_stable = state.own_continuations() == 0;
    let mut last = HashMap::new();
    for line in workspace.query.find(&filter)? {
        let RecordedCheckpoint { id, entry, checkpoint } = RecordedCheckpoint::of(&line?)?;
        let before = last.insert((entry.device, entry.worktree), id);
        let is_out_of_order = ids_are_stable
            && checkpoint.predecessor != before
            && checkpoint.occasion != Occasion::Resume;
        let is_lost = |digest| workspace.versions.get(&digest).is_err();
        let cause = match workspace.store().json::<Vec<Step>>(&checkpoint.changes) {
            _ if is_out_of_order => "does not follow the one before it",
            Err(_) => "has lost its list of changes",
            Ok(steps) if steps.iter().filter_map(|it| it.after?.content).any(is_lost) => {
                "names a version that the store has lost"
            }
            Ok(_) => continue,
        };
        let fix = "Run `kaizafs verify`, and restore the store from a backup if it has one.";
        return Ok(Some(Diagnosis::new(format!("checkpoint {} {cause}", id.short()), fix)));
    }
    Ok(None)
}
