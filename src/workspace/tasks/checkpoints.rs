//! Writing and finding checkpoints.
//!
//! Each lists only what its task has changed since the one before, so the store grows with the
//! changes, however many checkpoints there are.

use std::collections::{BTreeMap, HashSet};
use std::io;

use jiff::Timestamp;

use crate::ledger::{
    CheckResult, Checkpoint, Detail, Entry, Filter, Line, Occasion, Outcome, Tool, net_steps,
};
use crate::state::{Standing, State};
use crate::types::{Digest, Error, IdPrefix, InputError, Level, PlanId, Result, SessionId};
use crate::workspace::commit::open_real;
use crate::workspace::{Caller, Locked, Workspace};

/// A checkpoint as the ledger has it.
pub struct Recorded {
    pub id: Digest,
    pub entry: Entry,
    pub checkpoint: Checkpoint,
}

impl Recorded {
    pub fn of(line: &Line) -> io::Result<Self> {
        let entry = line.entry()?;
        let checkpoint = Checkpoint::of(&entry).ok_or(io::Error::other("it is no checkpoint"))?;
        Ok(Self { id: Digest::of(&line.text), entry, checkpoint })
    }
}

impl Workspace {
    /// In this worktree.
    pub fn last_checkpoint(&self, task: PlanId) -> Result<Option<Recorded>> {
        Ok(self.find_checkpoint(self.ledger_end()?, task, false)?)
    }

    pub(in crate::workspace) fn find_checkpoint(
        &self,
        end: u64,
        task: PlanId,
        start: bool,
    ) -> io::Result<Option<Recorded>> {
        let worktree = self.site.worktree_name();
        let place = self.indexed(end)?.last_checkpoint(task, worktree.as_ref(), start)?;
        place.map(|place| self.checkpoint_at(place)).transpose()
    }

    fn checkpoint_at(&self, (start, end): (u64, u64)) -> io::Result<Recorded> {
        Recorded::of(&self.chain.read().line(start, end)?)
    }

    /// The checkpoint that `text` names by its id or the start of it.
    pub fn checkpoint_named(&self, text: &str) -> Result<Recorded> {
        let unknown = |cause: &str| {
            InputError::new(format!(
                "`{}` {cause}",
                text.trim().chars().take(70).collect::<String>()
            ))
            .hint("An id is 6 to 64 hex digits; `kaizafs checkpoint --list` shows them.")
        };
        let prefix = IdPrefix::parse(text).ok_or_else(|| unknown("is not a checkpoint"))?;
        let places = self.indexed(self.ledger_end()?)?.checkpoints_named(&prefix)?;
        match places[..] {
            [place] => Ok(self.checkpoint_at(place)?),
            [] => Err(unknown("is not a checkpoint").into()),
            _ => Err(unknown("starts the ids of several checkpoints").into()),
        }
    }

    /// What has landed in this worktree under a task's plans, and what an undo has done to those
    /// paths since, oldest first.
    pub fn task_changes(&self, task: PlanId, after_seq: Option<u64>) -> Result<Vec<Entry>> {
        Ok(self.changes_until(self.ledger_end()?, &self.law()?.state, task, after_seq)?)
    }

