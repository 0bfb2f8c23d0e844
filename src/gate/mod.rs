//! Gates 1 to 4. A decision is a pure function of the request and the state.
//!
//! Gates 1 to 3 give an [`Admission`]; gate 4 turns that into the [`Permit`] that landing takes.

mod authority;
mod output;
mod permit;
mod scope;
mod team;
mod trusted;
mod warrant;

use std::sync::Arc;

use jiff::Timestamp;

pub use authority::{usable, usable_plans};
pub use output::admit_output;
pub use permit::{Admission, Permit, Receipt, end_is_final, mark, review_mark};
pub use scope::{PROPOSALS, is_proposal, names_protected, reach, require_plain_note, zone};
pub use team::{require_admitted, require_lock};
pub use trusted::admit_move;
pub use warrant::{Warrant, redeem};

use crate::git;
use crate::inspect::Rules;
use crate::ledger::Warning;
use crate::plan::Kind;
use crate::policy::{Zone, task_of_note};
use crate::sign::Secret;
use crate::state::{Standing, State};
use crate::types::{Code, PlanId, Refusal, RelPath, Result, Role, SessionId};

/// All that the gates decide by: the state folded from the ledger, and the compiled content rules.
#[derive(Clone)]
pub struct GateContext {
    pub state: State,
    pub rules: Arc<Rules>,
    /// The refusal that every governed write gets while the ledger or the policy cannot be trusted.
    pub fault: Option<Refusal>,
    /// The key of this device's keyed hashes.
    pub hash_key: Option<Secret>,
}

impl GateContext {
    /// The context of a ledger with no entries.
    pub fn empty(hash_key: Option<Secret>) -> Result<Self> {
        let state = State::default();
        let rules = Arc::new(Rules::compile(&state.policy.rules)?);
        Ok(Self { state, rules, fault: None, hash_key })
    }
}

/// The session that asks for a change.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Writer {
    pub session: SessionId,
    pub role: Role,
    /// The plans that it was started with.
    pub plans: Vec<PlanId>,
    /// It is a `run`, which may use no plans but its own.
    pub confined: bool,
}

/// What a request does to its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// Make it, or change its content.
    Write,
    Remove,
    /// Be either end of a rename.
    Move,
    /// Change its mode, owner or xattrs.
    Alter,
    /// Change its times.
    Touch,
}

/// One change to one path, as gates 1 to 3 see it.
pub struct Request<'a> {
    /// The workspace's root, or that of a worktree nested in it.
    pub root: &'a RelPath,
    /// Relative to `root`.
    pub path: &'a RelPath,
    pub kind: rustix::fs::FileType,
    pub act: Act,
    /// The citations on the path and on each directory above it, nearest first.
    pub citations: &'a [Result<PlanId, Refusal>],
    /// Checks kaizafs's own files in the tree, given the cited plan, and refuses if one is damaged.
    pub damage: &'a dyn Fn(Option<PlanId>) -> Option<Refusal>,
    pub now: Timestamp,
}

impl<'a> Request<'a> {
    /// A request at this moment, with no citations and no check of kaizafs's own files.
    pub fn new(root: &'a RelPath, path: &'a RelPath, kind: rustix::fs::FileType, act: Act) -> Self {
        Self { root, path, kind, act, citations: &[], damage: &|_| None, now: Timestamp::now() }
    }

    /// Whether it only makes, removes or touches a directory, as work on the paths below it must.
    fn only_makes_way(&self) -> bool {
        self.kind.is_dir() && matches!(self.act, Act::Write | Act::Remove | Act::Touch)
    }
}

/// Puts a request to gates 1 to 3.
pub fn admit(
    context: &GateContext,
    writer: &Writer,
    request: &Request,
) -> Result<Admission, Refusal> {
    decide(context, writer, request).map_err(|refusal| refusal.at(&request.root.join(request.path)))
}

