//! Writing proposals.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::fields::PENDING_HASH;
use super::key::Key;
use super::yaml::{Node, Pair, Value};
use super::{Kind, Phase, Plan, complete, dates};
use crate::types::reach::{Reach, texts};
use crate::types::{Domains, InputError, Pattern, Scope, printable};

/// The scope of a plan that changes no path.
pub const NO_PATH: &str = "BOOTSTRAP_ONLY";

/// What a proposal asks for: paths to change, and things to reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub scope: Vec<String>,
    #[serde(default)]
    pub reach: Reach,
}

impl Wanted {
    pub fn paths(scope: &[impl AsRef<str>]) -> Self {
        let scope = scope.iter().map(|entry| entry.as_ref().to_owned()).collect();
        Self { scope, reach: Reach::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.scope.is_empty() && self.reach.is_empty()
    }

    /// Adds the entries of `more` that it does not have yet.
    pub fn add(&mut self, more: &Self) {
        let new = more.without(self);
        self.scope.extend(new.scope);
        self.reach.add(&new.reach);
    }

    /// Its entries that `other` does not have.
    pub fn without(&self, other: &Self) -> Self {
        let bare = |entry: &str| entry.trim_end_matches('/').to_owned();
        let known: HashSet<_> = other.scope.iter().map(|entry| bare(entry)).collect();
        let scope = self.scope.iter().filter(|entry| !known.contains(&bare(entry)));
        Self { scope: scope.cloned().collect(), reach: self.reach.without(&other.reach) }
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.without(self).is_empty()
    }

    /// Each list that has entries, with its title for a person.
    pub fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        let scope = (!self.scope.is_empty()).then(|| ("Scope", self.scope.clone()));
        scope.into_iter().chain(self.reach.lists()).collect()
    }
}

impl Plan {
    /// Its scope and its reach.
    pub fn allows(&self) -> Wanted {
        Wanted { scope: self.scope.clone(), reach: self.reach.clone() }
    }
}

/// The text of a proposal for some paths.
pub fn propose(purpose: &str, scope: &[String], kind: Kind, now: Timestamp) -> String {
    propose_wanted(purpose, &Wanted::paths(scope), kind, now, None)
}

/// A proposal's text. With no scope, an observe or operator plan gets the whole workspace, and an
/// ordinary one that asks only for reach gets no path.
///
/// A plan that one session approves for itself has a random `nonce`. Without it, sessions that start
/// in the same millisecond would share one id.
pub fn propose_wanted(
    purpose: &str,
    wanted: &Wanted,
    kind: Kind,
    now: Timestamp,
    nonce: Option<&str>,
) -> String {
    let scope = match kind {
        _ if !wanted.scope.is_empty() => list(&wanted.scope),
        Kind::Observe | Kind::Operator => list(&["**".into()]),
        Kind::Ordinary if wanted.is_empty() => list(&[]),
        Kind::Ordinary => list(&[NO_PATH.into()]),
    };
    let reach = reach_lists(&wanted.reach).map(|(key, list)| list.render(&key.to_string()));
    let scope = scope.render("SCOPE") + &reach.collect::<String>();
    let more = nonce.map(|nonce| Node::text(nonce, 1).render("NONCE")).unwrap_or_default();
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
    plan: &Plan,
    stored: &[u8],
    more: &Wanted,
    open: Option<&Phase>,
    now: Timestamp,
) -> Result<Vec<u8>, InputError> {
    let mut document = Document::read_without_reach(stored)?;
    let mut reach = plan.reach.clone();
    reach.add(&more.reach);
    let scope = widened(&plan.scope, &more.scope)?;
    let before = open.map_or(&[][..], |phase| &phase.scope);
    let opened = widened(before, &more.scope)?;
    if scope == plan.scope && reach == plan.reach && (plan.phases.is_empty() || opened == before) {
        let cause = format!("plan {} already has those entries", plan.id.short());
        return Err(InputError::new(cause));
    }

    let opens_more = !plan.phases.is_empty() && !more.scope.is_empty();
    if let Some(phases) = document.get(Key::Phases).filter(|_| opens_more) {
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
    reach_lists(&reach).for_each(|(key, list)| document.set(key, list));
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

/// The keys of a reach that have entries, with their values.
fn reach_lists(reach: &Reach) -> impl Iterator<Item = (Key, Node)> {
    let lists = [
        (Key::Network, texts(&reach.network)),
        (Key::Secrets, texts(&reach.secrets)),
        (Key::Push, texts(&reach.push)),
    ];
    lists.into_iter().filter(|(_, entries)| !entries.is_empty()).map(|(key, it)| (key, list(&it)))
}

fn list(entries: &[String]) -> Node {
    let items = entries.iter().map(|entry| Node::text(entry.trim(), 1));
    Node { line: 1, value: Value::List(items.collect()) }
}
