//! Checking the chain, the seals, the statements, the plans, authority and stored versions.

use std::collections::{BTreeSet, HashSet};

use super::authority::Replay;
use super::query::is_late;
use super::verification::{Problem, Verification};
use super::walk::Walk;
use super::{mirrors, read};
use crate::history::Progress;
use crate::ledger::{Chain, Entry, Head};
use crate::state::{State, plan_path};
use crate::types::{Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

pub fn verify(workspace: &Workspace) -> Result<Verification> {
    verify_with(workspace, false, &|_, _| {})
}

/// Verifies this device's chain and its copies of the others'. With `rehash`, stored versions are
/// checked by their hashes rather than their checksums.
pub fn verify_with(
    workspace: &Workspace,
    rehash: bool,
    progress: Progress,
) -> Result<Verification> {
    // The ledger's end and the running sessions are read under one lock, so that a session cannot
    // seal and leave in between.
    let locked = workspace.ledger.lock()?;
    let end = locked.end();
    let pin = workspace.ledger.pinned();
    let damage = workspace.managed.damage(&locked);
    let mut writers: HashSet<_> =
        workspace.peers.list()?.into_iter().map(|peer| peer.about.id).collect();
    drop(locked);
    writers.insert(workspace.id().clone());

    let context = workspace.context()?;
    let chain = Chain::open(&workspace.ledger.path())?;
    let name = context.state.own_chain();
    let documents = |digest: &Digest| workspace.store().document(digest);
    let is_late = |entry: &Entry| is_late(&context.state, &name, &chain, entry);
    let replay = Replay::new(&documents, Some(workspace))?;
    let mut walk = Walk::new(replay, &workspace.device().device_id(), Head::default());
    walk.stored = Some(workspace.versions.intact(rehash)?);
    walk.is_late = &is_late;
    read::walk(&workspace.ledger.path(), end, progress, |line| {
        walk.line(line);
        if let Ok(pin) = &pin
            && pin.seq == walk.result.entries
            && pin.hash != line.hash
        {
            walk.problem(pin.seq, "it is not the line that was pinned as the newest");
        }
    })?;
    match pin {
        Ok(pin) if pin.seq > walk.result.entries => {
            let cause =
                format!("it is missing: the ledger is cut short, and had {} lines", pin.seq);
            walk.problem(walk.result.entries + 1, &cause);
        }
        Ok(_) => {}
        Err(cause) => walk.problem(
            walk.result.entries + 1,
            &format!("the pin that marks the end cannot be read: {cause}"),
        ),
    }
    if let Some(cause) = workspace.store().divergence() {
        walk.result.broken = true;
        walk.result.problems.push(Problem::new(None, cause));
    }
    // A device that is not admitted cannot seal, and changes nothing.
    let needs_seal =
        walk.needs_seal || walk.replay.context.state.term.is_device(workspace.device());
    if let Some((first, sessions)) = walk.unsealed.take().filter(|_| needs_seal) {
        walk.result.unsealed = walk.result.entries + 1 - first;
        if !sessions.is_subset(&writers) {
            walk.problem(first, "no seal covers it, and no running session wrote it");
        }
    }

    for (line, count) in std::mem::take(&mut walk.lost).into_values().collect::<BTreeSet<_>>() {
        walk.result.lost += count;
        let others = count - 1;
        let cause =
            format!("the store lacks a version that it names, as for {others} more of its plan");
        walk.note(line, &cause);
    }
    let Walk { mut result, replay, .. } = walk;
    let state = replay.context.state;
    result.continuations = state.continuations.values().sum();
    mirrors::verify(workspace, &state, &mut result, progress)?;
    result.problems.extend(damage.iter().map(|damage| Problem::new(None, damage)));
    for (path, id) in duplicates(workspace, &state)? {
        // Under a name like an approved plan's, it passes itself off as one.
        if state.policy.zone(&path, false) == crate::policy::Zone::Sealed {
            let cause = format!("{path} is a copy of plan {} under another id", id.short());
            result.problems.push(Problem::new(None, cause));
        }
        result.duplicates.push(path);
    }
    if state.trust.is_none() && result.problems.is_empty() {
        result.problems.push(Problem::new(None, "the workspace has not been bootstrapped"));
    }
    result.trust = state.trust.map(|trust| trust.workspace);
    result.plans = state.plans.len();
    result.ok = result.problems.is_empty();
    Ok(result)
}

/// The files in `docs/plans/` that are copies of an approved plan under another name.
fn duplicates(workspace: &Workspace, state: &State) -> Result<BTreeSet<(RelPath, PlanId)>> {
    let is_plans_own = |path: &RelPath| state.plans.keys().any(|id| plan_path(*id) == *path);
    let is_copy = |(path, id): &(RelPath, PlanId)| {
        path.is_within("docs/plans")
            && state.plans.contains_key(id)
            && plan_path(*id) != *path
            && !is_plans_own(path)
    };
    Ok(workspace.plans.files().into_iter().filter(is_copy).collect())
}
