//! The tools for a task's progress.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool::{Arguments, Call};
use crate::ops::task::finish::{Finish, Goal};
use crate::ops::task::{self, checkpoint};
use crate::types::Result;

/// Give a task's phases, its last checkpoint, what is left on its checklist, and where its notes are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskStatus {
    /// The plan's id. Not needed while one task is open.
    #[serde(alias = "id")]
    plan: Option<String>,
}

impl Arguments for TaskStatus {
    fn run(self, call: &Call) -> Result<Value> {
        Ok(json!(call.ask(task::Show { id: self.plan })?))
    }
}

/// Record a checkpoint that the person can return to. With `phase_done`, run the open phase's checks
/// first, and open the next phase if they pass. If the status is `running`, call it again unchanged.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Checkpoint {
    /// The plan's id. Not needed while one task is open.
    #[serde(alias = "id")]
    plan: Option<String>,
    /// End the open phase. Its files cannot be changed afterwards.
    #[serde(default)]
    phase_done: bool,
    /// With `phase_done`, the name of the phase, so that no other is ended by mistake.
    phase: Option<String>,
    /// How long to wait for the checks: 50 if left out, and 3600 at most.
    timeout_seconds: Option<u32>,
}

impl Arguments for Checkpoint {
    fn run(self, call: &Call) -> Result<Value> {
        match (self.phase_done, self.phase) {
            (false, None) => Ok(json!(call.ask(checkpoint::Make { id: self.plan })?)),
            (false, Some(_)) => Err(crate::types::Error::input("`phase` needs `phase_done`")),
            (true, phase) => finish(
                call,
                Finish { id: self.plan, goal: Goal::Phase(phase) },
                self.timeout_seconds,
            ),
        }
    }
}

/// End a task whose work is done, if its plan's checks pass. Nothing can be written under it
/// afterwards. If the status is `running`, call it again unchanged.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClosePlan {
    /// The plan's id. Not needed while one task is open.
    #[serde(alias = "id")]
    plan: Option<String>,
    /// How long to wait for the checks: 50 if left out, and 3600 at most.
    timeout_seconds: Option<u32>,
}

impl Arguments for ClosePlan {
    fn run(self, call: &Call) -> Result<Value> {
        finish(call, Finish { id: self.plan, goal: Goal::Close }, self.timeout_seconds)
    }
}

fn finish(call: &Call, request: Finish, seconds: Option<u32>) -> Result<Value> {
    let gives_up = call.time_limit(seconds);
    let Some(finished) =
        request.in_session(&call.client.invocation, &call.client.grant, &gives_up)?
    else {
        return Ok(json!({"status": "running"}));
    };
    let status = if finished.error.is_some() { "refused" } else { "done" };
    Ok(json!({"status": status, "error": finished.error, "checks": finished.checks,
        "checkpoint": finished.checkpoint, "task": finished.task}))
}
