//! `resume`: takes a task's lock and restores its work. Everything is checked before the lock is
//! taken, and the lock is taken before any file changes.

use serde::Serialize;

use super::lock::{self, is_restored};
use super::provenance::same_in_git;
use super::restore::Restoration;
use crate::gate;
use crate::git::worktree;
use crate::ledger::{Act, Handoff, Occasion, Step};
use crate::ops::Invocation;
use crate::ops::task::checkpoint;
use crate::ops::team::sync::Connection;
use crate::state::Standing;
use crate::types::{PlanId, RelPath, Result};
use crate::workspace::Workspace;

#[derive(Serialize)]
pub struct Resumed {
    pub plan: PlanId,
    /// False if this device had the task already.
    pub taken: bool,
    /// Absent if nobody has handed the task off.
    pub handoff: Option<Handoff>,
    pub restored: Vec<Step>,
    pub notes: Vec<String>,
}

/// Resumes a task. With `break_lock`, an approver first takes the lock from the device that has it.
pub fn resume(invocation: &Invocation, id: Option<&str>, break_lock: bool) -> Result<Resumed> {
    let workspace = invocation.workspace()?;
    let mut connection = Connection::open(invocation, None)?;
    connection.receive()?;
    let picked = pick(invocation, id)?;
    let device = workspace.device().device_id();
    let (_, lock) = lock::current(workspace, &picked)?;
    if let Some(holder) = lock.holder.filter(|holder| break_lock && *holder != device) {
        let approver = invocation.signer()?;
        connection.send(&mut |connection| {
            let (standing, lock) = lock::current(workspace, &picked)?;
            // The lock stays unbroken if the resumption would then be refused.
            Restoration::plan(workspace, connection, &standing, &lock)?;
            Ok((lock.holder.as_ref() == Some(&holder))
                .then_some((&approver, Act::BreakLock { plan: standing.id() })))
        })?;
        connection.done.notes.push(format!(
            "Device {holder}'s lock is broken. What it did after its last handoff is not here."
        ));
    }

    let mut restoration = None;
    connection.send(&mut |connection| {
        let (standing, lock) = lock::current(workspace, &picked)?;
        let is_ours = lock.holder.as_ref() == Some(&device);
        if lock.holder.is_some() {
            gate::require_lock(&workspace.context()?.state, &standing)?;
        }
        if !is_ours || !is_restored(workspace, &standing)? {
            restoration = Some(Restoration::plan(workspace, connection, &standing, &lock)?);
        }
        let act = Act::Resume { plan: standing.id(), device: device.clone() };
        Ok((!is_ours).then_some((workspace.ledger.device_signer(), act)))
    })?;

    let (standing, _) = lock::current(workspace, &picked)?;
    let mut notes = connection.done.notes;
    let plan = standing.id();
    let taken = restoration.is_some();
    let Some(Restoration { handoff, steps: restored, not_returned }) = restoration else {
        return Ok(Resumed { plan, taken, handoff: None, restored: Vec::new(), notes });
    };
    for path in &not_returned {
        notes.push(format!(
            "{path} did not come back with the task, and no ledger says why. It is as you handed \
             it off."
        ));
    }
    let left = workspace.undo.receive(plan, &restored)?;
    notes.extend(
        left.iter().map(|path| format!("{path} was left as it was: something else is using it.")),
    );
    if let Some(record) = &handoff {
        start_anew(workspace, &standing, record)?;
    }
    checkpoint::write(
        workspace,
        &standing,
        Occasion::Resume,
        handoff.as_ref().map(|it| it.checkpoint),
    )?;
    Ok(Resumed { plan, taken, handoff, restored, notes })
}

/// Chooses the task. Without an id, the only one that waits to be resumed is preferred to other
/// open ones.
fn pick(invocation: &Invocation, id: Option<&str>) -> Result<Standing> {
    let state = &invocation.workspace()?.context()?.state;
    let waits =
        |it: &&Standing| state.term.locks.get(&it.task()).is_some_and(|lock| lock.holder.is_none());
    match state.open_tasks(jiff::Timestamp::now()).filter(waits).collect::<Vec<_>>()[..] {
        [only] if id.is_none() => Ok(only.clone()),
        _ => lock::pick(invocation, id),
    }
}

/// Writes a starting checkpoint if all the task's drift came from git or from the handoff. Pulling
/// the base commit counts as drift, and would otherwise lock the task.
fn start_anew(workspace: &Workspace, standing: &Standing, record: &Handoff) -> Result<()> {
    workspace.drift_lock.verify_task(standing)?;
    let drift = workspace.drift_lock.drifted_paths(standing)?;
    let uncommitted = worktree::uncommitted(&workspace.tree.via())?;
    let is_explained = |path: &RelPath| match record.files.get(path) {
        Some(version) => {
            workspace.storage.version_at(path).is_ok_and(|now| same_in_git(now, *version))
        }
        None => !uncommitted.contains(path) && !workspace.storage.is_private(path),
    };
    if !drift.is_empty() && drift.iter().all(is_explained) {
        checkpoint::write(workspace, standing, Occasion::Start, None)?;
    }
    Ok(())
}
