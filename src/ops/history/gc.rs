//! Dropping the file versions of plans that ended long ago. Entries and plans always stay.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;

use jiff::Timestamp;
use serde::Serialize;

use crate::history::{self, Progress};
use crate::ledger::{Entry, GcFacts, Tool};
use crate::ops::review;
use crate::types::{AnyDigest, Code, PlanId, Refusal, Result, SessionId};
use crate::workspace::git_state::GitFacts;
use crate::workspace::{Caller, Workspace};

#[derive(Serialize)]
pub struct Collected {
    /// The plans that are past the policy's retention.
    pub plans: BTreeSet<PlanId>,
    pub freed_bytes: u64,
}

/// Drops the versions that only old plans and old sessions name. The workspace's versions cannot be
/// read after this.
pub fn collect(workspace: &Workspace, progress: Progress) -> Result<Collected> {
    workspace.signing.seal()?;
    crate::ops::worktree::drop_old(workspace)?;
    let waiting = review::pending(workspace)?;
    let mut locked = workspace.ledger.lock()?;
    let context = locked.context();
    let end = locked.end();
    crate::gate::open_for_writes(&context)?;
    if !workspace.versions.is_alone()? {
        let reason = "A session or a command has the store open.";
        let hint = "End it; `kaizafs status` lists sessions.";
        return Err(Refusal::new(Code::SessionLocked, reason, hint).into());
    }

    // A plan that was widened lives on in the one that replaced it.
    let task =
        |plan: Option<PlanId>| plan.and_then(|id| context.state.current(id)).map(|it| it.id());
    let mut tasks = HashMap::<Option<PlanId>, (Timestamp, HashSet<AnyDigest>)>::new();
    let mut sessions = HashMap::<SessionId, HashSet<PlanId>>::new();
    let mut staged = HashMap::<SessionId, Vec<AnyDigest>>::new();
    history::walk(&workspace.ledger.path(), end, progress, |line| {
        let Ok(entry) = &line.entry else { return };
        let task = task(entry.plan_hash);
        let (last, versions) = tasks.entry(task).or_insert((Timestamp::default(), HashSet::new()));
        *last = entry.timestamp.max(*last);
        versions.extend(entry.before.iter().chain(&entry.after));
        // These versions say which remotes a run has added.
        if entry.path.as_ref().is_some_and(|it| it.is_in_git_dir() || it.name() == b".gitmodules") {
            tasks.entry(None).or_default().1.extend(entry.before.iter().chain(&entry.after));
        }
        if let Some(list) = GitFacts::of(entry).and_then(|facts| facts.staged) {
            staged.entry(entry.session.clone()).or_default().push(list.into());
        }
        sessions.entry(entry.session.clone()).or_default().extend(task);
    })?;
    let retention = i64::from(context.state.policy.retention_days) * 86_400;
    let is_old = |time: Timestamp| Timestamp::now().as_second() - time.as_second() >= retention;
    let is_over = |id: &PlanId| {
        let has_ended = context.state.current(*id).is_some_and(|plan| plan.ending.is_some());
        has_ended && tasks.get(&task(Some(*id))).is_some_and(|(last, _)| is_old(*last))
    };

    let mut old = HashSet::new();
    let mut live = HashSet::from_iter(workspace.query.current_content(end)?);
    for item in waiting.iter().flat_map(review::Item::each) {
        live.extend(item.entry.before.iter().chain(&item.entry.after));
    }
    for (task, (_, versions)) in &tasks {
        let group = if task.as_ref().is_some_and(is_over) { &mut old } else { &mut live };
        group.extend(versions);
    }
    for (time, session) in workspace.git_backup.sessions()? {
        let is_over =
            is_old(time) && sessions.get(&session).is_none_or(|it| it.iter().all(is_over));
        let backups = workspace.git_backup.changes_of(&session)?.into_values();
        let versions = backups
            .flat_map(|it| [it.before, it.removed, it.after.flatten()])
            .filter_map(|it| it?.content);
        let versions = versions.chain(staged.remove(&session).unwrap_or_default());
        if is_over {
            old.extend(versions);
            workspace.git_backup.forget(&session)?;
        } else {
            live.extend(versions);
        }
    }
    live.extend(staged.into_values().flatten());
    let plans: BTreeSet<_> = context.state.plans.keys().copied().filter(is_over).collect();
    if old.is_empty() {
        return Ok(Collected { plans, freed_bytes: 0 });
    }

    // Recorded first, so that after a crash no version is missing without a reason.
    let actor = Some(Caller::this_process().actor());
    let facts = GcFacts { plans: plans.clone() };
    locked.append(&mut [Entry { actor, ..Entry::new(Tool::Gc) }.with(facts)])?;
    drop(locked);
    workspace.signing.seal()?;
    let locked = workspace.ledger.lock()?;
    // Entries may have been added while the lock was released.
    for line in workspace.ledger.lines(end, locked.end())? {
        let entry = line?.entry().map_err(io::Error::from)?;
        live.extend(entry.before.into_iter().chain(entry.after));
    }
    let alone = workspace.versions.is_alone()?;
    let freed_bytes = if alone { workspace.versions.drop_all(old, live)? } else { 0 };
    Ok(Collected { plans, freed_bytes })
}
