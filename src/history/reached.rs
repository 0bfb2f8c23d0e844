//! The hosts, secrets and branches that sessions reached or were refused.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ledger::{Entry, Outcome, ReachFacts, Tool};
use crate::types::reach::Target;

/// One target, and how often it was allowed or how often refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reached {
    /// `host`, `port`, `secret` or `branch`; `other` stands for those that a session had no room to name.
    pub kind: String,
    /// Safe to print.
    pub name: String,
    pub refused: bool,
    pub count: u64,
}

impl Reached {
    pub fn of(entry: &Entry) -> Option<Self> {
        let target = (entry.tool == Tool::Reach).then(|| entry.facts::<ReachFacts>().target)?;
        Some(Self {
            kind: target.as_ref().map_or("other", Target::kind).into(),
            name: target.map_or("too many to name".into(), |target| target.to_string()),
            refused: entry.result == Outcome::Refused,
            count: entry.count.unwrap_or(1),
        })
    }

    /// What became of it, in a word.
    pub fn outcome(&self) -> &'static str {
        match self.kind.as_str() {
            _ if self.refused => "refused",
            "secret" => "given",
            "branch" => "pushed",
            "port" => "opened",
            _ => "reached",
        }
    }

    fn key(&self) -> (bool, &str, &str) {
        (self.refused, &self.kind, &self.name)
    }
}

impl fmt::Display for Reached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            1 => f.write_str(&self.name),
            count => write!(f, "{} x{count}", self.name),
        }
    }
}

/// The sums of some entries' targets: those that were allowed first, each by kind and name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reaches(Vec<Reached>);

impl Reaches {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut all = Self::default();
        entries.into_iter().for_each(|entry| all.add(entry));
        all
    }

    pub fn add(&mut self, entry: &Entry) {
        let Some(new) = Reached::of(entry) else { return };
        let at = self.0.partition_point(|known| known.key() < new.key());
        match self.0.get_mut(at).filter(|known| known.key() == new.key()) {
            Some(known) => known.count = known.count.saturating_add(new.count),
            None => self.0.insert(at, new),
        }
    }

    pub fn all(&self) -> &[Reached] {
        &self.0
    }

    /// The targets that had the same outcome, each group with a word for that.
    pub fn groups(&self) -> impl Iterator<Item = (&'static str, &[Reached])> {
        let groups = self.0.chunk_by(|a, b| a.outcome() == b.outcome());
        groups.filter_map(|group| Some((group.first()?.outcome(), group)))
    }
}