    fn changes_until(
        &self,
        end: u64,
        state: &State,
        task: PlanId,
        after_seq: Option<u64>,
    ) -> io::Result<Vec<Entry>> {
        let landed = |filter: Filter| {
            let filter = Filter { result: Some(Outcome::Ok), ..filter };
            let (places, mut entries) = (self.indexed(end)?.find(&filter)?, Vec::new());
            for (start, end) in places {
                let entry = self.chain.read().line(start, end)?.entry()?;
                if entry.landed() && entry.worktree == self.site.worktree_name() {
                    entries.push(entry);
                }
            }
            Ok::<_, io::Error>(entries)
        };
        let own = || Filter { plans: state.lineage(task), ..Filter::default() };
        let mut entries = landed(Filter { after_seq, ..own() })?;
        let Some(since) = after_seq.or(entries.first().map(|first| first.seq)) else {
            return Ok(entries);
        };
        let undone =
            Filter { tool: Some(Tool::Revert), after_seq: Some(since), ..Filter::default() };
        for revert in landed(undone)? {
            let (path, before_seq) = (revert.path.clone(), Some(revert.seq));
            if !landed(Filter { path, before_seq, last: Some(1), ..own() })?.is_empty() {
                entries.push(revert);
            }
        }
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    /// Records and seals a checkpoint. Its predecessor is the task's last, unless one is given.
    pub fn checkpoint(
        &self,
        task: PlanId,
        occasion: Occasion,
        checks: Vec<CheckResult>,
        predecessor: Option<Digest>,
    ) -> Result<Recorded> {
        let mut locked = self.lock()?;
        let law = locked.law();
        crate::gate::open_for_writes(&law)?;
        let standing =
            law.state.current(task).ok_or_else(|| Error::input("there is no such task"))?;
        let mut checkpoint = locked.next_checkpoint(standing, occasion, &[])?;
        (checkpoint.checks, checkpoint.predecessor) =
            (checks, predecessor.or(checkpoint.predecessor));
        let actor = Some(Caller::this_process().actor());
        locked.append(&mut [Entry { actor, ..self.checkpoint_entry(standing, checkpoint) }])?;
        let head = locked.head();
        drop(locked);
        self.seal()?;
        Ok(self.checkpoint_at((head.start, head.end))?)
    }

    fn checkpoint_entry(&self, standing: &Standing, checkpoint: Checkpoint) -> Entry {
        Entry {
            plan_hash: Some(standing.id()),
            worktree: self.site.worktree_name(),
            detail: Some(Detail::of(checkpoint)),
            ..Entry::new(Tool::Checkpoint)
        }
    }

    /// From L2 on, for each task that the session has changed since its last checkpoint.
    pub(in crate::workspace) fn checkpoint_session(&self, session: &SessionId) -> Result<()> {
        let law = self.law()?;
        let tasks = law.state.open_tasks(Timestamp::now());
        for standing in tasks.filter(|it| it.level >= Level::L2 && law.fault.is_none()) {
            let since = self.last_checkpoint(standing.task())?.map(|last| last.entry.seq);
            if self.task_changes(standing.task(), since)?.iter().any(|it| it.session == *session) {
                self.checkpoint(standing.task(), Occasion::SessionEnd, Vec::new(), None)?;
            }
        }
        Ok(())
    }

    /// Signs what has just landed at L3, and puts it on the disk.
    pub(in crate::workspace) fn make_durable(&self, entries: &[Entry]) -> Result<()> {
        self.seal_now()?;
        let mut dirs = HashSet::new();
        for step in entries.iter().flat_map(Entry::steps) {
            // What has gone again since needs no disk.
            if step.after.is_some_and(|after| after.mode.kind().is_file()) {
                open_real(&self.tree, &step.path).iter().try_for_each(|file| file.sync_all())?;
            }
            dirs.insert(step.path.parent());
        }
        dirs.retain(|dir| self.tree.find(dir).is_ok_and(|found| found.is_some()));
        Ok(dirs.iter().try_for_each(|dir| self.tree.sync_dir(dir))?)
    }
}

impl Locked<'_> {
    /// As [`Workspace::task_changes`].
    pub fn task_changes(&self, task: PlanId, after_seq: u64) -> io::Result<Vec<Entry>> {
        self.workspace.changes_until(self.end(), &self.law().state, task, Some(after_seq))
    }

    /// `landing` are entries that will come just before it.
    fn next_checkpoint(
        &self,
        standing: &Standing,
        occasion: Occasion,
        landing: &[&Entry],
    ) -> io::Result<Checkpoint> {
        let (workspace, task) = (self.workspace, standing.task());
        let last = workspace.find_checkpoint(self.end(), task, false)?;
        let since = last.as_ref().map(|last| last.entry.seq);
        let earlier = workspace.changes_until(self.end(), &self.law().state, task, since)?;
        // Each hash is as the ledger has it, so that of a file which git ignores stays keyed.
        let mut steps = net_steps(earlier.iter().chain(landing.iter().copied()));
        steps.retain(|step| !workspace.versions.same(step.before, step.after));
        Ok(Checkpoint {
            task,
            occasion,
            level: standing.level,
            phase: standing.phase().map(|phase| phase.name.clone()),
            predecessor: last.map(|last| last.id),
            changes: workspace.store().put_json(&steps)?,
            checks: Vec::new(),
        })
    }

    /// The checkpoints that are to land with these changes: one for each task that is at L3.
    pub(in crate::workspace) fn strict_checkpoints(
        &self,
        changes: &[Entry],
    ) -> io::Result<Vec<Entry>> {
        let (law, mut tasks) = (self.law(), BTreeMap::new());
        for change in changes {
            let standing = change.plan_hash.and_then(|plan| law.state.current(plan));
            if let Some(standing) = standing.filter(|it| it.level == Level::L3) {
                tasks.entry(standing.id()).or_insert((standing, Vec::new())).1.push(change);
            }
        }
        let entry = |(standing, changes): (&Standing, Vec<&Entry>)| {
            let checkpoint = self.next_checkpoint(standing, Occasion::Change, &changes)?;
            Ok(self.workspace.checkpoint_entry(standing, checkpoint))
        };
        tasks.into_values().map(entry).collect()
    }
}
