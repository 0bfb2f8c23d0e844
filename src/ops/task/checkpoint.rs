//! Writing a checkpoint, and reading those that there are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check_runner::CheckReport;
use super::select;
use crate::gate;
use crate::history::CheckpointStatus;
use crate::ledger::{Filter, Occasion, Step, Tool};
use crate::ops::{Asked, Request};
use crate::state::Standing;
use crate::types::{Digest, Result};
use crate::workspace::{RecordedCheckpoint, Workspace};

/// How many checkpoints a list has at most. At L3 a task has one for each change.
const MOST_LISTED: usize = 200;

/// Records and seals a checkpoint. `predecessor` is another device's, where the work comes from
/// one.
pub fn write(
    workspace: &Workspace,
    standing: &Standing,
    occasion: Occasion,
    predecessor: Option<Digest>,
) -> Result<RecordedCheckpoint> {
    workspace.checkpoints.record(standing.task(), occasion, Vec::new(), predecessor)
}

/// A checkpoint in full.
#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub checkpoint: CheckpointStatus,
    /// What changed since the checkpoint before it.
    pub steps: Vec<Step>,
    pub results: Vec<CheckReport>,
}

fn shown(workspace: &Workspace, recorded: RecordedCheckpoint) -> Result<Shown> {
    let detail = &recorded.checkpoint;
    Ok(Shown {
        steps: workspace.store().json(&detail.changes)?,
        results: detail.checks.iter().map(|check| CheckReport::of(workspace, check)).collect(),
        checkpoint: recorded.into(),
    })
}

/// Writes a checkpoint on request.
#[derive(Serialize, Deserialize)]
pub struct Make {
    pub id: Option<String>,
}

impl Request for Make {
    const NAME: &'static str = "checkpoint";
    type Answer = Shown;

    fn answer(self, asked: &Asked) -> Result<Shown> {
        let workspace = asked.workspace;
        let standing = select::pick_own(asked, self.id.as_deref())?;
        standing.require_active(Timestamp::now())?;
        workspace.drift_lock.verify_task(&standing)?;
        workspace.drift_lock.require_no_drift(&standing)?;
        shown(workspace, write(workspace, &standing, Occasion::Request, None)?)
    }
}

/// Asks for a task's newest checkpoints, oldest first.
#[derive(Serialize, Deserialize)]
pub struct List {
    pub id: Option<String>,
}

impl Request for List {
    const NAME: &'static str = "checkpoint list";
    type Answer = Vec<CheckpointStatus>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let task = select::pick(asked, self.id.as_deref())?.task();
        let plans = asked.workspace.context()?.state.lineage(task);
        let tool = Some(Tool::Checkpoint);
        let filter = Filter { plans, tool, last: Some(MOST_LISTED), ..Filter::default() };
        asked
            .workspace
            .query
            .find(&filter)?
            .map(|line| Ok(RecordedCheckpoint::of(&line?)?.into()))
            .collect()
    }
}

/// Asks for one checkpoint, by the start of its id.
#[derive(Serialize, Deserialize)]
pub struct Show {
    pub checkpoint: String,
}

impl Request for Show {
    const NAME: &'static str = "checkpoint show";
    type Answer = Shown;

    fn answer(self, asked: &Asked) -> Result<Shown> {
        let workspace = asked.workspace;
        let writer = asked.writer();
        let mut shown = shown(workspace, workspace.checkpoints.named(&self.checkpoint)?)?;
        // A check may print what its environment holds, so other runs and other users get no
        // output.
        let task = shown.checkpoint.detail.task;
        let is_own =
            gate::usable(&workspace.context()?.state, &writer, task, Timestamp::now()).is_ok();
        if writer.confined && !is_own || !asked.is_by_owner() {
            for result in &mut shown.results {
                result.output.clear();
            }
        }
        Ok(shown)
    }
}
