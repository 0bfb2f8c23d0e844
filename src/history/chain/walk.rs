//! Checking one chain, line by line: its links, its seals, and the authority of each entry.

use std::collections::{HashMap, HashSet};

use super::authority::Replay;
use super::read::Parsed;
use super::verification::{Problem, Verification};
use crate::ledger::{Entry, GcFacts, Head, Outcome, RecoverFacts, Tool};
use crate::types::{AnyDigest, DeviceId, Digest, PlanId, SessionId};

/// How many faults of one chain are reported. Most of those after the first follow from it.
const MOST_PROBLEMS: usize = 20;

pub struct Walk<'a> {
    pub result: Verification,
    pub replay: Replay<'a>,
    /// The device whose chain it is.
    device: DeviceId,
    /// The hash of the line before.
    prev: Digest,
    /// The `seq` that the line before gave itself.
    claimed: u64,
    /// The first line that no seal covers, and the sessions that wrote such lines.
    pub unsealed: Option<(u64, HashSet<SessionId>)>,
    /// Whether one of those lines is a change.
    pub needs_seal: bool,
    /// The versions that the store has intact. `None` for another device's chain, whose versions
    /// are not here.
    pub stored: Option<HashSet<AnyDigest>>,
    /// By plan, the first line that names a version which is not in the store, and how many do.
    pub lost: HashMap<Option<PlanId>, (u64, u64)>,
    pub is_late: &'a (dyn Fn(&Entry) -> bool + Sync),
}

impl<'a> Walk<'a> {
    /// Starts at the line after `head`.
    pub fn new(replay: Replay<'a>, device: &DeviceId, head: Head) -> Self {
        Self {
            result: Verification { entries: head.seq, ..Verification::default() },
            replay,
            device: device.clone(),
            prev: head.hash,
            claimed: head.seq,
            unsealed: None,
            needs_seal: false,
            stored: None,
            lost: HashMap::new(),
            is_late: &|_| false,
        }
    }

    /// Reports a fault that breaks the chain.
    pub fn problem(&mut self, line: u64, cause: &str) {
        self.result.broken = true;
        self.note(line, cause);
    }

    /// Reports a fault that leaves the chain itself intact.
    pub fn note(&mut self, line: u64, cause: &str) {
        if self.result.problems.len() < MOST_PROBLEMS {
            self.result.problems.push(Problem::new(Some(line), cause));
        }
    }

    /// Checks the next line.
    pub fn line(&mut self, line: &Parsed) {
        self.result.entries += 1;
        self.claimed += 1;
        let prev = std::mem::replace(&mut self.prev, line.hash);
        let number = self.result.entries;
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
        if entry.device != self.device {
            self.problem(number, "it names another device than the one whose chain this is");
        }

        if entry.tool == Tool::Seal {
            self.result.seals += 1;
            self.unsealed = None;
            self.needs_seal = false;
            if !line.is_seal_in(&self.replay.context.state) {
                self.problem(number, "no admitted device signed this seal for the line before it");
            }
            return;
        }
        let (_, sessions) = self.unsealed.get_or_insert_with(|| (number, HashSet::new()));
        if !sessions.contains(&entry.session) {
            sessions.insert(entry.session.clone());
        }
        self.needs_seal |= entry.landed();
        self.result.statements += u64::from(entry.statement.is_some());
        self.result.changes += u64::from(entry.landed());
        match self.replay.apply(entry) {
            Err(cause) if entry.landed() => self.note(number, &cause),
            Err(cause) => self.problem(number, &cause),
            Ok(late) => {
                self.result.late += u64::from(late || entry.landed() && (self.is_late)(entry));
            }
        }
        self.check_versions(number, entry);
    }

    /// Counts the entry if it names a missing version. A `gc` or a `recover` excuses those before
    /// it.
    fn check_versions(&mut self, number: u64, entry: &Entry) {
        let is_lost =
            |digest: &AnyDigest| self.stored.as_ref().is_some_and(|all| !all.contains(digest));
        if entry.landed() && entry.before.iter().chain(&entry.after).any(is_lost) {
            self.lost.entry(entry.plan_hash).or_insert((number, 0)).1 += 1;
        }
        match (entry.tool, entry.result) {
            (Tool::Gc, Outcome::Ok) => {
                for plan in entry.facts::<GcFacts>().plans {
                    self.lost.remove(&Some(plan));
                }
            }
            (Tool::Recover, Outcome::Ok) if entry.facts::<RecoverFacts>().versions_lost => {
                self.lost.clear()
            }
            _ => {}
        }
    }
}
