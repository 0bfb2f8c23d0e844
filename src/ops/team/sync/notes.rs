//! What a person should be told about their plans after a sync.

use crate::state::{Ending, Standing, State};
use crate::workspace::Workspace;

/// Compares the state before a sync with the one after it.
pub fn about_plans(workspace: &Workspace, before: &State, after: &State) -> Vec<String> {
    let notes = after.plans.values().flat_map(|plan| {
        [lost_lock(workspace, before, after, plan), obstacle(before, after, plan)]
    });
    notes.flatten().collect()
}

/// The note for a task whose lock another device's approver took from this one.
fn lost_lock(
    workspace: &Workspace,
    before: &State,
    after: &State,
    plan: &Standing,
) -> Option<String> {
    let old = before.term.locks.get(&plan.id())?;
    let new = after.term.locks.get(&plan.id())?;
    let ours = Some(&after.device);
    let is_lost = old.holder.as_ref() == ours && new.holder.as_ref() != ours;
    let was_handed_off = after.graph.signer(&new.statement) == Some(workspace.device());
    let id = plan.id().short();
    (is_lost && !was_handed_off)
        .then(|| format!("This device no longer holds task {id}: an approver broke its lock."))
}

/// The note for a plan that the sync brought or changed, and that cannot be used as it is.
fn obstacle(before: &State, after: &State, plan: &Standing) -> Option<String> {
    let old = before.plans.get(&plan.id());
    let id = plan.id().short();
    if old.is_some_and(|old| old.ending.is_none())
        && let Some(rival) = rival(after, plan)
    {
        return Some(format!(
            "Plan {id}'s task was extended on two devices at once, and plan {} stands for it. \
             Extend that one if it lacks something.",
            rival.id().short()
        ));
    }
    if plan.late && old.is_none_or(|old| !old.late) {
        return Some(format!(
            "Plan {id} is late: it was approved with a key that had been removed."
        ));
    }
    let is_new_task = old.is_none() && plan.is_task() && plan.ending.is_none();
    (is_new_task && !after.policy.auto_register_plans).then(|| {
        format!(
            "Plan {id} cannot be cited until it is approved on this device: auto_register_plans \
             is off."
        )
    })
}

/// The plan that took this one's place without naming it, because both extended the same plan.
fn rival<'a>(state: &'a State, plan: &Standing) -> Option<&'a Standing> {
    let Some(Ending::SupersededBy(next)) = plan.ending else { return None };
    state.plans.get(&next).filter(|next| next.plan().supersedes != Some(plan.id()))
}
