//! Gate 3: whether a plan reaches a path.

use rustix::fs::FileType;

use super::{Act, Request};
use crate::plan::Kind;
use crate::policy::{Policy, Zone};
use crate::state::Standing;
use crate::types::{Code, Refusal, RelPath, Scope};

const PROPOSALS: [&str; 2] = ["docs/planning", "docs/antigravity"];

/// The zone of a file of this kind at this path.
///
/// A symlink stands for all that lies behind it. So one is protected where a directory would lead
/// to something protected.
pub fn zone(policy: &Policy, path: &RelPath, kind: FileType) -> Zone {
    let zone = policy.zone(path, kind.is_dir());
    let redirects = || {
        let in_git = path.names().skip_while(|name| *name != b".git").nth(1);
        policy.guards_below(path) || matches!(in_git, Some(b"hooks" | b"modules" | b"worktrees"))
    };
    if zone != Zone::Sealed && kind.is_symlink() && redirects() { Zone::Protected } else { zone }
}

pub fn is_proposal(path: &RelPath) -> bool {
    let is_markdown = path.as_path().extension().is_some_and(|end| end.eq_ignore_ascii_case("md"));
    is_markdown && PROPOSALS.iter().any(|dir| path.parent().as_bytes() == dir.as_bytes())
}

pub(super) fn is_proposing(request: &Request) -> bool {
    match request.kind {
        FileType::RegularFile => is_proposal(request.path),
        FileType::Directory => {
            matches!(request.act, Act::Write | Act::Remove)
                && PROPOSALS.iter().any(|dir| RelPath::ROOT.join(dir).is_within(request.path))
        }
        _ => false,
    }
}

pub(super) fn require_unsealed(zone: Zone, request: &Request) -> Result<(), Refusal> {
    let above_plans =
        request.root.is_root() && RelPath::ROOT.join("docs/plans").is_within(request.path);
    let reason = if zone == Zone::Sealed {
        "Approved plans and kaizafs's own files cannot be changed."
    } else if above_plans && matches!(request.act, Act::Remove | Act::Move | Act::Alter) {
        "This directory holds the approved plans, which cannot be changed."
    } else {
        return Ok(());
    };
    let hint = "To change a plan, replace it with `kaizafs plan extend` or end it with `kaizafs plan close`.";
    Err(Refusal::new(Code::Immutable, reason, hint))
}

pub fn reach(
    policy: &Policy,
    standing: &Standing,
    zone: Zone,
    request: &Request,
) -> Result<(), Refusal> {
    let (scope, path) = (&standing.approval.scope, request.path);
    let on_the_way = request.kind.is_dir()
        && matches!(request.act, Act::Write | Act::Remove | Act::Touch)
        && scope.leads_to(path);
    let named = || {
        let is_protected = |dir: RelPath| policy.zone(&dir, true) == Zone::Protected;
        scope.names(path) || scope.literal_cover(path).is_some_and(is_protected)
    };
    let (code, reason) = match zone {
        _ if on_the_way || standing.plan().kind == Kind::Operator => return Ok(()),
        Zone::Protected if named() => return Ok(()),
        Zone::Protected => (
            Code::ProtectedPath,
            "This path makes other programs run code or loosens a guard, so a plan must name it."
                .to_owned(),
        ),
        _ if scope.covers(path) => return Ok(()),
        _ => (Code::OutOfScope, format!("The plan covers {}.", summary(&standing.plan().scope))),
    };
    let (id, word) = (standing.id(), Scope::entry_for(path));
    let word = shlex::try_quote(&word).unwrap_or_default();
    let hint =
        format!("If the change is needed, ask for it: kaizafs plan extend {} {word}", id.short());
    Err(Refusal::new(code, reason, hint).under(id))
}

fn summary(entries: &[String]) -> String {
    match entries.split_at_checked(5) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => entries.join(", "),
    }
}
