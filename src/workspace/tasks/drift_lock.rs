//! From L2 on, drift in a task's scope locks it until an approver has adopted it.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::checkpoints::Checkpoints;
use crate::ledger::{Adoption, DriftFacts, Filter, Occasion, Tool};
use crate::state::Standing;
use crate::types::{Code, Digest, Level, PlanId, Refusal, RelPath, Result};
use crate::workspace::recording::{Ledger, Query};
use crate::workspace::signing::Signing;
use crate::workspace::storage::Storage;
use std::sync::Arc;

/// Where the newest drift is in the ledger, and the state's generation.
type Moment = (Option<(u64, u64)>, u64);

/// Says which tasks are locked by drift.
pub struct DriftLock {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
    query: Arc<Query>,
    signing: Arc<Signing>,
    checkpoints: Arc<Checkpoints>,
    /// Each plan's drift as it was last worked out, so that a decision costs one look at the index.
    known: Mutex<HashMap<PlanId, (Moment, BTreeSet<RelPath>)>>,
}

impl DriftLock {
    pub(in crate::workspace) fn new(
        storage: &Arc<Storage>,
        ledger: &Arc<Ledger>,
        query: &Arc<Query>,
        signing: &Arc<Signing>,
        checkpoints: &Arc<Checkpoints>,
    ) -> Self {
        Self {
            storage: storage.clone(),
            ledger: ledger.clone(),
            query: query.clone(),
            signing: signing.clone(),
            checkpoints: checkpoints.clone(),
            known: Mutex::default(),
        }
    }

    /// All that approvers have adopted.
    pub fn adoptions(&self) -> Result<Adoption> {
        let mut all = Adoption::default();
        for document in &self.ledger.context()?.state.adoptions {
            let Adoption { drift, committed } = self.storage.store().json(document)?;
            all.drift.extend(drift);
            all.committed.extend(committed);
        }
        Ok(all)
    }

    /// Records the drift in a task's scope, and its starting checkpoint if it has none. Does
    /// nothing below L2.
    pub fn verify_task(&self, standing: &Standing) -> Result<()> {
        if standing.level < Level::L2 || self.ledger.context()?.fault.is_some() {
            return Ok(());
        }
        self.signing.scan_for_drift(Some(&standing.approval.scope))?;
        if self.checkpoints.find_at(self.ledger.end()?, standing.task(), true)?.is_none() {
            self.checkpoints.record(standing.task(), Occasion::Start, Vec::new(), None)?;
        }
        Ok(())
    }

    pub(in crate::workspace) fn verify_tasks(
        &self,
        wanted: impl Fn(&Standing) -> bool,
    ) -> Result<()> {
        let context = self.ledger.context()?;
        let mut tasks = context.state.open_tasks(Timestamp::now()).filter(|it| wanted(it));
        tasks.try_for_each(|standing| self.verify_task(standing))
    }

    /// The paths whose drift locks the task.
    pub fn drifted_paths(&self, standing: &Standing) -> Result<BTreeSet<RelPath>> {
        if standing.level < Level::L2 || standing.ending.is_some() {
            return Ok(BTreeSet::new());
        }
        let (end, generation) =
            self.ledger.lock().map(|it| (it.end(), it.context().state.generation))?;
        let all = Filter { tool: Some(Tool::Drift), ..Filter::default() };
        let newest = self.ledger.indexed(end)?.newest(Tool::Drift)?;
        let known = self.known.lock().get(&standing.id()).cloned();
        if let Some((_, paths)) = known.filter(|(then, _)| *then == (newest, generation)) {
            return Ok(paths);
        }

        let mut paths = BTreeSet::new();
        if let Some(start) = self.checkpoints.find_at(end, standing.task(), true)? {
            let adopted: HashSet<_> = self.adoptions()?.drift.into_iter().collect();
            for line in self.query.find(&Filter { after_seq: Some(start.entry.seq), ..all })? {
                let line = line?;
                let entry = line.entry().map_err(std::io::Error::from)?;
                if entry.worktree == self.storage.site.worktree_name()
                    && !entry.facts::<DriftFacts>().by_git
                    && !adopted.contains(&Digest::of(&line.text))
                {
                    paths.extend(entry.path.filter(|path| standing.approval.scope.covers(path)));
                }
            }
        }
        self.known.lock().insert(standing.id(), ((newest, generation), paths.clone()));
        Ok(paths)
    }

    /// Refuses if drift has locked the task.
    pub fn require_no_drift(&self, standing: &Standing) -> Result<()> {
        let paths = self.drifted_paths(standing)?;
        let Some(first) = paths.first() else { return Ok(()) };
        let more = match paths.len() - 1 {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        let reason = format!(
            "Something changed {first}{more} around the mount, which locks a task at {}.",
            standing.level
        );
        let hint = "An approver looks at the change, and unlocks the task with `kaizafs adopt`.";
        Err(Refusal::new(Code::SessionLocked, reason, hint).under(standing.id()).into())
    }
}
