//! How far a task has got.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::Checkpoint;
use crate::plan;
use crate::state::{Standing, Status};
use crate::types::{DeviceId, Digest, Level, PlanId, RelPath, Result, printable};
use crate::workspace::{CHECKLIST, RecordedCheckpoint, Workspace};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The id of its first plan.
    pub id: PlanId,
    /// The plan that stands for it now.
    pub plan: PlanId,
    pub purpose: String,
    pub status: Status,
    /// The level in force, which the policy may have raised above the plan's own.
    pub level: Level,
    /// The name of the open phase.
    pub phase: Option<String>,
    pub phases: Vec<TaskPhase>,
    /// The commands that closing it runs.
    pub checks: Vec<String>,
    /// Its last checkpoint in this worktree.
    pub checkpoint: Option<CheckpointStatus>,
    /// The directory of its notes.
    pub notes: RelPath,
    /// The items of its checklist that are not ticked.
    pub outstanding: Vec<String>,
    /// How many items of its checklist are ticked.
    pub ticked: usize,
    /// The paths whose drift locks it.
    pub drift: BTreeSet<RelPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskPhase {
    pub name: String,
    pub state: PhaseState,
    pub scope: Vec<String>,
    pub checks: Vec<String>,
    /// The checkpoint that the phase ended with.
    pub checkpoint: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PhaseState {
    Done,
    Open,
    Waiting,
}

impl fmt::Display for PhaseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointStatus {
    pub id: Digest,
    pub seq: u64,
    pub timestamp: Timestamp,
    pub device: DeviceId,
    #[serde(flatten)]
    pub detail: Checkpoint,
}

impl From<RecordedCheckpoint> for CheckpointStatus {
    fn from(RecordedCheckpoint { id, entry, checkpoint }: RecordedCheckpoint) -> Self {
        Self {
            id,
            seq: entry.seq,
            timestamp: entry.timestamp,
            device: entry.device,
            detail: checkpoint,
        }
    }
}

impl Task {
    /// The task that a plan belongs to, whether or not it has been superseded. Changes nothing.
    pub fn of(workspace: &Workspace, standing: &Standing) -> Result<Self> {
        let context = workspace.context()?;
        let standing = context.state.current(standing.id()).unwrap_or(standing);
        let plan = standing.plan();
        let open = standing.phase().filter(|_| standing.ending.is_none());
        let phases = plan.phases.iter().map(|phase| {
            let checkpoint = standing.finished.get(&phase.name).copied();
            let state = match checkpoint {
                Some(_) => PhaseState::Done,
                None if Some(phase) == open => PhaseState::Open,
                None => PhaseState::Waiting,
            };
            let plan::Phase { name, scope, checks } = phase.clone();
            TaskPhase { name, state, scope, checks, checkpoint }
        });
        let file = standing.notes().join(CHECKLIST);
        let checklist =
            workspace.tree.read(&file, plan::MAX_BYTES as u64).unwrap_or_else(|cause| {
                // Its owner may have made it unreadable to this process.
                log::debug!("cannot read {file}: {cause}");
                None
            });
        let items = plan::checklist(&checklist.unwrap_or_default());
        Ok(Self {
            id: standing.task(),
            plan: plan.id,
            purpose: plan.purpose.clone(),
            status: standing.status(Timestamp::now()),
            level: standing.level,
            phase: open.map(|phase| phase.name.clone()),
            phases: phases.collect(),
            checks: plan.checks.clone(),
            checkpoint: workspace.checkpoints.last(standing.task())?.map(Into::into),
            notes: standing.notes(),
            ticked: items.iter().filter(|(done, _)| *done).count(),
            outstanding: items
                .into_iter()
                .filter(|(done, _)| !done)
                .map(|(_, text)| text)
                .collect(),
            drift: workspace.drift_lock.drifted_paths(standing)?,
        })
    }

    /// The progress in a line that is safe for a terminal: `L1, phase 2 of 3 (code), 4 of 9
    /// ticked`.
    pub fn progress(&self) -> String {
        let done = self.phases.iter().filter(|phase| phase.state == PhaseState::Done).count();
        let phases = self.phases.len();
        let items = self.ticked + self.outstanding.len();
        let phase = match &self.phase {
            Some(name) => Some(format!("phase {} of {phases} ({})", done + 1, printable(name))),
            None => (phases > 0).then(|| format!("{done} of {phases} phases done")),
        };
        let parts = [
            Some(self.level.to_string()),
            phase,
            (items > 0).then(|| format!("{} of {items} ticked", self.ticked)),
            self.checkpoint.as_ref().map(|last| format!("checkpoint {}", last.id.short())),
            self.drift.first().map(|path| format!("LOCKED by drift in {path}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
