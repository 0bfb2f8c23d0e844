//! Admitting a change to ignored output. The session finds out whether a path is that.

use super::{
    Admission, GateContext, Request, Writer, is_proposal, may_change_anything, open_to_this_device,
    scope, usable, usable_plans, zone,
};
use crate::plan::Kind;
use crate::policy::{Zone, task_of_note};
use crate::types::PlanId;

/// Admits a change with no scope and no content rule. It is recorded under the `cited` plan, or else
/// the session's own, so that the plan's undo covers it. An operator's work is never output.
pub fn admit_output(
    context: &GateContext,
    writer: &Writer,
    request: &Request,
    cited: Option<PlanId>,
) -> Option<Admission> {
    let state = &context.state;
    let cited = cited.and_then(|plan| usable(state, writer, plan, request.now).ok());
    let standing = cited.or_else(|| usable_plans(state, writer, request.now).next());
    let zone = zone(&state.policy, request.path, request.kind);
    let is_ordinary = zone == Zone::Governed
        && scope::require_unsealed(zone, request).is_ok()
        && !is_proposal(request.path)
        && !scope::is_proposing(request)
        && task_of_note(request.path).is_none();
    let allowed = is_ordinary
        && standing.is_none_or(|it| it.plan().kind != Kind::Operator)
        && may_change_anything(writer.role).is_ok()
        && open_to_this_device(context).is_ok();
    let place = (request.root, &request.root.join(request.path));
    allowed.then(|| Admission::new(context, place, zone, standing).of_output())
}
