//! Finding the task that `handoff` or `resume` is about, and the state of its lock.

use crate::ledger::{Filter, Occasion, Tool};
use crate::ops::{Asked, Invocation, task};
use crate::state::{Standing, TaskLock};
use crate::types::Result;
use crate::workspace::{Caller, RecordedCheckpoint, Workspace};

/// The task with this id, or the only open one.
pub fn pick(invocation: &Invocation, id: Option<&str>) -> Result<Standing> {
    task::pick(&Asked::directly(invocation.workspace()?, &Caller::this_process()), id)
}

/// The task as it stands now, which a sync may have changed, and its lock.
pub fn current(workspace: &Workspace, standing: &Standing) -> Result<(Standing, TaskLock)> {
    let state = &workspace.context()?.state;
    crate::gate::require_admitted(state)?;
    let standing = state.current(standing.id()).unwrap_or(standing);
    standing.require_active(jiff::Timestamp::now())?;
    Ok((standing.clone(), state.term.locks.get(&standing.task()).cloned().unwrap_or_default()))
}

/// A filter for the task's entries of one kind.
pub fn own_entries(workspace: &Workspace, standing: &Standing, tool: Tool) -> Result<Filter> {
    Ok(Filter {
        plans: workspace.context()?.state.lineage(standing.id()),
        tool: Some(tool),
        ..Filter::default()
    })
}

/// Whether the work was restored after this device last took the lock.
pub(super) fn is_restored(workspace: &Workspace, standing: &Standing) -> Result<bool> {
    let taken = workspace.query.entries(&own_entries(workspace, standing, Tool::Resume)?)?.pop();
    let since = Filter {
        after_seq: taken.map(|it| it.seq),
        ..own_entries(workspace, standing, Tool::Checkpoint)?
    };
    for line in workspace.query.find(&since)? {
        if RecordedCheckpoint::of(&line?).is_ok_and(|it| it.checkpoint.occasion == Occasion::Resume)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
