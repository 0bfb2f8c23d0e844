//! A task: an approved plan, those that supersede it, and how far the work has got.

use jiff::Timestamp;

use super::{Approval, Standing, State, Status};
use crate::plan::{Kind, Phase};
use crate::policy::{Policy, TASKS_DIRECTORY};
use crate::types::{Digest, Level, PlanId, RelPath, Scope};

impl Approval {
    /// An operator's or an observer's plan ends with its session, so the policy does not raise it.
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

    pub fn phase(&self) -> Option<&Phase> {
        self.phases_left().next().map(|(phase, _)| phase)
    }
}

impl State {
    /// The active plan of each task that has one.
    pub fn open_tasks(&self, now: Timestamp) -> impl Iterator<Item = &Standing> {
        self.plans.values().filter(move |it| it.is_task() && it.status(now) == Status::Active)
    }

    /// Progress only grows, so a repeat changes nothing. Nor does it matter whether the plan has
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
        for id in self.successors(plan).map(Standing::id).collect::<Vec<_>>() {
            if let Some(standing) = self.plans.get_mut(&id) {
                standing.finished.entry(phase.to_owned()).or_insert(checkpoint);
            }
        }
        Ok(())
    }

    /// After a change of policy.
    pub(super) fn set_levels(&mut self) {
        for standing in self.plans.values_mut().filter(|it| it.ending.is_none()) {
            standing.level = standing.approval.level_under(&self.policy);
        }
    }
}
