//! Writing proposals.

use jiff::Timestamp;

use super::document::Document;
use super::fields::PENDING_HASH;
use super::key::Key;
use super::yaml::{Node, Pair, Value};
use super::{Kind, Phase, Plan, complete, dates};
use crate::types::{Domains, InputError, Pattern, Scope, printable};

/// A proposal's text. An observe or operator plan with no scope gets the whole workspace.
pub fn propose(purpose: &str, scope: &[String], kind: Kind, now: Timestamp) -> String {
    proposal(purpose, scope, kind, now, "")
}

/// The text of a plan that one session approves for itself, and closes when it ends.
///
/// `nonce` is random. Without it, sessions that start in the same millisecond would share one id.
pub fn propose_for_session(
    purpose: &str,
    scope: &[String],
    kind: Kind,
    now: Timestamp,
    nonce: &str,
) -> String {
    proposal(purpose, scope, kind, now, &Node::text(nonce, 1).render("NONCE"))
}

/// A proposal's text, with the lines of `more` at the end of its header.
fn proposal(purpose: &str, scope: &[String], kind: Kind, now: Timestamp, more: &str) -> String {
    let everything = ["**".to_string()];
    let scope = if scope.is_empty() && kind != Kind::Ordinary { &everything } else { scope };
    let scope = list(scope).render("SCOPE");
    let created = dates::stamp(now);
    let title = printable(purpose.split_whitespace().collect::<Vec<_>>().join(" "));
    let purpose = Node::text(purpose.trim(), 1).render("PURPOSE");
    let kind = if kind == Kind::Ordinary { String::new() } else { format!("KIND: {kind}\n") };
    format!(
        "---\nSTATUS: PROPOSED\n{scope}VERSION: 1.0.0\nCREATED: {created}\n{purpose}{kind}{more}---\n\n# {title}\n"
    )
}

/// A short name for a file or link, made of a purpose's first words.
pub fn slug(purpose: &str) -> String {
    const MAX_CHARS: usize = 48;
    let purpose = purpose.to_lowercase();
    let mut words = purpose.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug: String = words.next().unwrap_or("plan").chars().take(MAX_CHARS).collect();
    for word in words {
        if slug.chars().count() + 1 + word.chars().count() > MAX_CHARS {
            break;
        }
        slug = format!("{slug}-{word}");
    }
    slug
}

/// A proposal that supersedes a stored plan, and differs from it in covering `more` too. So does
/// the `open` phase; where all are done, a new one does.
pub fn extend(
    stored: &[u8],
    more: &[String],
    open: Option<&Phase>,
    now: Timestamp,
) -> Result<Vec<u8>, InputError> {
    let plan = Plan::parse(stored)?;
    let mut document = Document::read(stored)?;
    let scope = widened(&plan.scope, more)?;
    let before = open.map_or(&[][..], |phase| &phase.scope);
    let opened = widened(before, more)?;
    if scope == plan.scope && (plan.phases.is_empty() || opened == before) {
        let cause = format!("plan {} already has those entries", plan.id.short());
        return Err(InputError::new(cause));
    }

    if let Some(phases) = document.get(Key::Phases).filter(|_| !plan.phases.is_empty()) {
        let mut items = phases.items().to_vec();
        let pair = |key: &str, node| Pair { key: key.into(), line: 1, node };
        let at = plan.phases.iter().position(|phase| Some(phase) == open);
        if let Some(Value::Map(pairs)) = at.and_then(|at| Some(&mut items.get_mut(at)?.value)) {
            let scopes = pairs.iter_mut().filter(|pair| pair.key.eq_ignore_ascii_case("scope"));
            for pair in scopes {
                pair.node = list(&opened);
            }
        } else {
            let name = Node::text(format!("after {}", plan.id.short()), 1);
            let value = Value::Map(vec![pair("name", name), pair("scope", list(&opened))]);
            items.push(Node { line: 1, value });
        }
        document.set(Key::Phases, Node { line: 1, value: Value::List(items) });
    }
    document.set_text(Key::Status, "PROPOSED");
    document.set(Key::Scope, list(&scope));
    document.set_text(Key::Created, dates::stamp(now));
    document.set_text(Key::Supersedes, plan.id.to_string());
    if document.get(Key::PlanHash).is_some() {
        document.set_text(Key::PlanHash, PENDING_HASH);
    }
    let proposal = document.render().into_bytes();
    complete(&proposal, now).map_err(|error| InputError { line: None, ..error })?;
    Ok(proposal)
}

/// The scope with `more` added, and without the exclusions of those very entries.
fn widened(scope: &[String], more: &[String]) -> Result<Vec<String>, InputError> {
    let mut scope = scope.to_vec();
    for entry in more.iter().map(|entry| entry.trim()) {
        Scope::check_entry(entry)?;
        let same = |other: &str| other.trim().trim_end_matches('/') == entry.trim_end_matches('/');
        scope.retain(|old| !old.strip_prefix('!').is_some_and(same));
        refuse_excluded(entry, &scope)?;
        if !scope.iter().any(|old| old == entry) {
            scope.push(entry.into());
        }
    }
    Ok(scope)
}

/// Fails if the scope excludes `entry`. An exclusion always wins, so an entry below one would be
/// signed and change nothing.
fn refuse_excluded(entry: &str, scope: &[String]) -> Result<(), InputError> {
    let pattern = Pattern::narrow(entry)?;
    let Some(path) = pattern.literal() else { return Ok(()) };
    let excludes =
        |old: &&[String]| Scope::compile(old, &Domains::new()).is_ok_and(|old| old.excludes(path));
    match scope.chunks(1).find(excludes) {
        Some([exclusion]) => Err(InputError::new(format!("`{exclusion}` excludes `{entry}`"))
            .hint("Extend the plan by all that the exclusion names, or write a new plan.")),
        _ => Ok(()),
    }
}

fn list(entries: &[String]) -> Node {
    let items = entries.iter().map(|entry| Node::text(entry.trim(), 1));
    Node { line: 1, value: Value::List(items.collect()) }
}
