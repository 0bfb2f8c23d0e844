//! The `detail` of a checkpoint's entry. A checkpoint's id is the hash of its line.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Entry, Facts, Tool};
use crate::types::{Digest, KeyedDigest, Level, PlanId};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The id of the task's first plan.
    pub task: PlanId,
    pub occasion: Occasion,
    pub level: Level,
    /// The phase that was open.
    pub phase: Option<String>,
    pub predecessor: Option<Digest>,
    /// The hash of the document that lists the [`super::Step`]s since this device's last checkpoint.
    pub changes: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckResult>,
}

/// Why a checkpoint was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// The task's first checkpoint. From here on, drift in the scope locks the task.
    Start,
    Request,
    /// The checks of a phase were run, whatever their result.
    Phase,
    /// Likewise those of the plan.
    Close,
    SessionEnd,
    Change,
    Handoff,
    Resume,
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How one of a plan's checks ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    /// The command, as the plan has it.
    pub command: String,
    /// Its exit status. None if it ran out of time.
    pub status: Option<u8>,
    pub millis: u64,
    /// The keyed hash under which the store has what it printed.
    pub output: KeyedDigest,
}

impl CheckResult {
    pub fn passed(&self) -> bool {
        self.status == Some(0)
    }
}

impl Facts for Checkpoint {}

impl Checkpoint {
    /// The checkpoint that an entry records, if it records one.
    pub fn of(entry: &Entry) -> Option<Self> {
        (entry.tool == Tool::Checkpoint).then(|| entry.try_facts()).flatten()
    }
}
