//! Gates 1 and 2 where several devices and approvers share a workspace.

use super::Request;
use crate::state::{Standing, State, plan_path};
use crate::types::{Code, Refusal};

/// Refuses unless an approver has admitted this device.
pub fn require_admitted(state: &State) -> Result<(), Refusal> {
    if state.term.devices.contains_key(&state.device) {
        return Ok(());
    }
    let hint = "`kaizafs join` prints the command with which an approver admits it. Then run `kaizafs sync`.";
    Err(Refusal::new(Code::RoleViolation, "This device is not admitted to write.", hint))
}

/// Refuses if the task was handed off, or another device has its lock.
pub fn require_lock(state: &State, standing: &Standing) -> Result<(), Refusal> {
    let Some(lock) = state.term.locks.get(&standing.task()) else { return Ok(()) };
    let id = standing.id().short();
    let (reason, hint) = match &lock.holder {
        Some(holder) if *holder == state.device => return Ok(()),
        Some(holder) => (
            format!("Device {holder} holds this task."),
            format!(
                "Run `kaizafs handoff {id}` there, then `kaizafs resume {id}` here. If that device is lost, an approver adds --break-lock."
            ),
        ),
        None => {
            ("This task was handed off.".into(), format!("Take it with `kaizafs resume {id}`."))
        }
    };
    Err(Refusal::new(Code::SessionLocked, reason, hint).under(standing.id()))
}

fn lacks_approval(standing: &Standing, reason: &str, who: &str) -> Refusal {
    let path = plan_path(standing.id());
    let hint = format!("{who} runs `kaizafs plan approve {path}`.");
    Refusal::new(Code::PlanNotApproved, reason, hint).under(standing.id())
}

/// Refuses a plan that came by sync, unless it is approved here too or the policy waives that.
pub(super) fn require_registered(state: &State, standing: &Standing) -> Result<(), Refusal> {
    if standing.registered || state.policy.auto_register_plans {
        return Ok(());
    }
    let reason = "The plan came by sync, and the policy's auto_register_plans is off.";
    Err(lacks_approval(standing, reason, "On this device, an approver"))
}

/// Refuses unless the policy lets one of the plan's approvers approve this path on this device.
pub(super) fn require_approver(
    state: &State,
    standing: &Standing,
    request: &Request,
) -> Result<(), Refusal> {
    let rules = &state.policy.approvers;
    if !rules.are_restricted() {
        return Ok(());
    }
    let owner = state.term.devices.get(&state.device).map(|device| &device.owner);
    let others =
        || state.approvers_of(standing).filter(|key| !rules.independent || Some(*key) != owner);
    let on_the_way = request.only_makes_way();
    let allows = |key| {
        rules.allows(key, request.path) || on_the_way && rules.allows_way_through(key, request.path)
    };
    let reason = match others().next() {
        None => "The policy demands an approver other than this device's owner.",
        Some(_) if others().any(allows) => return Ok(()),
        Some(_) => "The policy limits the plan's approver to other paths.",
    };
    Err(lacks_approval(standing, reason, "After `kaizafs sync`, another approver"))
}