fn decide(context: &GateContext, writer: &Writer, request: &Request) -> Result<Admission, Refusal> {
    let zone = zone(&context.state.policy, request.path, request.kind);
    scope::require_unsealed(zone, request)?;
    let place = (request.root, &request.root.join(request.path));
    let unplanned = || Admission::new(context, place, zone, None);
    if zone == Zone::Free {
        return may_change_anything(writer.role).map(|()| unplanned());
    }
    open_to_this_device(context)?;

    if zone == Zone::Governed && scope::is_proposing(request) {
        if writer.role.may_propose() {
            return (request.damage)(None).map_or_else(|| Ok(unplanned()), Err);
        }
        if !request.kind.is_dir() {
            return Err(role_violation(writer.role, "propose plans"));
        }
    }
    if !writer.role.may_write() {
        return Err(role_violation(writer.role, "change this file"));
    }

    if let Some(task) = task_of_note(request.path) {
        require_plain_note(&context.state.policy, request.path, request.kind)?;
        let standing = authority::working_on(&context.state, writer, task, request)?;
        let admission = Admission::new(context, place, zone, Some(standing));
        return (request.damage)(Some(standing.id())).map_or(Ok(admission), Err);
    }

    let plans = authority::cited(&context.state, writer, request)?;
    let approved = |standing: &Standing| team::require_approver(&context.state, standing, request);
    let reaches = |standing: &Standing| {
        reach(&context.state.policy, standing, zone, request).and_then(|()| approved(standing))
    };
    let observes = |standing: &Standing| {
        standing.plan().kind == Kind::Observe
            && zone != Zone::Protected
            && approved(standing).is_ok()
    };
    let chosen = plans.iter().find(|standing| reaches(standing).is_ok());
    let chosen = chosen.or_else(|| plans.iter().find(|standing| observes(standing)));
    let standing = chosen
        .or(plans.first())
        .ok_or_else(|| authority::missing(&context.state, writer, request))?;
    if let Some(damage) = (request.damage)(Some(standing.id())) {
        return Err(damage);
    }
    // Directories and timestamps have no content for a person to review.
    let trivial = zone == Zone::Review && (request.kind.is_dir() || request.act == Act::Touch);
    let treated_as = if trivial { Zone::Governed } else { zone };
    let admission = Admission::new(context, place, treated_as, Some(standing));
    match reaches(standing) {
        Ok(()) => Ok(admission),
        Err(refusal) if observes(standing) => Ok(admission.warned(Warning {
            code: refusal.code,
            rule: None,
            line: None,
            waived: false,
        })),
        Err(refusal) => Err(approved(standing).err().unwrap_or(refusal)),
    }
}

/// Admits a change to one of git's protected files that cannot make anything run.
pub fn admit_inert(
    context: &GateContext,
    writer: &Writer,
    path: &RelPath,
    (old, new): (&[u8], &[u8]),
    roots: &[&std::path::Path],
) -> Option<Admission> {
    let allowed = open_to_this_device(context).is_ok() && may_change_anything(writer.role).is_ok();
    (allowed && git::is_inert(path, old, new, roots))
        .then(|| Admission::new(context, (&RelPath::ROOT, path), Zone::Protected, None))
}

/// Admits git's checking out of a nested worktree, or its removing one, without a plan. `place` is
/// the worktree's root and the path from the workspace's root.
pub fn admit_checkout(
    context: &GateContext,
    writer: &Writer,
    place: (&RelPath, &RelPath),
) -> Option<Admission> {
    let allowed = open_to_this_device(context).is_ok() && writer.role.may_write();
    allowed.then(|| Admission::new(context, place, Zone::Governed, None).of_checkout())
}

/// Refuses an auditor, who may not change even free zones and temporary files.
pub fn may_change_anything(role: Role) -> Result<(), Refusal> {
    match role {
        Role::Auditor => Err(role_violation(role, "change anything")),
        _ => Ok(()),
    }
}

fn open_to_this_device(context: &GateContext) -> Result<(), Refusal> {
    open_for_writes(context).and_then(|()| require_admitted(&context.state))
}

/// Refuses if the workspace is not set up, or its ledger or policy cannot be trusted.
pub fn open_for_writes(context: &GateContext) -> Result<(), Refusal> {
    match (&context.fault, context.state.trust) {
        (Some(fault), _) => Err(fault.clone()),
        (None, None) => Err(Refusal::new(
            Code::NotBootstrapped,
            "This workspace has no approver and no policy yet.",
            "Run `kaizafs init` in it.",
        )),
        (None, Some(_)) => Ok(()),
    }
}

pub fn role_violation(role: Role, doing: &str) -> Refusal {
    Refusal::new(
        Code::RoleViolation,
        format!("A session with the {role} role may not {doing}."),
        "Use a session with another --role.",
    )
}

#[cfg(test)]
mod tests;
