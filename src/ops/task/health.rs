//! What `doctor` finds wrong with the open tasks and their checkpoints: a cause, and its mend.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::ledger::{Filter, Occasion, Step, Tool};
use crate::state::Standing;
use crate::types::Result;
use crate::workspace::{Recorded, Workspace};

type Fault = Option<(String, String)>;

fn of_each(workspace: &Workspace, examine: fn(&Workspace, &Standing) -> Result<Fault>) -> Fault {
    let law = workspace.law().ok()?;
    let faults = law.state.open_tasks(Timestamp::now()).filter_map(|standing| {
        let unreadable =
            |error: crate::types::Error| Some((error.to_string(), "Run `kaizafs verify`.".into()));
        let (cause, fix) = examine(workspace, standing).unwrap_or_else(unreadable)?;
        Some((format!("task {}: {cause}", standing.id().short()), fix))
    });
    let (causes, mut fixes): (Vec<_>, Vec<_>) = faults.unzip();
    fixes.sort();
    fixes.dedup();
    (!causes.is_empty()).then(|| (causes.join("; "), fixes.join(" ")))
}

pub(crate) fn tasks(workspace: &Workspace) -> Fault {
    of_each(workspace, |workspace, standing| {
        let state = &workspace.law()?.state;
        if let Some(path) = workspace.task_drift(standing)?.first() {
            let fix = "Look at the drift, and run `kaizafs adopt`.";
            return Ok(Some((format!("drift in {path} locks it"), fix.into())));
        }
        if workspace.tree.find(&standing.notes())?.is_some_and(|it| !it.is_dir())
            || workspace.tree.find(&standing.notes().parent())?.is_some_and(|it| !it.is_dir())
        {
            let fix = format!("Remove what is in the way of {}.", standing.notes());
            return Ok(Some(("its notes have no directory".into(), fix)));
        }
        let newest =
            Filter { plans: state.lineage(standing.id()), last: Some(1), ..Filter::default() };
        let active =
            workspace.entries(&newest)?.pop().map_or(standing.approval.time, |it| it.timestamp);
        let days = (Timestamp::now().as_second() - active.as_second()) / 86_400;
        let fix = "Go on with a stale task, or end it with `kaizafs plan close ID` or `kaizafs plan revoke ID`.";
        let is_stale = days >= i64::from(state.policy.stale_task_days);
        Ok(is_stale.then(|| (format!("it is stale, with no activity for {days} days"), fix.into())))
    })
}

pub(crate) fn checkpoints(workspace: &Workspace) -> Fault {
    of_each(workspace, |workspace, standing| {
        let (plans, tool) = (workspace.law()?.state.lineage(standing.id()), Some(Tool::Checkpoint));
        // Continuing a damaged ledger renumbers its lines, which changes their hashes.
        let (is_unbroken, mut last) =
            (workspace.law()?.state.own_continuations() == 0, HashMap::new());
        for line in workspace.find(&Filter { plans, tool, ..Filter::default() })? {
            let Recorded { id, entry, checkpoint } = Recorded::of(&line?)?;
            let before = last.insert((entry.device, entry.worktree), id);
            let is_lost = |digest| workspace.versions.get(&digest).is_err();
            let cause = match workspace.store().json::<Vec<Step>>(&checkpoint.changes) {
                _ if is_unbroken
                    && checkpoint.predecessor != before
                    && checkpoint.occasion != Occasion::Resume =>
                {
                    "does not follow the one before it"
                }
                Err(_) => "has lost its list of changes",
                Ok(steps) if steps.iter().filter_map(|it| it.after?.content).any(is_lost) => {
                    "names a version that the store has lost"
                }
                Ok(_) => continue,
            };
            let fix = "Run `kaizafs verify`, and restore the store from a backup if it has one.";
            return Ok(Some((format!("checkpoint {} {cause}", id.short()), fix.into())));
        }
        Ok(None)
    })
}
