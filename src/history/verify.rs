//! Checking the chain, the seals, the statements, the plans, authority and stored versions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Progress;
use super::authority::Replay;
use super::read::{self, Parsed};
use crate::ledger::{Entry, Outcome, Tool};
use crate::state::{State, plan_path};
use crate::types::{Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// After one fault in a chain, more say little.
const MOST_PROBLEMS: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub ok: bool,
    pub trust: Option<Digest>,
    pub entries: u64,
    pub seals: u64,
    pub statements: u64,
    pub plans: usize,
    /// The changes whose authority was replayed.
    pub changes: u64,
    /// Those of them that were accepted while their plan was active, and landed after its end.
    pub late: u64,
    /// Those that name a version which is missing or damaged.
    pub lost: u64,
    /// How often a damaged ledger has been taken over from.
    pub continuations: u64,
    /// The chain itself, a seal or a statement is at fault.
    pub broken: bool,
    /// The newest entries, which a running session has yet to seal.
    pub unsealed: u64,
    pub problems: Vec<Problem>,
    /// Copies of approved plans under other names in `docs/plans/`. They have no authority.
    pub duplicates: Vec<RelPath>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    /// In the ledger, counted from 1.
    pub line: Option<u64>,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "ledger line {line}: ")?;
        }
        f.write_str(&crate::types::printable(&self.cause))
    }
}

impl Verification {
    /// Fails unless this is the workspace's id.
    pub fn require_trust(&mut self, id: Digest) {
        if self.trust != Some(id) {
            let cause = format!("the ledger is not that of workspace {id}");
            self.problems.push(Problem { line: None, cause });
            self.ok = false;
        }
    }
}

struct Walk<'a> {
    found: Verification,
    replay: Replay<'a>,
    /// The hash of the line before.
    prev: Digest,
    /// The `seq` that the line before gave itself.
    claimed: u64,
    /// The first line that no seal covers, and the sessions that wrote such lines.
    unsealed: Option<(u64, HashSet<String>)>,
    stored: HashSet<Digest>,
    /// By plan, the first line that names a version which is not in the store, and how many do.
    lost: HashMap<Option<PlanId>, (u64, u64)>,
}

pub fn verify(workspace: &Workspace) -> Result<Verification> {
    verify_with(workspace, false, &|_, _| {})
}

/// With `rehash`, stored versions are checked by their hashes rather than their checksums.
pub fn verify_with(
    workspace: &Workspace,
    rehash: bool,
    progress: Progress,
) -> Result<Verification> {
    // Taken together, so that a session cannot seal and leave in between.
    let locked = workspace.lock()?;
    let (end, pin, damage) = (locked.end(), workspace.pinned(), locked.damage());
    let mut writers: HashSet<_> =
        workspace.peers()?.into_iter().map(|peer| peer.about.id).collect();
    drop(locked);
    writers.insert(workspace.id().to_owned());

    let mut walk = Walk {
        found: Verification::default(),
        replay: Replay::new(workspace)?,
        prev: Digest::default(),
        claimed: 0,
        unsealed: None,
        stored: workspace.versions.intact(rehash)?,
        lost: HashMap::new(),
    };
    read::walk(&workspace.ledger_path(), end, progress, |line| {
        walk.line(line);
        if let Ok(pin) = &pin
            && pin.seq == walk.found.entries
            && pin.hash != line.hash
        {
            walk.problem(pin.seq, "it is not the line that was pinned as the newest");
        }
    })?;
    match pin {
        Ok(pin) if pin.seq > walk.found.entries => {
            let cause =
                format!("it is missing: the ledger is cut short, and had {} lines", pin.seq);
            walk.problem(walk.found.entries + 1, &cause);
        }
        Ok(_) => {}
        Err(cause) => walk.problem(
            walk.found.entries + 1,
            &format!("the pin that marks the end cannot be read: {cause}"),
        ),
    }
    if let Some((first, sessions)) =
        walk.unsealed.take().filter(|_| walk.replay.law.state.trust.is_some())
    {
        walk.found.unsealed = walk.found.entries + 1 - first;
        if !sessions.is_subset(&writers) {
            walk.problem(first, "no seal covers it, and no running session wrote it");
        }
    }

    for (line, count) in std::mem::take(&mut walk.lost).into_values().collect::<BTreeSet<_>>() {
        walk.found.lost += count;
        let others = count - 1;
        let cause =
            format!("the store lacks a version that it names, as for {others} more of its plan");
        walk.note(line, &cause);
    }
    let Walk { mut found, replay, .. } = walk;
    let state = replay.law.state;
    (found.late, found.continuations) = (replay.late, state.continuations);
    found
        .problems
        .extend(damage.iter().map(|damage| Problem { line: None, cause: damage.to_string() }));
    for (path, id) in duplicates(workspace, &state)? {
        // Under a name like an approved plan's, it passes itself off as one.
        if state.policy.zone(&path, false) == crate::policy::Zone::Sealed {
            let cause = format!("{path} is a copy of plan {} under another id", id.short());
            found.problems.push(Problem { line: None, cause });
        }
        found.duplicates.push(path);
    }
    if state.trust.is_none() && found.problems.is_empty() {
        found
            .problems
            .push(Problem { line: None, cause: "the workspace has not been bootstrapped".into() });
    }
    found.trust = state.trust.map(|trust| trust.workspace);
    (found.plans, found.ok) = (state.plans.len(), found.problems.is_empty());
    Ok(found)
}

