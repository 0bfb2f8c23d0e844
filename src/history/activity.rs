//! The sum of one session's entries.
//!
//! A long session's sum is kept in the store, so that only its newer entries are read the next time.

use std::collections::BTreeMap;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::own_work::own_work;
use super::reached::Reaches;
use super::stat::changed_files;
use crate::git::formats::commit::Commit;
use crate::ledger::{
    CheckResult, Checkpoint, Entry, Filter, Outcome, SessionStartFacts, Step, Tool, Versions,
    net_steps, write_atomically,
};
use crate::types::{Digest, PlanId, RelPath, Result, SessionId, WorktreeName};
use crate::workspace::Workspace;
use crate::workspace::git_state::GitFacts;

/// How many entries have to be read for the sum to be worth keeping.
const WORTH_KEEPING: usize = 500;

/// What a session has done. Add a field, and sums that were kept without it are made anew.
#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    /// The `seq` and the `prev` of the newest entry that is summed up.
    newest: (u64, Digest),
    /// The times of its first entry and of its last own one.
    pub times: Option<(Timestamp, Timestamp)>,
    /// Its `session_start`, which a command does not have.
    pub start: Option<Entry>,
    pub end: Option<Entry>,
    pub worktree: Option<WorktreeName>,
    /// Those that it was started with, and then those that it used.
    pub plans: Vec<PlanId>,
    /// Each path's changes. Plain ones that follow from each other are joined into one.
    changes: BTreeMap<RelPath, Vec<Entry>>,
    /// Whether it moved a ref, or changed the stash or the index.
    changed_git: bool,
    pub commits: Vec<Commit>,
    /// How often each code was given.
    pub refusals: BTreeMap<String, u64>,
    pub reach: Reaches,
    /// The last result of each check that it asked for.
    pub checks: Vec<CheckResult>,
}

impl Activity {
    pub fn of(workspace: &Workspace, session: &SessionId) -> Result<Self> {
        let file = workspace.store().activity_file(session);
        let kept = fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let mut activity = kept.filter(|it: &Self| it.is_in(workspace)).unwrap_or_default();
        let after_seq = Some(activity.newest.0);
        let filter = Filter { session: Some(session.clone()), after_seq, ..Filter::default() };
        let mut read = 0;
        for line in workspace.query.find(&filter)? {
            match line?.entry() {
                Ok(entry) => activity.add(entry),
                Err(cause) => log::debug!("a damaged line is left out: {cause}"),
            }
            read += 1;
        }
        let keep = || -> io::Result<()> {
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            write_atomically(&file, &serde_json::to_vec(&activity)?)
        };
        if read >= WORTH_KEEPING
            && let Err(cause) = keep()
        {
            log::debug!("cannot keep the sum of session {session}: {cause}");
        }
        Ok(activity)
    }

    /// Whether the ledger still has the entry that this sum ends at. A recovered one may not.
    fn is_in(&self, workspace: &Workspace) -> bool {
        let (seq, prev) = self.newest;
        let found = workspace.query.entries(&Filter::entry(seq));
        found.is_ok_and(|found| found.iter().any(|entry| entry.prev == prev))
    }

    fn add(&mut self, entry: Entry) {
        self.newest = (entry.seq, entry.prev);
        // Another process records a killed session's end, maybe days later.
        if entry.tool != Tool::SessionEnd && self.end.is_none() {
            self.times.get_or_insert((entry.timestamp, entry.timestamp)).1 = entry.timestamp;
        }
        if self.worktree.is_none() {
            self.worktree.clone_from(&entry.worktree);
        }
        // Its process may also approve and close plans that are not the session's.
        if entry.statement.is_none() {
            self.note_plans(entry.plan_hash);
        }
        if let Some(code) = entry.code.filter(|_| entry.result == Outcome::Refused) {
            let count = self.refusals.entry(code.to_string()).or_default();
            *count = count.saturating_add(entry.count.unwrap_or(1));
        }
        for step in entry.steps().filter(|_| entry.landed()) {
            self.add_change(step, &entry);
        }
        if let Some(git) = GitFacts::of(&entry).filter(|_| entry.result == Outcome::Ok) {
            self.changed_git = true;
            self.commits.extend(git.commits);
        }
        for check in Checkpoint::of(&entry).into_iter().flat_map(|it| it.checks) {
            self.checks.retain(|earlier| earlier.command != check.command);
            self.checks.push(check);
        }
        self.reach.add(&entry);
        match entry.tool {
            Tool::SessionStart => {
                self.note_plans(entry.facts::<SessionStartFacts>().plans);
                self.start = Some(entry);
            }
            Tool::SessionEnd => self.end = Some(entry),
            _ => {}
        }
    }

    fn add_change(&mut self, Step { path, before, after }: Step, entry: &Entry) {
        let detail = entry.detail.clone();
        let plan_hash = entry.plan_hash;
        let change = Entry { detail, plan_hash, ..Entry::at(Tool::Write, &path) };
        let changes = self.changes.entry(path).or_default();
        let joined = changes.pop_if(|last| {
            (&last.detail, last.plan_hash) == (&change.detail, plan_hash)
                && last.new_version() == before
        });
        changes.push(change.between(joined.map_or(before, |last| last.old_version()), after));
    }

    fn note_plans(&mut self, plans: impl IntoIterator<Item = PlanId>) {
        for plan in plans {
            if !self.plans.contains(&plan) {
                self.plans.push(plan);
            }
        }
    }

    /// Whether this content is the last that the session wrote at a path.
    pub fn wrote(&self, path: &RelPath, content: &[u8]) -> bool {
        let last = self.changes.get(path).and_then(|changes| changes.last());
        last.is_some_and(|change| change.after == Some(Digest::of(content).into()))
    }

    /// Its own work, as one entry for each path.
    pub fn work(&self, versions: &Versions) -> Vec<Entry> {
        own_work(versions, self.changes.values().flatten())
    }

    /// The net change of each file in its own work.
    pub fn files(&self, versions: &Versions) -> Vec<Step> {
        changed_files(versions, &self.work(versions))
    }

    /// Whether it leaves a path or the repository changed, by its own work or by following a branch.
    pub fn has_changes(&self, versions: &Versions) -> bool {
        let steps = net_steps(self.changes.values().flatten());
        self.changed_git || steps.iter().any(|step| !versions.same(step.before, step.after))
    }
}
