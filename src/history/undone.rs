//! Which changes have been undone, and how much of a plan that is.
//!
//! A `revert` entry names the changes that it takes back. It is a change itself, so those stand
//! again once it is undone in its turn.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ledger::{Entry, Filter, Outcome, Step, Tool, net_steps};
use crate::types::{DeviceId, PlanId, RelPath, Result, WorktreeName};
use crate::workspace::{ChangeRange, RevertFacts, Workspace};

/// How many changes of a plan are read to see whether what is left of it amounts to anything.
const MOST_READ: u64 = 2_000;

type PathInWorktree = (Option<WorktreeName>, RelPath);

/// The changes that are undone now.
pub struct Undone {
    device: DeviceId,
    /// The first and last `seq` of those to each path.
    ranges: HashMap<PathInWorktree, Vec<(u64, u64)>>,
}

impl Undone {
    /// Reads the undos that came after entry `since`.
    pub fn since(workspace: &Workspace, since: u64) -> Result<Self> {
        let device = workspace.context()?.state.device.clone();
        let mut undone = Self { device, ranges: HashMap::new() };
        let reverts =
            Filter { tool: Some(Tool::Revert), after_seq: Some(since), ..Filter::default() };
        for revert in workspace.query.entries(&reverts)?.iter().rev() {
            let path = revert.path.as_ref().filter(|path| !undone.has(revert, path));
            let Some(path) = path.filter(|_| revert.landed()) else { continue };
            for ChangeRange { worktree, first, last } in revert.facts::<RevertFacts>().undoes {
                let range = (first, last.unwrap_or(revert.seq.saturating_sub(1)));
                undone.ranges.entry((worktree, path.clone())).or_default().push(range);
            }
        }
        Ok(undone)
    }

    /// Whether what the entry did at this path is undone.
    fn has(&self, entry: &Entry, path: &RelPath) -> bool {
        let ranges = self.ranges.get(&(entry.worktree.clone(), path.clone()));
        let covers = |(first, last): &(u64, u64)| (first..=last).contains(&&entry.seq);
        entry.device == self.device && ranges.is_some_and(|all| all.iter().any(covers))
    }

    /// Leaves out the changes that are undone. Of a rename, one end may be left.
    pub fn leave_out(&self, entries: Vec<Entry>) -> Vec<Entry> {
        let rest = |entry: Entry| {
            let mut kept: Vec<_> = entry.steps().filter(|it| !self.has(&entry, &it.path)).collect();
            if kept.len() == entry.steps().count() {
                return Some(entry);
            }
            let Step { path, before, after } = kept.pop()?;
            Some(Entry { path: Some(path), from: None, ..entry }.between(before, after))
        };
        entries.into_iter().filter_map(rest).collect()
    }
}

/// How much of a plan has been undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    Partly,
    Wholly,
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Wholly { "undone" } else { "partly undone" })
    }
}

/// How many of each plan's changes to each path are undone.
pub struct UndoneCounts {
    undone: Undone,
    plans: HashMap<PlanId, BTreeMap<RelPath, u64>>,
}

/// What is left of a plan, and of those that it replaced or that replaced it.
pub struct Remainder {
    pub undone: Option<Extent>,
    /// The number of its changes that stand.
    pub changes: u64,
    /// The number of those to each path that do not.
    pub undone_at: BTreeMap<RelPath, u64>,
}

impl UndoneCounts {
    /// Counts them. Only the undos and what they took back are read.
    pub fn of(workspace: &Workspace) -> Result<Self> {
        let undone = Undone::since(workspace, 0)?;
        let mut plans = HashMap::<_, BTreeMap<_, _>>::new();
        for ((worktree, path), ranges) in &undone.ranges {
            let filter = Filter {
                path: Some(path.clone()),
                result: Some(Outcome::Ok),
                after_seq: ranges.iter().map(|(first, _)| first.saturating_sub(1)).min(),
                before_seq: ranges.iter().map(|(_, last)| last.saturating_add(1)).max(),
                ..Filter::default()
            };
            for entry in workspace.query.entries(&filter)? {
                let is_here = entry.worktree == *worktree && entry.path == filter.path;
                let is_undone = is_here && entry.landed() && undone.has(&entry, path);
                if let Some(plan) = entry.plan_hash.filter(|_| is_undone) {
                    *plans.entry(plan).or_default().entry(path.clone()).or_default() += 1;
                }
            }
        }
        Ok(Self { undone, plans })
    }

    pub fn remainder(&self, workspace: &Workspace, id: PlanId) -> Result<Remainder> {
        let plans = workspace.context()?.state.lineage(id);
        let mut undone_at = BTreeMap::<_, u64>::new();
        for (path, count) in plans.iter().filter_map(|plan| self.plans.get(plan)).flatten() {
            *undone_at.entry(path.clone()).or_default() += count;
        }
        let landed = workspace.ledger.index()?.total(Some(&plans))?.changes;
        let changes = landed.saturating_sub(undone_at.values().sum());
        if undone_at.is_empty() {
            return Ok(Remainder { undone: None, changes, undone_at });
        }
        // A file that was made and removed again needed no undo, and neither did a `touch`.
        if changes == 0 || changes <= MOST_READ && self.nothing_stands(workspace, plans)? {
            return Ok(Remainder { undone: Some(Extent::Wholly), changes: 0, undone_at });
        }
        Ok(Remainder { undone: Some(Extent::Partly), changes, undone_at })
    }

    fn nothing_stands(&self, workspace: &Workspace, plans: Vec<PlanId>) -> Result<bool> {
        let filter = Filter { plans, result: Some(Outcome::Ok), ..Filter::default() };
        let mut entries = workspace.query.entries(&filter)?;
        entries.retain(Entry::landed);
        let mut trees = BTreeMap::<_, Vec<_>>::new();
        for entry in self.undone.leave_out(entries) {
            trees.entry(entry.worktree.clone()).or_default().push(entry);
        }
        let mut steps = trees.values().flat_map(net_steps);
        Ok(steps.all(|step| workspace.versions.same(step.before, step.after)))
    }
}

impl Remainder {
    /// How many changes to a path stand, given how many landed.
    pub fn changes_at(&self, path: &RelPath, landed: u64) -> u64 {
        let undone = self.undone_at.get(path).copied().unwrap_or_default();
        landed.saturating_sub(undone).min(self.changes)
    }
}
