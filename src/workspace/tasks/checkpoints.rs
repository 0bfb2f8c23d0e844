//! Writing and finding checkpoints.
//!
//! Each lists only what its task has changed since the one before, so the store grows with the
//! changes, however many checkpoints there are.

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;

use crate::gate;
use crate::ledger::{
    CheckResult, Checkpoint, Detail, Entry, Filter, Line, Occasion, Outcome, Tool, net_steps,
};
use crate::state::{Standing, State};
use crate::types::{Digest, Error, IdPrefix, InputError, Level, PlanId, Result, SessionId};
use crate::workspace::process::Caller;
use crate::workspace::recording::{Ledger, Locked};
use crate::workspace::signing::Signing;
use crate::workspace::storage::Storage;
use std::sync::Arc;

/// A checkpoint as the ledger has it.
pub struct RecordedCheckpoint {
    pub id: Digest,
    pub entry: Entry,
    pub checkpoint: Checkpoint,
}

impl RecordedCheckpoint {
    pub fn of(line: &Line) -> io::Result<Self> {
        let entry = line.entry()?;
        let checkpoint = Checkpoint::of(&entry).ok_or(io::Error::other("it is no checkpoint"))?;
        Ok(Self { id: Digest::of(&line.text), entry, checkpoint })
    }
}

/// The checkpoints of this worktree's tasks.
pub struct Checkpoints {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
    signing: Arc<Signing>,
}

impl Checkpoints {
    pub(in crate::workspace) fn new(
        storage: &Arc<Storage>,
        ledger: &Arc<Ledger>,
        signing: &Arc<Signing>,
    ) -> Self {
        Self { storage: storage.clone(), ledger: ledger.clone(), signing: signing.clone() }
    }

    /// A task's newest checkpoint in this worktree.
    pub fn last(&self, task: PlanId) -> Result<Option<RecordedCheckpoint>> {
        Ok(self.find_at(self.ledger.end()?, task, false)?)
    }

    /// As `last`, in the ledger up to `end`. With `start`, only the one that began the task counts.
    pub(super) fn find_at(
        &self,
        end: u64,
        task: PlanId,
        start: bool,
    ) -> io::Result<Option<RecordedCheckpoint>> {
        let worktree = self.storage.site.worktree_name();
        let place = self.ledger.indexed(end)?.last_checkpoint(task, worktree.as_ref(), start)?;
        place.map(|place| self.checkpoint_at(place)).transpose()
    }

    fn checkpoint_at(&self, place: (u64, u64)) -> io::Result<RecordedCheckpoint> {
        RecordedCheckpoint::of(&self.ledger.line(place)?)
    }

    /// The checkpoint that `text` names by its id or the start of it.
    pub fn named(&self, text: &str) -> Result<RecordedCheckpoint> {
        let unknown = |cause: &str| {
            InputError::new(format!(
                "`{}` {cause}",
                text.trim().chars().take(70).collect::<String>()
            ))
            .hint("An id is 6 to 64 hex digits; `kaizafs checkpoint --list` shows them.")
        };
        let prefix = IdPrefix::parse(text).ok_or_else(|| unknown("is not a checkpoint"))?;
        let places = self.ledger.index()?.checkpoints_named(&prefix)?;
        match places[..] {
            [place] => Ok(self.checkpoint_at(place)?),
            [] => Err(unknown("is not a checkpoint").into()),
            _ => Err(unknown("starts the ids of several checkpoints").into()),
        }
    }

