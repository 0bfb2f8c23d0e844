//! From L2 on, drift in a task's scope locks it until an approver has adopted it.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::ledger::{Adoption, Filter, Occasion, Tool};
use crate::state::Standing;
use crate::types::{Code, Digest, Level, PlanId, Refusal, RelPath, Result};
use crate::workspace::Workspace;

/// Where the newest drift is in the ledger, and the state's generation.
type Moment = (Option<(u64, u64)>, u64);

/// Each plan's drift as it was last worked out, so that a decision costs one look at the index.
#[derive(Default)]
pub(in crate::workspace) struct Known(Mutex<HashMap<PlanId, (Moment, BTreeSet<RelPath>)>>);

impl Workspace {
    /// All that approvers have adopted.
    pub fn adoptions(&self) -> Result<Adoption> {
        let mut all = Adoption::default();
        for document in &self.law()?.state.adoptions {
            let Adoption { drift, committed } = self.store().json(document)?;
            all.drift.extend(drift);
            all.committed.extend(committed);
        }
        Ok(all)
    }

    /// From L2 on, compares a task's scope with what the ledger says that it holds. The first time,
    /// a checkpoint takes the tree as it is found.
    pub fn verify_task(&self, standing: &Standing) -> Result<()> {
        if standing.level < Level::L2 || self.law()?.fault.is_some() {
            return Ok(());
        }
        self.scan_scope_for_drift(&standing.approval.scope)?;
        if self.find_checkpoint(self.ledger_end()?, standing.task(), true)?.is_none() {
            self.checkpoint(standing.task(), Occasion::Start, Vec::new(), None)?;
        }
        Ok(())
    }

    pub(in crate::workspace) fn verify_tasks(
        &self,
        wanted: impl Fn(&Standing) -> bool,
    ) -> Result<()> {
        let law = self.law()?;
        let mut tasks = law.state.open_tasks(Timestamp::now()).filter(|it| wanted(it));
        tasks.try_for_each(|standing| self.verify_task(standing))
    }

    /// The paths whose drift locks the task.
    pub fn task_drift(&self, standing: &Standing) -> Result<BTreeSet<RelPath>> {
        if standing.level < Level::L2 || standing.ending.is_some() {
            return Ok(BTreeSet::new());
        }
        let (end, generation) = self.lock().map(|it| (it.end(), it.law().state.generation))?;
        let all = Filter { tool: Some(Tool::Drift), ..Filter::default() };
        let newest = self.indexed(end)?.newest(Tool::Drift)?;
        let known = self.task_drift.0.lock().get(&standing.id()).cloned();
        if let Some((_, paths)) = known.filter(|(then, _)| *then == (newest, generation)) {
            return Ok(paths);
        }

        let mut paths = BTreeSet::new();
        if let Some(start) = self.find_checkpoint(end, standing.task(), true)? {
            let adopted: HashSet<_> = self.adoptions()?.drift.into_iter().collect();
            for line in self.find(&Filter { after_seq: Some(start.entry.seq), ..all })? {
                let line = line?;
                let entry = line.entry().map_err(std::io::Error::from)?;
                if entry.worktree == self.site.worktree_name()
                    && !adopted.contains(&Digest::of(&line.text))
                {
                    paths.extend(entry.path.filter(|path| standing.approval.scope.covers(path)));
                }
            }
        }
        self.task_drift.0.lock().insert(standing.id(), ((newest, generation), paths.clone()));
        Ok(paths)
    }

    pub fn require_no_drift(&self, standing: &Standing) -> Result<()> {
        let paths = self.task_drift(standing)?;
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
