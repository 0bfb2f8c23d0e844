//! Checking the chain, the seals, the statements and the plans.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::Serialize;

use crate::ledger::{Entry, Head, Line, Seal, Tool};
use crate::sign::Namespace;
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

struct Walk<'a> {
    workspace: &'a Workspace,
    found: Verification,
    state: State,
    /// `seq` counts lines here, whatever they say of themselves.
    head: Head,
    /// The `seq` that the line before gave itself.
    claimed: u64,
    /// The first line that no seal covers, and the sessions that wrote such lines.
    unsealed: Option<(u64, HashSet<String>)>,
}

pub fn verify(workspace: &Workspace) -> Result<Verification> {
    // Taken together, so that a session cannot seal and leave in between.
    let locked = workspace.lock()?;
    let (end, pin, damage) = (locked.end(), workspace.pinned(), locked.damage());
    let mut writers: HashSet<_> =
        workspace.peers()?.into_iter().map(|peer| peer.about.id).collect();
    drop(locked);
    writers.insert(workspace.id().to_owned());

    let (found, state, head) = (Verification::default(), State::default(), Head::default());
    let mut walk = Walk { workspace, found, state, head, claimed: 0, unsealed: None };
    for line in workspace.lines(0, end)? {
        walk.line(&line?);
        if let Ok(pin) = &pin
            && pin.seq == walk.head.seq
            && pin.hash != walk.head.hash
        {
            walk.problem(pin.seq, "it is not the line that was pinned as the newest");
        }
    }
    match pin {
        Ok(pin) if pin.seq > walk.head.seq => {
            let cause =
                format!("it is missing: the ledger is cut short, and had {} lines", pin.seq);
            walk.problem(walk.head.seq + 1, &cause);
        }
        Ok(_) => {}
        Err(cause) => walk.problem(
            walk.head.seq + 1,
            &format!("the pin that marks the end cannot be read: {cause}"),
        ),
    }
    if let Some((first, sessions)) = walk.unsealed.take().filter(|_| walk.state.trust.is_some()) {
        walk.found.unsealed = walk.head.seq + 1 - first;
        if !sessions.is_subset(&writers) {
            walk.problem(first, "no seal covers it, and no running session wrote it");
        }
    }

    let Walk { mut found, state, head, .. } = walk;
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
    (found.entries, found.plans, found.ok) =
        (head.seq, state.plans.len(), found.problems.is_empty());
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
    fn problem(&mut self, line: u64, cause: &str) {
        if self.found.problems.len() < MOST_PROBLEMS {
            self.found.problems.push(Problem { line: Some(line), cause: cause.to_owned() });
        }
    }

    fn line(&mut self, line: &Line) {
        let (before, number) = (self.head, self.head.seq + 1);
        self.head = line.head(number);
        self.claimed += 1;
        let entry = match line.entry() {
            Ok(entry) => entry,
            Err(cause) => return self.problem(number, &format!("it is not an entry: {cause}")),
        };
        if entry.seq != self.claimed {
            let cause = format!(
                "it has seq {} where {} belongs: a line was dropped, added or moved",
                entry.seq, self.claimed
            );
            self.problem(number, &cause);
            self.claimed = entry.seq;
        } else if entry.prev != before.hash {
            let cause = format!(
                "it does not have the hash that line {number} records for it, so one of the two was changed"
            );
            self.problem(before.seq.max(1), &cause);
        }

        if entry.tool == Tool::Seal {
            self.found.seals += 1;
            self.unsealed = None;
            if !self.is_sealed(&entry) {
                self.problem(number, "no admitted device signed this seal for the line before it");
            }
            return;
        }
        self.unsealed.get_or_insert((number, HashSet::new())).1.insert(entry.session.clone());
        self.found.statements += u64::from(entry.statement.is_some());
        if let Err(cause) =
            self.state.apply(&entry, &|digest| self.workspace.store().document(digest))
        {
            self.problem(number, &cause);
        }
    }

    fn is_sealed(&self, entry: &Entry) -> bool {
        let (Some(text), Some(device), Some(signature), Some(trust)) =
            (&entry.statement, &entry.signer, &entry.signature, self.state.trust)
        else {
            return false;
        };
        let seq = entry.seq.saturating_sub(1);
        let expected =
            Seal { workspace: trust.workspace, device: device.device_id(), seq, head: entry.prev };
        self.state.devices.contains(device)
            && serde_json::from_str(text).is_ok_and(|seal: Seal| seal == expected)
            && device.verify(Namespace::Seal, text.as_bytes(), signature)
    }
}