    /// What has landed in this worktree under a task's plans, and what an undo has done to those
    /// paths since, oldest first.
    pub fn task_changes(&self, task: PlanId, after_seq: Option<u64>) -> Result<Vec<Entry>> {
        Ok(self.changes_until(
            self.ledger.end()?,
            &self.ledger.context()?.state,
            task,
            after_seq,
        )?)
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
            let places = self.ledger.indexed(end)?.find(&filter)?;
            let mut entries = Vec::new();
            for place in places {
                let entry = self.ledger.line(place)?.entry()?;
                if entry.landed() && entry.worktree == self.storage.site.worktree_name() {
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
            let path = revert.path.clone();
            let before_seq = Some(revert.seq);
            if !landed(Filter { path, before_seq, last: Some(1), ..own() })?.is_empty() {
                entries.push(revert);
            }
        }
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    /// Records and seals a checkpoint. Its predecessor is the task's last, unless one is given.
    pub fn record(
        &self,
        task: PlanId,
        occasion: Occasion,
        checks: Vec<CheckResult>,
        predecessor: Option<Digest>,
    ) -> Result<RecordedCheckpoint> {
        let mut locked = self.ledger.lock()?;
        let context = locked.context();
        gate::open_for_writes(&context)?;
        let standing =
            context.state.current(task).ok_or_else(|| Error::input("there is no such task"))?;
        let mut checkpoint = self.next_checkpoint(&locked, standing, occasion, &[])?;
        (checkpoint.checks, checkpoint.predecessor) =
            (checks, predecessor.or(checkpoint.predecessor));
        let actor = Some(Caller::this_process().actor());
        locked.append(&mut [Entry { actor, ..self.checkpoint_entry(standing, checkpoint) }])?;
        let head = locked.head();
        drop(locked);
        self.signing.seal()?;
        Ok(self.checkpoint_at((head.start, head.end))?)
    }

    fn checkpoint_entry(&self, standing: &Standing, checkpoint: Checkpoint) -> Entry {
        Entry {
            plan_hash: Some(standing.id()),
            worktree: self.storage.site.worktree_name(),
            detail: Some(Detail::of(checkpoint)),
            ..Entry::new(Tool::Checkpoint)
        }
    }

    /// Records a checkpoint for each task from L2 on that the session has changed since its last.
    pub(in crate::workspace) fn record_for_session(&self, session: &SessionId) -> Result<()> {
        let context = self.ledger.context()?;
        let tasks = context.state.open_tasks(Timestamp::now());
        for standing in tasks.filter(|it| it.level >= Level::L2 && context.fault.is_none()) {
            let since = self.last(standing.task())?.map(|last| last.entry.seq);
            if self.task_changes(standing.task(), since)?.iter().any(|it| it.session == *session) {
                self.record(standing.task(), Occasion::SessionEnd, Vec::new(), None)?;
            }
        }
        Ok(())
    }

    /// As [`Self::task_changes`], for a caller who has the ledger's lock.
    pub fn task_changes_under(
        &self,
        locked: &Locked,
        task: PlanId,
        after_seq: u64,
    ) -> io::Result<Vec<Entry>> {
        self.changes_until(locked.end(), &locked.context().state, task, Some(after_seq))
    }

    /// Works out a task's next checkpoint. `landing` are entries that will come just before it.
    fn next_checkpoint(
        &self,
        locked: &Locked,
        standing: &Standing,
        occasion: Occasion,
        landing: &[&Entry],
    ) -> io::Result<Checkpoint> {
        let task = standing.task();
        let last = self.find_at(locked.end(), task, false)?;
        let since = last.as_ref().map(|last| last.entry.seq);
        let earlier = self.changes_until(locked.end(), &locked.context().state, task, since)?;
        // Each hash is as the ledger has it, so that of a file which git ignores stays keyed.
        let mut steps = net_steps(earlier.iter().chain(landing.iter().copied()));
        steps.retain(|step| !self.storage.versions.same(step.before, step.after));
        Ok(Checkpoint {
            task,
            occasion,
            level: standing.level,
            phase: standing.phase().map(|phase| phase.name.clone()),
            predecessor: last.map(|last| last.id),
            changes: self.storage.store().put_json(&steps)?,
            checks: Vec::new(),
        })
    }

    /// The checkpoints that are to land with these changes: one for each task that is at L3.
    pub(in crate::workspace) fn strict_checkpoints(
        &self,
        locked: &Locked,
        changes: &[Entry],
    ) -> io::Result<Vec<Entry>> {
        let context = locked.context();
        let mut tasks = BTreeMap::new();
        for change in changes.iter().filter(|change| !change.is_output()) {
            let standing = change.plan_hash.and_then(|plan| context.state.current(plan));
            if let Some(standing) = standing.filter(|it| it.level == Level::L3) {
                tasks.entry(standing.id()).or_insert((standing, Vec::new())).1.push(change);
            }
        }
        let entry = |(standing, changes): (&Standing, Vec<&Entry>)| {
            let checkpoint = self.next_checkpoint(locked, standing, Occasion::Change, &changes)?;
            Ok(self.checkpoint_entry(standing, checkpoint))
        };
        tasks.into_values().map(entry).collect()
    }
}
