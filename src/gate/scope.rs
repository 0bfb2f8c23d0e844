//! Gate 3: whether a plan reaches a path.

use rustix::fs::FileType;

use super::{Act, Request};
use crate::plan::Kind;
use crate::policy::{Policy, Zone};
use crate::state::Standing;
use crate::types::{Code, Refusal, RelPath, Scope};

pub const PROPOSALS: [&str; 2] = ["docs/planning", "docs/antigravity"];
const INSTRUCTIONS: [&str; 5] =
    ["AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md"];

/// The zone of a file of this kind at this path.
///
/// A symlink stands for all that lies behind it. So one is protected where a directory would lead
/// to something protected, and anywhere in a git directory, where git would write through it.
pub fn zone(policy: &Policy, path: &RelPath, kind: FileType) -> Zone {
    let zone = policy.zone(path, kind.is_dir());
    let redirects = || policy.guards_below(path) || path.names_in_git().next().is_some();
    if zone != Zone::Sealed && kind.is_symlink() && redirects() { Zone::Protected } else { zone }
}

/// Whether the path is a Markdown file directly in one of the folders for proposals.
pub fn is_proposal(path: &RelPath) -> bool {
    let is_markdown = path.as_path().extension().is_some_and(|end| end.eq_ignore_ascii_case("md"));
    is_markdown && PROPOSALS.iter().any(|dir| path.parent().as_bytes() == dir.as_bytes())
}

/// Whether the request changes a proposal, or makes or removes a directory that leads to them.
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

/// Refuses a change to a sealed path, or one that would take the approved plans' directory away.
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

/// Whether a scope names a protected path, or a protected directory above it, with no wildcard.
pub fn names_protected(policy: &Policy, scope: &Scope, path: &RelPath) -> bool {
    let is_protected = |dir: RelPath| policy.zone(&dir, true) == Zone::Protected;
    scope.names(path) || scope.literal_cover(path).is_some_and(is_protected)
}

/// Refuses a request that lies outside the plan's scope or its open phase, or above its level.
pub fn reach(
    policy: &Policy,
    standing: &Standing,
    zone: Zone,
    request: &Request,
) -> Result<(), Refusal> {
    let scope = &standing.approval.scope;
    let path = request.path;
    let on_the_way = |scope: &Scope| request.only_makes_way() && scope.leads_to(path);
    let refuse = |code, reason: String, otherwise: &str| {
        let id = standing.id();
        let word = Scope::entry_for(path);
        let short = id.short();
        let word = shlex::try_quote(&word).unwrap_or_default();
        let hint = format!("{otherwise}, ask for it: kaizafs plan extend {short} {word}");
        Err(Refusal::new(code, reason, hint).under(id))
    };
    let needed = "If the change is needed";
    match zone {
        _ if standing.plan().kind == Kind::Operator => return Ok(()),
        _ if on_the_way(scope) => {}
        Zone::Protected if names_protected(policy, scope, path) => {}
        Zone::Protected => {
            let reason = "This path makes other programs run code or loosens a guard, so a plan must name it.";
            return refuse(Code::ProtectedPath, reason.into(), needed);
        }
        _ if scope.covers(path) => {}
        _ => {
            let reason = format!("The plan covers {}.", summary(&standing.plan().scope));
            return refuse(Code::OutOfScope, reason, needed);
        }
    }

    let opens = |scope: &Scope| on_the_way(scope) || scope.covers(path);
    let mut left = standing.phases_left();
    match left.next() {
        Some((phase, scope)) if !opens(scope) => {
            let reason = format!("The phase `{}` covers {}.", phase.name, summary(&phase.scope));
            return match left.find(|(_, scope)| opens(scope)) {
                Some((later, _)) => refuse(
                    Code::OutOfScope,
                    format!("{reason} This path opens in the phase `{}`.", later.name),
                    "End this phase with `kaizafs checkpoint --phase-done`. If the change cannot wait",
                ),
                None => refuse(Code::OutOfScope, reason, needed),
            };
        }
        None if !standing.plan().phases.is_empty() => {
            let otherwise = "End the task with `kaizafs plan close`. If the change is needed";
            return refuse(Code::OutOfScope, "Every phase of the plan is done.".into(), otherwise);
        }
        _ => {}
    }

    // A plan that names the path has its level.
    let least = policy.levels.minimum(path);
    let level = standing.level;
    if least > level && !on_the_way(scope) {
        let reason = format!("The policy demands {least} for this path, and the task is {level}.");
        return refuse(Code::OutOfScope, reason, needed);
    }
    Ok(())
}

/// Refuses a task's note unless it is an ordinary file with a harmless name. Anything else could
/// make other programs run code, or be loaded by an agent as instructions.
pub fn require_plain_note(policy: &Policy, path: &RelPath, kind: FileType) -> Result<(), Refusal> {
    let name = path.name();
    let reason = if !kind.is_file() || name.starts_with(b".") {
        "A task's notes are ordinary files, with no dot before their names."
    } else if INSTRUCTIONS.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes())) {
        "Agents load a file of this name as instructions, so it cannot be a task's note."
    } else if policy.protects(path) {
        "The policy protects this name, so it cannot be a task's note."
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::Immutable, reason, "Choose another name."))
}

/// Lists the first five entries of a scope.
fn summary(entries: &[String]) -> String {
    match entries.split_at_checked(5) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => entries.join(", "),
    }
}
