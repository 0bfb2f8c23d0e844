//! Reading a plan from its header's fields, and what each may hold.

use std::str::FromStr;

use jiff::civil::Time;

use super::document::Document;
use super::key::Key;
use super::yaml::{Node, Value};
use super::{MAX_PHASES, Phase, Plan, dates};
use crate::types::reach::Reach;
use crate::types::{Digest, InputError, PlanId, Scope};

pub const PENDING_HASH: &str = "PENDING_HASH";

impl Plan {
    /// Reads a stored plan. A proposal must go through [`complete`] first.
    pub fn parse(bytes: &[u8]) -> Result<Self, InputError> {
        Self::stored(&Document::read(bytes)?, bytes)
    }

    /// Reads a stored plan whose approver was not shown NETWORK, SECRETS or PUSH.
    pub fn parse_without_reach(bytes: &[u8]) -> Result<Self, InputError> {
        Self::stored(&Document::read_without_reach(bytes)?, bytes)
    }

    fn stored(document: &Document, bytes: &[u8]) -> Result<Self, InputError> {
        if !document.is_front_matter() {
            return Err(InputError::new("a stored plan starts with a header between `---` lines")
                .at_line(1)
                .hint("`kaizafs plan approve` completes a proposal's header."));
        }
        check_hash(document, bytes)?;
        plan(document, PlanId::of(bytes)).map_err(first_error)
    }
}

pub fn first_error(errors: Vec<InputError>) -> InputError {
    errors.into_iter().next().unwrap_or_default()
}

pub fn is_approved(status: &str) -> bool {
    status.eq_ignore_ascii_case("APPROVED")
}

/// Checks PLAN_HASH, if there is one. It must be the hash of the file with that value replaced by
/// PENDING_HASH.
pub fn check_hash(document: &Document, bytes: &[u8]) -> Result<(), InputError> {
    let Some(node) = document.get(Key::PlanHash) else { return Ok(()) };
    let claimed = text(node, Key::PlanHash)?;
    let is_right = |digest: Digest| {
        digest == Digest::of(String::from_utf8_lossy(bytes).replace(claimed, PENDING_HASH))
    };
    if claimed.eq_ignore_ascii_case(PENDING_HASH) || claimed.parse().is_ok_and(is_right) {
        return Ok(());
    }
    Err(node
        .error("PLAN_HASH is not the hash of this file")
        .hint("If the plan was changed on purpose, set it to PENDING_HASH or remove the line."))
}

/// The plan, or every fault in its header.
pub fn plan(document: &Document, id: PlanId) -> Result<Plan, Vec<InputError>> {
    let mut reader = Reader { document, errors: Vec::new() };
    reader.require(Key::Status, "STATUS: APPROVED");
    reader.require(Key::Scope, "SCOPE: [src/auth/, tests/]");
    reader.require(Key::Version, "VERSION: 1.0.0");
    reader.require(Key::Created, "CREATED: 2027-01-04T10:30:00Z");
    reader.require(Key::Purpose, "PURPOSE: Lock an account after five failed logins");
    reader.text(Key::Status, |status| {
        if is_approved(status) {
            Ok(())
        } else {
            Err(InputError::new(format!("STATUS is `{status}`, not APPROVED")))
        }
    });
    let plan = Plan {
        id,
        scope: document.get(Key::Scope).map(|node| reader.scope(node)).unwrap_or_default(),
        reach: Reach {
            network: reader.reach(Key::Network),
            secrets: reader.reach(Key::Secrets),
            push: reader.reach(Key::Push),
        },
        version: reader.text(Key::Version, version).unwrap_or(semver::Version::new(0, 0, 0)),
        created: reader.text(Key::Created, |text| dates::read(text, Time::MIN)).unwrap_or_default(),
        purpose: reader.text(Key::Purpose, |text| Ok(text.into())).unwrap_or_default(),
        expires: reader.text(Key::Expires, |text| dates::read(text, Time::MAX)),
        level: reader.text(Key::Level, str::parse),
        cited_by: reader.text(Key::CitedBy, str::parse),
        checks: reader.list(document.get(Key::Checks), Key::Checks),
        allow: reader.list(document.get(Key::Allow), Key::Allow),
        phases: document.get(Key::Phases).map(|node| reader.phases(node)).unwrap_or_default(),
        supersedes: reader.text(Key::Supersedes, superseded),
        kind: reader.text(Key::Kind, str::parse).unwrap_or_default(),
    };
    if reader.errors.is_empty() { Ok(plan) } else { Err(reader.errors) }
}

/// Reads a header's fields, and collects every fault.
struct Reader<'a> {
    document: &'a Document,
    errors: Vec<InputError>,
}