fn duplicates(workspace: &Workspace, state: &State) -> Result<BTreeSet<(RelPath, PlanId)>> {
    let is_plans_own = |path: &RelPath| state.plans.keys().any(|id| plan_path(*id) == *path);
    let is_copy = |(path, id): &(RelPath, PlanId)| {
        path.is_within("docs/plans")
            && state.plans.contains_key(id)
            && plan_path(*id) != *path
            && !is_plans_own(path)
    };
    Ok(workspace.plan_files()?.into_iter().filter(is_copy).collect())
}

impl Walk<'_> {
    /// A fault of the chain.
    fn problem(&mut self, line: u64, cause: &str) {
        self.found.broken = true;
        self.note(line, cause);
    }

    fn note(&mut self, line: u64, cause: &str) {
        if self.found.problems.len() < MOST_PROBLEMS {
            self.found.problems.push(Problem { line: Some(line), cause: cause.to_owned() });
        }
    }

    fn line(&mut self, line: &Parsed) {
        self.found.entries += 1;
        self.claimed += 1;
        let (prev, number) = (std::mem::replace(&mut self.prev, line.hash), self.found.entries);
        let entry = match &line.entry {
            Ok(entry) => entry,
            Err(cause) => return self.problem(number, &format!("it is not an entry: {cause}")),
        };
        if entry.seq != self.claimed {
            let cause = format!(
                "it has seq {} where {} belongs: a line was dropped, added or moved",
                entry.seq, self.claimed
            );
            self.problem(number, &cause);
            self.claimed = entry.seq.min(u64::MAX - 1);
        } else if entry.prev != prev {
            let cause = format!(
                "it does not have the hash that line {number} records for it, so one of the two was changed"
            );
            self.problem((number - 1).max(1), &cause);
        }

        if entry.tool == Tool::Seal {
            self.found.seals += 1;
            self.unsealed = None;
            if !line.is_seal_in(&self.replay.law.state) {
                self.problem(number, "no admitted device signed this seal for the line before it");
            }
            return;
        }
        let (_, sessions) = self.unsealed.get_or_insert_with(|| (number, HashSet::new()));
        if !sessions.contains(&entry.session) {
            sessions.insert(entry.session.clone());
        }
        self.found.statements += u64::from(entry.statement.is_some());
        self.found.changes += u64::from(entry.landed());
        match self.replay.apply(entry) {
            Err(cause) if entry.landed() => self.note(number, &cause),
            Err(cause) => self.problem(number, &cause),
            Ok(()) => {}
        }
        self.check_versions(number, entry);
    }

    fn check_versions(&mut self, number: u64, entry: &Entry) {
        let is_lost = |digest: &Digest| !self.stored.contains(digest);
        if entry.landed() && entry.before.iter().chain(&entry.after).any(is_lost) {
            self.lost.entry(entry.plan_hash).or_insert((number, 0)).1 += 1;
        }
        let detail = entry.detail.as_ref().filter(|_| entry.result == Outcome::Ok);
        match (entry.tool, detail) {
            (Tool::Gc, Some(detail)) => {
                let plans = detail.get("plans").and_then(|it| Vec::<PlanId>::deserialize(it).ok());
                plans.into_iter().flatten().for_each(|plan| _ = self.lost.remove(&Some(plan)));
            }
            (Tool::Recover, Some(_)) if entry.is("versions_lost") => self.lost.clear(),
            _ => {}
        }
    }
}
