//! Admitting a git step's move to a trusted tree. The session finds out whether a step is one.

use rustix::fs::FileType;

use super::{Admission, GateContext, Request, Writer, open_to_this_device, usable, zone};
use crate::ledger::UpstreamFacts;
use crate::policy::{Zone, task_of_note};
use crate::types::PlanId;

/// Admits one path's part in a move, under a plan that need not cover it. The content is not the
/// session's, so gate 4 and review do not apply. Git's own files and kaizafs's are in no such move.
pub fn admit_move(
    context: &GateContext,
    writer: &Writer,
    request: &Request,
    plan: PlanId,
    facts: UpstreamFacts,
) -> Option<Admission> {
    let standing = usable(&context.state, writer, plan, request.now).ok()?;
    let is_tracked = zone(&context.state.policy, request.path, FileType::RegularFile)
        != Zone::Sealed
        && !request.path.is_in_git_dir()
        && task_of_note(request.path).is_none();
    let allowed = is_tracked
        && facts.trusted.is_some()
        && writer.role.may_write()
        && open_to_this_device(context).is_ok();
    let place = (request.root, &request.root.join(request.path));
    allowed.then(|| Admission::new(context, place, Zone::Governed, Some(standing)).of_move(facts))
}
