//! A task: an approved plan, those that supersede it, and how far the work has got.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Approval, Ending, Standing, State, Status};
use crate::plan::{Kind, Phase};
use crate::policy::{Policy, TASKS_DIRECTORY};
use crate::types::{Digest, Level, PlanId, RelPath, Scope};

impl Approval {
    /// The plan's level, raised to what `policy` demands for its scope. An operator's or an
    /// observer's plan ends with its session, so it is not raised.
    pub(super) fn level_under(&self, policy: &Policy) -> Level {
        let asked = self.plan.level.unwrap_or_default();
        match self.plan.kind {
            Kind::Ordinary => policy.levels.effective(asked, &self.scope),
            Kind::Observe | Kind::Operator => asked,
        }
    }
}

impl Standing {
    pub fn task(&self) -> PlanId {
        self.approval.task
    }

    /// Whether there is work to do under it, which there is not under `init`'s own plan.
    pub fn is_task(&self) -> bool {
        self.plan().kind == Kind::Ordinary && self.plan().scope != ["BOOTSTRAP_ONLY"]
    }

    /// The directory of the task's notes.
    pub fn notes(&self) -> RelPath {
        RelPath::ROOT.join(format!("{TASKS_DIRECTORY}/{}", self.task()))
    }

    /// The phases that are not done, with their scopes. The first is the one that is open.
    pub fn phases_left(&self) -> impl Iterator<Item = (&Phase, &Scope)> {
        let phases = self.plan().phases.iter().zip(&self.approval.phases);
        phases.filter(|(phase, _)| !self.finished.contains_key(&phase.name))
    }

    /// The phase that is open.
    pub fn phase(&self) -> Option<&Phase> {
        self.phases_left().next().map(|(phase, _)| phase)
    }
}

impl State {
    /// The active plan of each task that has one.
    pub fn open_tasks(&self, now: Timestamp) -> impl Iterator<Item = &Standing> {
        self.plans.values().filter(move |it| it.is_task() && it.status(now) == Status::Active)
    }

    /// Marks a phase as done. A repeat changes nothing, and it does not matter whether the plan has
    /// been superseded meanwhile.
    pub(super) fn finish_phase(
        &mut self,
        plan: PlanId,
        phase: &str,
        checkpoint: Digest,
    ) -> Result<(), String> {
        let has_it = |it: &Standing| it.plan().phases.iter().any(|known| known.name == phase);
        if !self.plans.get(&plan).is_some_and(has_it) {
            return Err(format!("plan {} has no such phase", plan.short()));
        }
        if let Some(standing) = self.plans.get_mut(&plan) {
            standing.finished.entry(phase.to_owned()).or_insert(checkpoint);
        }
        self.update_task(plan);
        Ok(())
    }

    /// Adds a plan to the task of the one that it supersedes.
    pub(super) fn extend_task(&mut self, id: PlanId) {
        let Some(task) = self.plans.get(&id).map(Standing::task) else { return };
        let plans = self.extended.entry(task).or_insert_with(|| vec![task]);
        plans.push(id);
        plans.sort_by_key(|id| (self.plans.get(id).map(|it| it.approval.depth), *id));
        self.update_task(id);
    }

    /// Works out the ending and the progress of each plan of `plan`'s task.
    ///
    /// A task has one plan in force, even if two devices extended it at once, and an ending holds
    /// for the plans that came after it. Each plan has the progress of those before it.
    pub(super) fn update_task(&mut self, plan: PlanId) {
        let plans = self.lineage(plan);
        let mut ended = None;
        let mut finished = BTreeMap::new();
        for (place, id) in plans.iter().enumerate() {
            let Some(standing) = self.plans.get_mut(id) else { continue };
            ended = standing.ended.max(ended);
            standing.ending = ended.or(plans.get(place + 1).copied().map(Ending::SupersededBy));
            finished.append(&mut standing.finished);
            standing.finished = finished.clone();
        }
    }

    /// Works out each open plan's level again, after a change of policy.
    pub(super) fn update_levels(&mut self) {
        for (id, plan) in self.plans.clone().into_iter().filter(|(_, it)| it.ending.is_none()) {
            let level = plan.approval.level_under(&self.policy);
            self.plans.insert(id, Standing { level, ..plan });
        }
    }
}
