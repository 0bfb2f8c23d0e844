//! Writing a checkpoint, and reading those that there are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check_runner::Ran;
use super::select;
use crate::gate;
use crate::history::CheckpointStatus;
use crate::ledger::{Filter, Occasion, Step, Tool, net_steps};
use crate::ops::{Asked, Request};
use crate::state::Standing;
use crate::types::{Digest, Result};
use crate::workspace::{Recorded, Workspace};

/// At L3 a task has one for each change.
const MOST_LISTED: usize = 200;

pub struct Written {
    pub id: Digest,
    pub predecessor: Option<Digest>,
    /// All that the task has changed in this worktree, its notes included. Each hash is as the
    /// ledger has it, keyed or plain; `Versions::get` takes either.
    pub steps: Vec<Step>,
}

/// Records and seals a checkpoint. `predecessor` is another device's, where the work comes from one.
pub fn write(
    workspace: &Workspace,
    standing: &Standing,
    occasion: Occasion,
    predecessor: Option<Digest>,
) -> Result<Written> {
    let Recorded { id, entry, checkpoint } =
        workspace.checkpoint(standing.task(), occasion, Vec::new(), predecessor)?;
    let changes = workspace.task_changes(standing.task(), None)?;
    let mut steps = net_steps(changes.iter().filter(|change| change.seq < entry.seq));
    steps.retain(|step| !workspace.versions.same(step.before, step.after));
    Ok(Written { id, predecessor: checkpoint.predecessor, steps })
}

#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub checkpoint: CheckpointStatus,
    /// Since the one before.
    pub steps: Vec<Step>,
    pub results: Vec<Ran>,
}

fn shown(workspace: &Workspace, recorded: Recorded) -> Result<Shown> {
    let detail = &recorded.checkpoint;
    Ok(Shown {
        steps: workspace.store().json(&detail.changes)?,
        results: detail.checks.iter().map(|check| Ran::of(workspace, check)).collect(),
        checkpoint: recorded.into(),
    })
}

/// One on demand.
#[derive(Serialize, Deserialize)]
pub struct Make {
    pub id: Option<String>,
}

impl Request for Make {
    const NAME: &'static str = "checkpoint";
    type Answer = Shown;

    fn answer(self, asked: &Asked) -> Result<Shown> {
        let (workspace, standing) = (asked.workspace, select::pick_own(asked, self.id.as_deref())?);
        standing.require_active(Timestamp::now())?;
        workspace.verify_task(&standing)?;
        workspace.require_no_drift(&standing)?;
        shown(
            workspace,
            workspace.checkpoint(standing.task(), Occasion::Request, Vec::new(), None)?,
        )
    }
}

/// A task's newest, oldest first.
#[derive(Serialize, Deserialize)]
pub struct List {
    pub id: Option<String>,
}

impl Request for List {
    const NAME: &'static str = "checkpoint list";
    type Answer = Vec<CheckpointStatus>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let task = select::pick(asked, self.id.as_deref())?.task();
        let (plans, tool) = (asked.workspace.law()?.state.lineage(task), Some(Tool::Checkpoint));
        let filter = Filter { plans, tool, last: Some(MOST_LISTED), ..Filter::default() };
        asked.workspace.find(&filter)?.map(|line| Ok(Recorded::of(&line?)?.into())).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Show {
    pub checkpoint: String,
}

impl Request for Show {
    const NAME: &'static str = "checkpoint show";
    type Answer = Shown;

    fn answer(self, asked: &Asked) -> Result<Shown> {
        let (workspace, writer) = (asked.workspace, asked.writer());
        let mut shown = shown(workspace, workspace.checkpoint_named(&self.checkpoint)?)?;
        // A check may print what its environment holds, which is no other run's or user's to read.
        let task = shown.checkpoint.detail.task;
        let is_own = gate::usable(&workspace.law()?.state, &writer, task, Timestamp::now()).is_ok();
        if writer.confined && !is_own || !asked.is_by_owner() {
            shown.results.iter_mut().for_each(|result| result.output.clear());
        }
        Ok(shown)
    }
}