impl Reader<'_> {
    /// The value, or `None` after adding its error to the list.
    fn or_report<T>(&mut self, result: Result<T, InputError>, node: &Node) -> Option<T> {
        result.map_err(|error| self.errors.push(error.at_line(node.line))).ok()
    }

    fn require(&mut self, key: Key, example: &str) {
        if self.document.get(key).is_none() {
            let blank = self.document.fields.iter().find(|field| field.key == Some(key));
            let error = InputError::new(format!("{key} is missing"))
                .at_line(blank.map_or(1, |field| field.pair.line))
                .hint(format!("Add a line to the header, such as `{example}`."));
            self.errors.push(error);
        }
    }

    fn text<T>(&mut self, key: Key, read: impl Fn(&str) -> Result<T, InputError>) -> Option<T> {
        let node = self.document.get(key)?;
        self.or_report(text(node, key).and_then(read), node)
    }

    fn list(&mut self, node: Option<&Node>, key: Key) -> Vec<String> {
        let items = node.map(Node::items).unwrap_or_default().iter();
        items.filter_map(|item| self.or_report(entry(item, key), item)).collect()
    }

    fn reach<T: FromStr<Err = InputError>>(&mut self, key: Key) -> Vec<T> {
        let Some(node) = self.document.get(key) else { return Vec::new() };
        let limit = Reach::MAX_ENTRIES;
        if node.items().len() > limit {
            self.errors
                .push(node.error(format!("{key} has more than the limit of {limit} entries")));
            return Vec::new();
        }
        let read = |item| {
            let text = entry(item, key)?;
            // People write `NETWORK: none`, which would otherwise name a host.
            let says_none = ["none", "no", "false"].contains(&&*text.to_ascii_lowercase());
            if ["true", "yes"].contains(&&*text.to_ascii_lowercase()) {
                let hint = "List what is needed, such as `NETWORK: [api.example.com]`.";
                return Err(InputError::new(format!("{key} is a list, not `{text}`")).hint(hint));
            }
            (!says_none).then(|| text.parse()).transpose()
        };
        node.items().iter().filter_map(|item| self.or_report(read(item), item)?).collect()
    }

    fn scope(&mut self, node: &Node) -> Vec<String> {
        let items = node.items();
        let limit = Scope::MAX_ENTRIES;
        if items.len() > limit {
            let cause = format!("SCOPE has {} entries, and the limit is {limit}", items.len());
            self.errors.push(node.error(cause).hint("Name directories or globs."));
            return Vec::new();
        }
        if items.iter().all(|item| item.as_text().is_some_and(|text| text.starts_with('!'))) {
            let hint =
                "List the paths that may change. A plan that changes none has BOOTSTRAP_ONLY.";
            self.errors.push(node.error("SCOPE covers nothing").hint(hint));
        }
        let checked = |item| {
            entry(item, Key::Scope).and_then(|text| Scope::check_entry(&text).map(|()| text))
        };
        items.iter().filter_map(|item| self.or_report(checked(item), item)).collect()
    }

    fn phases(&mut self, node: &Node) -> Vec<Phase> {
        if node.items().len() > MAX_PHASES {
            self.errors.push(node.error(format!("PHASES has more than the limit of {MAX_PHASES}")));
            return Vec::new();
        }
        let mut phases: Vec<Phase> = Vec::new();
        for item in node.items() {
            let Some(phase) = self.phase(item) else { continue };
            if phases.iter().any(|earlier| earlier.name == phase.name) {
                self.errors.push(item.error(format!("two phases are named `{}`", phase.name)));
            }
            phases.push(phase);
        }
        phases
    }

    fn phase(&mut self, node: &Node) -> Option<Phase> {
        const SHAPE: &str = "A phase is {name: tests, scope: [tests/], checks: [cargo test]}.";
        if let Value::Map(pairs) = &node.value {
            let mut unseen = vec!["name", "scope", "checks", "description"];
            for pair in pairs {
                let count = unseen.len();
                unseen.retain(|known| !pair.key.eq_ignore_ascii_case(known));
                if unseen.len() == count {
                    let cause = format!("`{}` is repeated, or is not a key of a phase", pair.key);
                    self.errors.push(InputError::new(cause).at_line(pair.line).hint(SHAPE));
                }
            }
        }
        let name = phase_value(node, "name").and_then(Node::as_text);
        let (Some(name), Some(scope)) = (name, phase_value(node, "scope")) else {
            self.errors.push(node.error("a phase needs a name and a scope").hint(SHAPE));
            return None;
        };
        let checks = self.list(phase_value(node, "checks"), Key::Checks);
        Some(Phase { name: name.into(), scope: self.scope(scope), checks })
    }
}

pub fn phase_value<'a>(phase: &'a Node, key: &str) -> Option<&'a Node> {
    let Value::Map(pairs) = &phase.value else { return None };
    let pair = pairs.iter().find(|pair| pair.key.eq_ignore_ascii_case(key))?;
    Some(&pair.node).filter(|node| !node.is_empty())
}

fn text(node: &Node, key: Key) -> Result<&str, InputError> {
    node.as_text().ok_or_else(|| {
        let hint = "Put quotes around text that holds `: ` or starts with a bracket.";
        node.error(format!("{key} needs text here, not a list or a map")).hint(hint)
    })
}

fn entry(item: &Node, key: Key) -> Result<String, InputError> {
    match text(item, key)? {
        "" => Err(item.error(format!("{key} has an empty entry"))),
        text => Ok(text.into()),
    }
}

fn version(text: &str) -> Result<semver::Version, InputError> {
    text.parse().map_err(|why| {
        InputError::new(format!("VERSION `{text}` is not a semantic version: {why}"))
            .hint("Write it as 1.0.0.")
    })
}

fn superseded(text: &str) -> Result<PlanId, InputError> {
    text.parse().map_err(|_| {
        InputError::new(format!("SUPERSEDES `{text}` is not a plan's whole id"))
            .hint("`kaizafs plan show ID` prints all 64 digits.")
    })
}
