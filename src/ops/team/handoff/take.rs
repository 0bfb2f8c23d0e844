//! `resume`. All is checked before the lock is taken, and the lock is taken before a file changes.

use serde::Serialize;

use super::lock::{self, is_restored, own_entries};
use super::work::{self, Files};
use crate::git::{range, worktree};
use crate::ledger::{Act, FileMode, Handoff, Occasion, Signed, Step, Tool, Version};
use crate::ops::Invocation;
use crate::ops::task::checkpoint;
use crate::ops::team::sync::Link;
use crate::state::{Standing, TaskLock};
use crate::types::{Code, Digest, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::Workspace;
use crate::{gate, history};

#[derive(Serialize)]
pub struct Resumed {
    pub plan: PlanId,
    /// False if this device held the task already.
    pub taken: bool,
    /// Absent if nobody has handed the task off.
    pub handoff: Option<Handoff>,
    pub restored: Vec<Step>,
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Work {
    handoff: Option<Handoff>,
    /// Those that make this tree as the other device's was.
    steps: Vec<Step>,
    /// What this device once handed off, and the handoff says nothing of.
    kept: Vec<RelPath>,
}

/// With `break_lock`, an approver first takes the lock from the device that has it.
pub fn resume(invocation: &Invocation, id: Option<&str>, break_lock: bool) -> Result<Resumed> {
    let (workspace, mut link) = (invocation.workspace()?, Link::to(invocation, None)?);
    link.receive()?;
    let (picked, device) = (pick(invocation, id)?, workspace.device().device_id());
    let (_, lock) = lock::current(workspace, &picked)?;
    if let Some(holder) = lock.holder.filter(|holder| break_lock && *holder != device) {
        let approver = invocation.signer()?;
        link.send(&mut |link| {
            let (standing, lock) = lock::current(workspace, &picked)?;
            // It is not broken for a resumption that would then be refused.
            work_of(workspace, link, &standing, &lock)?;
            Ok((lock.holder.as_ref() == Some(&holder))
                .then_some((&approver, Act::BreakLock { plan: standing.id() })))
        })?;
        link.done.notes.push(format!(
            "Device {holder}'s lock is broken. What it did after its last handoff is not here."
        ));
    }

    let mut work = None;
    link.send(&mut |link| {
        let (standing, lock) = lock::current(workspace, &picked)?;
        let is_ours = lock.holder.as_ref() == Some(&device);
        if lock.holder.is_some() {
            gate::require_lock(&workspace.law()?.state, &standing)?;
        }
        if !is_ours || !is_restored(workspace, &standing)? {
            work = Some(work_of(workspace, link, &standing, &lock)?);
        }
        let act = Act::Resume { plan: standing.id(), device: device.clone() };
        Ok((!is_ours).then_some((workspace.device_signer(), act)))
    })?;

    let ((standing, lock), mut notes) = (lock::current(workspace, &picked)?, link.done.notes);
    let (plan, taken) = (standing.id(), work.is_some());
    let Some(Work { handoff, steps: restored, kept }) = work else {
        return Ok(Resumed { plan, taken, handoff: None, restored: Vec::new(), notes });
    };
    notes.extend(kept.iter().map(|path| format!("{path} did not come back with the task, and no ledger says why. It is as you handed it off.")));
    let left = workspace.receive(plan, lock.statement, &restored)?;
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

/// Without an id, the one task that waits to be resumed comes before the other open ones.
fn pick(invocation: &Invocation, id: Option<&str>) -> Result<Standing> {
    let state = &invocation.workspace()?.law()?.state;
    let waits =
        |it: &&Standing| state.term.locks.get(&it.task()).is_some_and(|lock| lock.holder.is_none());
    match state.open_tasks(jiff::Timestamp::now()).filter(waits).collect::<Vec<_>>()[..] {
        [only] if id.is_none() => Ok(only.clone()),
        _ => lock::pick(invocation, id),
    }
}

/// What this device itself last handed off, and may still have in its tree.
fn handed_off_here(workspace: &Workspace, standing: &Standing) -> Result<Files> {
    let entries = workspace.entries(&own_entries(workspace, standing, Tool::HandOff)?)?;
    let own = entries.iter().filter_map(Signed::of).rfind(|it| it.signer == *workspace.device());
    let record = own.and_then(|it| it.read().ok()?.act.documents().pop());
    Ok(record
        .map(|it| workspace.store().json::<Handoff>(&it))
        .transpose()?
        .map(|it| it.files)
        .unwrap_or_default())
}

fn work_of(
    workspace: &Workspace,
    link: &Link,
    standing: &Standing,
    lock: &TaskLock,
) -> Result<Work> {
    let Some(record) = &lock.handoff else { return Ok(Work::default()) };
    let record: Handoff = workspace.store().json(record)?;
    let (dir, base) = (workspace.tree.via(), &record.base);
    let head = worktree::head(&dir)?;
    if !base.bytes().all(|digit| digit.is_ascii_hexdigit())
        || !worktree::is_ancestor(&dir, base, &head)
    {
        let reason =
            format!("The work is on top of commit {base:.12}, which this branch does not have.");
        let hint = "Pull it, or switch to its branch. If files that you handed off are in the way, `git stash -u` them first.";
        return Err(Refusal::new(Code::SyncRefused, reason, hint).into());
    }
    let untrusted = |reason| {
        Refusal::new(
            Code::SyncRefused,
            reason,
            "Nothing was changed. Find out what that device did.",
        )
    };
    if !history::has_checkpoint(workspace, &record.device, standing, record.checkpoint)? {
        return Err(untrusted(format!(
            "Device {}'s ledger does not have the handoff's checkpoint.",
            record.device
        ))
        .into());
    }
    link.receive_content(record.files.values().filter_map(|version| version.as_ref()?.content))?;
    if let Some((path, why)) = work::objection(workspace, standing, &record.files)? {
        return Err(untrusted(format!("The handoff has this path, which {why}.")).at(&path).into());
    }

    let (uncommitted, ours) = (worktree::uncommitted(&dir)?, handed_off_here(workspace, standing)?);
    let (moved_on, mut wanted) = (range::between(&dir, base, &head)?, record.files.clone());
    let is_ours =
        |path: &RelPath, now| ours.get(path).is_some_and(|then| work::is_alike(*then, now));
    let in_the_way = |path: &RelPath, why: &str| -> Error {
        let hint = "Nothing was changed. Move that out of the way, as with `git stash -u`.";
        Refusal::new(
            Code::WriteConflict,
            format!("The handoff changes this path, and {why}."),
            hint,
        )
        .at(path)
        .into()
    };
    for (path, version) in &record.files {
        let now = workspace.version_at(path)?;
        if work::is_alike(now, *version) {
            wanted.remove(path);
        } else if uncommitted.contains(path) && !is_ours(path, now) {
            return Err(in_the_way(path, "it has uncommitted changes here"));
        } else if moved_on.contains_key(path) {
            // A device whose lock was broken may have gone on with the task, and committed that.
            if uncommitted.contains(path)
                || work::objection(workspace, standing, &[(path.clone(), now)].into())?.is_some()
            {
                let reason = "The handoff changes this path, and so has a commit since its base.";
                let hint = format!(
                    "Nothing was changed. Resume on a branch from the base: git switch -c resumed {base:.12}"
                );
                return Err(Refusal::new(Code::WriteConflict, reason, hint).at(path).into());
            }
            wanted.remove(path);
        }
    }
    let mut kept = Vec::new();
    let is_left_out =
        |it: &&RelPath| !record.files.contains_key(it) && !record.withheld.contains_key(it);
    for path in ours.keys().filter(|it| uncommitted.contains(it)).filter(is_left_out) {
        let store = |(mode, bytes): (u32, Vec<u8>)| {
            workspace
                .versions
                .put(&bytes)
                .map(|digest: Digest| Version { mode: FileMode(mode), content: Some(digest) })
        };
        let committed = worktree::checked_out(&dir, path)?.map(store).transpose()?;
        match is_ours(path, workspace.version_at(path)?) {
            true if work::was_left_elsewhere(workspace, path, committed)? => {
                _ = wanted.insert(path.clone(), committed)
            }
            true => kept.push(path.clone()),
            false => {}
        }
    }
    match history::steps_to(workspace, wanted)? {
        (steps, others) if others.is_empty() => Ok(Work { handoff: Some(record), steps, kept }),
        (_, others) => Err(in_the_way(
            &others.first().cloned().unwrap_or_default(),
            "a symlink or a file here is in its way",
        )),
    }
}

/// Pulling the base commit was drift. Where it has left the scope as git and the handoff have it,
/// it does not lock the task.
fn start_anew(workspace: &Workspace, standing: &Standing, record: &Handoff) -> Result<()> {
    workspace.verify_task(standing)?;
    let (drift, uncommitted) =
        (workspace.task_drift(standing)?, worktree::uncommitted(&workspace.tree.via())?);
    let is_explained = |path: &RelPath| match record.files.get(path) {
        Some(version) => workspace.version_at(path).is_ok_and(|now| work::is_alike(now, *version)),
        None => !uncommitted.contains(path) && !workspace.is_private(path),
    };
    if !drift.is_empty() && drift.iter().all(is_explained) {
        checkpoint::write(workspace, standing, Occasion::Start, None)?;
    }
    Ok(())
}
