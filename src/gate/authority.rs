//! Gate 2: which plans stand behind a request.

use jiff::Timestamp;

use super::{Request, Writer, role_violation, team};
use crate::plan::Kind;
use crate::state::{Standing, State};
use crate::types::{Code, PlanId, Refusal, Role};

/// The plans that a request may be judged under: the nearest usable citation, or else all of the
/// session's usable plans. If none is usable, fails with the nearest one's refusal.
pub(super) fn cited<'a>(
    state: &'a State,
    writer: &Writer,
    request: &Request,
) -> Result<Vec<&'a Standing>, Refusal> {
    let mut nearest = None;
    for citation in request.citations {
        match citation.clone().and_then(|id| usable(state, writer, id, request.now)) {
            Ok(standing) => return Ok(vec![standing]),
            Err(refusal) => _ = nearest.get_or_insert(refusal),
        }
    }
    let mut plans = Vec::new();
    for id in own(state, writer) {
        match usable(state, writer, id, request.now) {
            Ok(standing) => plans.push(standing),
            Err(refusal) => _ = nearest.get_or_insert(refusal),
        }
    }
    match nearest {
        Some(refusal) if plans.is_empty() => Err(refusal),
        _ => Ok(plans),
    }
}

/// The plans that a session was started with and, for a run, those approved from its proposals.
fn own(state: &State, writer: &Writer) -> impl Iterator<Item = PlanId> {
    let candidates = writer.confined.then(|| state.plans.values()).into_iter().flatten();
    let proposed =
        candidates.filter(|standing| standing.approval.proposer.as_ref() == Some(&writer.session));
    writer.plans.iter().copied().chain(proposed.map(Standing::id))
}

/// The session's own plans that it can use now, each after its extensions.
pub fn usable_plans<'a>(
    state: &'a State,
    writer: &Writer,
    now: Timestamp,
) -> impl Iterator<Item = &'a Standing> {
    own(state, writer).filter_map(move |id| usable(state, writer, id, now).ok())
}

/// Returns plan `id`, or the one that has replaced it, if this session may cite it.
pub fn usable<'a>(
    state: &'a State,
    writer: &Writer,
    id: PlanId,
    now: Timestamp,
) -> Result<&'a Standing, Refusal> {
    let Some(standing) = state.current(id) else {
        let reason = "No approved plan has this id.";
        return Err(Refusal::new(Code::PlanNotFound, reason, "See `kaizafs plan list`.").under(id));
    };
    standing.require_active(now)?;
    team::require_registered(state, standing)?;
    team::require_lock(state, standing)?;

    let plan = standing.plan();
    let only_role = if plan.kind == Kind::Operator { Some(Role::Operator) } else { plan.cited_by };
    if only_role.is_some_and(|role| role != writer.role) {
        return Err(role_violation(writer.role, "cite this plan").under(plan.id));
    }
    let is_own =
        || own(state, writer).filter_map(|id| state.current(id)).any(|own| own.id() == plan.id);
    if (writer.confined || plan.kind != Kind::Ordinary) && !is_own() {
        let reason = "The plan belongs to another session.";
        let hint = "Propose a plan with `kaizafs plan new`, or start the session with --plan.";
        return Err(Refusal::new(Code::RoleViolation, reason, hint).under(plan.id));
    }
    Ok(standing)
}

/// The plan that stands for a task, if this session was started with it or cites it anywhere.
pub(super) fn working_on<'a>(
    state: &'a State,
    writer: &Writer,
    task: PlanId,
    request: &Request,
) -> Result<&'a Standing, Refusal> {
    let standing = usable(state, writer, task, request.now)?;
    let cited = request.citations.iter().flatten().chain(state.citations.values()).copied();
    let mut claimed = own(state, writer).chain(cited).filter_map(|id| state.plans.get(&id));
    if claimed.any(|it| it.task() == task) {
        return Ok(standing);
    }
    let reason = "These are the notes of a task that this session does not work on.";
    let hint = format!("Cite its plan first: kaizafs cite {}", standing.id().short());
    Err(Refusal::new(Code::PlanCitationMissing, reason, hint).under(standing.id()))
}

/// The refusal for a request that cites no plan. It names the newest active plan that would do.
pub(super) fn missing(state: &State, writer: &Writer, request: &Request) -> Refusal {
    let would_do = |standing: &&Standing| {
        let scope = &standing.approval.scope;
        standing.plan().kind == Kind::Ordinary
            && standing.require_active(request.now).is_ok()
            && (scope.covers(request.path)
                || request.only_makes_way() && scope.leads_to(request.path))
    };
    let covering = state.plans.values().filter(would_do).max_by_key(|it| it.approval.time);
    let propose = "`kaizafs plan new --purpose TEXT --scope PATH`";
    let hint = match covering.map(|standing| standing.id().short()) {
        Some(id) if writer.confined => format!(
            "Plan {id} covers it: start the run with --plan {id}. Or propose one with {propose}."
        ),
        Some(id) => format!("Plan {id} covers it: cite it with `kaizafs cite {id}`."),
        None if writer.confined => {
            format!("Propose one with {propose}, and wait for its approval.")
        }
        None => {
            "Cite an approved plan with `kaizafs cite ID`, or propose one with `kaizafs plan new`."
                .into()
        }
    };
    Refusal::new(Code::PlanCitationMissing, "No plan is cited for this path.", hint)
}
