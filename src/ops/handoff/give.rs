//! `handoff`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

use super::work::{self, Files};
use crate::git::worktree;
use crate::history::{PhaseState, Task};
use crate::ledger::{Act, Entry, Handoff, Occasion, Version};
use crate::ops::sync::{CONTENT, Link};
use crate::ops::{Here, checkpoint};
use crate::policy::task_of_note;
use crate::state::Standing;
use crate::types::{Code, Content, Error, Refusal, RelPath, Result};
use crate::workspace::{Snapshot, Workspace};
use crate::{gate, inspect};

#[derive(Serialize)]
pub struct HandedOff {
    #[serde(flatten)]
    pub record: Handoff,
    pub notes: Vec<String>,
}

pub fn hand_off(
    here: &Here,
    id: Option<&str>,
    remote: Option<&str>,
    message: Option<String>,
) -> Result<HandedOff> {
    if let Some(secret) = message.as_deref().and_then(|it| inspect::find_secret(it.as_bytes())) {
        return Err(Error::input(format!(
            "the message holds a credential ({}), and would be published",
            secret.rule
        )));
    }
    let (workspace, mut link) = (here.workspace()?, Link::to(here, remote)?);
    link.receive()?;
    let picked = super::pick(here, id)?;
    let ours = || {
        let (standing, _) = super::current(workspace, &picked)?;
        gate::require_lock(&workspace.law()?.state, &standing)?;
        Ok::<_, Error>(standing)
    };
    let record = describe(workspace, &ours()?, message)?;
    let text = serde_json::to_vec_pretty(&record).map_err(io::Error::from)?;
    let digest = workspace.store().put_document(&text)?;
    link.send(&mut |_| {
        if super::current(workspace, &picked)?.1.handoff == Some(digest) {
            return Ok(None);
        }
        ours()?;
        let act = Act::HandOff { plan: record.plan, device: record.device.clone(), record: digest };
        Ok(Some((workspace.device_signer(), act)))
    })?;

    let mut notes = link.done.notes;
    if !worktree::is_pushed(&workspace.tree.via(), &record.base) {
        notes.push(format!("Push commit {:.12} too: the work is on top of it.", record.base));
    }
    let since = workspace.checkpoint_named(&record.checkpoint.to_string())?.entry.seq;
    for entry in workspace.task_changes(picked.task(), Some(since))? {
        notes.extend(entry.path.map(|path| {
            format!("A session changed {path} during the handoff. That change stayed here.")
        }));
    }
    Ok(HandedOff { record, notes })
}

fn describe(
    workspace: &Workspace,
    standing: &Standing,
    message: Option<String>,
) -> Result<Handoff> {
    workspace.verify_task(standing)?;
    workspace.require_no_drift(standing)?;
    let base = worktree::head(&workspace.tree.via())?;
    let (files, withheld) = gather(workspace, standing)?;
    if let Some((path, why)) = work::objection(workspace, standing, &files)? {
        let hint = "Commit it, put it back, or have an approver sign it in with `kaizafs adopt`.";
        let reason = format!("It {why}, so it cannot be handed off.");
        return Err(Refusal::new(Code::SyncRefused, reason, hint).at(&path).into());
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
        predecessor: written.predecessor,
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

/// What the task has changed and git does not have, and those files of it that must stay here.
fn gather(workspace: &Workspace, standing: &Standing) -> Result<(Files, BTreeSet<RelPath>)> {
    let uncommitted = worktree::uncommitted(&workspace.tree.via())?;
    let changes = workspace.task_changes(standing.task(), None)?;
    // For each path: whether it was ever a directory, and whether its hash was ever keyed.
    let mut touched = BTreeMap::<RelPath, (bool, bool)>::new();
    for entry in changes.iter().filter(|entry: &&Entry| entry.root.is_none()) {
        for step in entry.steps() {
            let (was_dir, keyed) = touched.entry(step.path).or_default();
            *was_dir |= [step.before, step.after].into_iter().flatten().any(Version::is_dir);
            *keyed |= entry.keyed;
        }
    }

    let (policy, mut files, mut withheld) =
        (workspace.law()?.state.policy.clone(), Files::new(), BTreeSet::new());
    for (path, (was_dir, keyed)) in touched {
        let found = Snapshot::take(&workspace.tree, &path)?;
        let is_note = task_of_note(&path).is_some();
        let is_private = match &found {
            Some(note) if is_note => {
                inspect::find_secret(&note.body.read(0, CONTENT.limit as usize)?).is_some()
            }
            _ => {
                !is_note
                    && (workspace.is_private(&path)
                        || keyed && uncommitted.contains(&path) && found.is_some())
            }
        };
        if path.is_gits() || policy.zone(&path, was_dir) == crate::policy::Zone::Free {
            continue;
        }
        if is_private {
            withheld.extend(found.filter(|it| !it.stat.is_dir()).map(|_| path));
        } else if is_note || was_dir || uncommitted.contains(&path) {
            CONTENT.admit(&path, found.as_ref().map_or(0, |it| it.body.size()))?;
            files.insert(path, found.map(|it| it.store(&workspace.versions)).transpose()?);
        }
    }
    Ok((files, withheld))
}
