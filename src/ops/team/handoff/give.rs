//! `handoff`: publishes a task with its uncommitted work, and gives up its lock.

use std::io;

use serde::Serialize;

use super::gather::gather;
use super::lock;
use super::provenance::{Objection, Provenance};
use crate::git::worktree;
use crate::history::{self, PhaseState, Task};
use crate::ledger::{Act, Handoff, Occasion, Version};
use crate::ops::Invocation;
use crate::ops::task::checkpoint;
use crate::ops::team::sync::Connection;
use crate::state::Standing;
use crate::types::{Code, Error, Refusal, RelPath, Result};
use crate::workspace::Workspace;
use crate::{gate, inspect};

#[derive(Serialize)]
pub struct HandedOff {
    #[serde(flatten)]
    pub record: Handoff,
    pub notes: Vec<String>,
}

pub fn hand_off(
    invocation: &Invocation,
    id: Option<&str>,
    message: Option<String>,
) -> Result<HandedOff> {
    if let Some(secret) = message.as_deref().and_then(|it| inspect::find_secret(it.as_bytes())) {
        return Err(Error::input(format!(
            "the message holds a credential ({}), and would be published",
            secret.rule
        )));
    }
    let workspace = invocation.workspace()?;
    let mut connection = Connection::open(invocation, None)?;
    connection.receive()?;
    let picked = lock::pick(invocation, id)?;
    let require_ours = || {
        let (standing, lock) = lock::current(workspace, &picked)?;
        gate::require_lock(&workspace.context()?.state, &standing)?;
        if lock.holder.is_some() && !lock::is_restored(workspace, &standing)? {
            let reason =
                "This device took the task, but has not restored the work that came with it.";
            let refusal =
                Refusal::new(Code::SessionLocked, reason, "Run `kaizafs resume` again first.");
            return Err(refusal.under(standing.id()).into());
        }
        Ok::<_, Error>(standing)
    };
    let record = describe(workspace, &require_ours()?, message)?;
    let text = serde_json::to_vec_pretty(&record).map_err(io::Error::from)?;
    let digest = workspace.store().put_document(&text)?;
    connection.send(&mut |_| {
        let (_, lock) = lock::current(workspace, &picked)?;
        if lock.handoff == Some(digest) {
            return Ok(None);
        }
        require_ours()?;
        let act = Act::HandOff { plan: record.plan, device: record.device.clone(), record: digest };
        Ok(Some((workspace.ledger.device_signer(), act)))
    })?;

    let mut notes = connection.done.notes;
    if !worktree::is_pushed(&workspace.tree.via(), &record.base) {
        notes.push(format!("Push commit {:.12} too: the work is on top of it.", record.base));
    }
    let since = workspace.checkpoints.named(&record.checkpoint.to_string())?.entry.seq;
    for entry in workspace.checkpoints.task_changes(picked.task(), Some(since))? {
        notes.extend(entry.path.map(|path| {
            format!("A session changed {path} during the handoff. That change stayed here.")
        }));
    }
    Ok(HandedOff { record, notes })
}

/// Checks the task's work, writes a checkpoint, and makes the handoff's record.
fn describe(
    workspace: &Workspace,
    standing: &Standing,
    message: Option<String>,
) -> Result<Handoff> {
    workspace.drift_lock.verify_task(standing)?;
    workspace.drift_lock.require_no_drift(standing)?;
    let base = worktree::head(&workspace.tree.via())?;
    let (files, withheld) = gather(workspace, standing)?;
    let mut provenance = Provenance::open(workspace, standing)?;
    for (path, version) in &files {
        let Some(why) = provenance.objection(path, *version, &files)? else { continue };
        if why == Objection::Unrecorded && follows_by_a_merge(workspace, path, *version)? {
            continue;
        }
        let hint = "Commit it, put it back, or have an approver sign it in with `kaizafs adopt`.";
        let reason = format!("It {why}, so it cannot be handed off.");
        return Err(Refusal::new(Code::SyncRefused, reason, hint).at(path).into());
    }
    let written = checkpoint::write(workspace, standing, Occasion::Handoff, None)?;
    let task = Task::of(workspace, standing)?;
    let phases = task.phases.iter().filter(|phase| phase.state != PhaseState::Done);
    Ok(Handoff {
        plan: standing.id(),
        purpose: task.purpose,
        device: workspace.device().device_id(),
        time: jiff::Timestamp::now(),
        checkpoint: written.id,
        predecessor: written.checkpoint.predecessor,
        base,
        phase: task.phase,
        outstanding: phases
            .map(|phase| format!("Phase {}", phase.name))
            .chain(task.outstanding)
            .collect(),
        message,
        files,
        withheld,
    })
}

/// Whether the file is the task's work merged with newer commits, as `pull --autostash` leaves it.
/// If so, this is attested in the ledger for the device that resumes.
fn follows_by_a_merge(workspace: &Workspace, path: &RelPath, now: Option<Version>) -> Result<bool> {
    let committed = worktree::checked_out(&workspace.tree.via(), path)?;
    let Some((old, Version { mode, content: Some(digest) })) = committed.zip(now) else {
        return Ok(false);
    };
    history::attest_uncommitted(workspace, path, [old, (mode.0, workspace.versions.read(&digest)?)])
}
