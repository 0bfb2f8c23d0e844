//! What undo cannot reach, and a plan must therefore name: hosts, secrets and pushed branches.

mod branch;
mod host;
mod secret;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use branch::BranchPattern;
pub use host::{Endpoint, HostPattern};
pub use secret::SecretName;

use super::{InputError, printable};

/// A plan's NETWORK, SECRETS and PUSH.
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    pub network: Vec<HostPattern>,
    pub secrets: Vec<SecretName>,
    pub push: Vec<BranchPattern>,
}

/// One thing that a session reached, or was refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Host(Endpoint),
    /// `$NAME`, a path from the workspace's root, or one that starts with `~/` or `/`.
    Secret(String),
    /// A branch's short name, or another ref's whole name.
    Branch(String),
    /// A port that a run opened, and where it appeared on the machine's localhost. No plan names one.
    Port {
        inside: u16,
        outside: u16,
    },
}

impl Reach {
    /// The most entries that each list may have.
    pub const MAX_ENTRIES: usize = 1000;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn allows(&self, target: &Target) -> bool {
        match target {
            Target::Host(endpoint) => self.network.iter().any(|host| host.matches(endpoint)),
            Target::Secret(name) => self.secrets.iter().any(|secret| secret.matches(name)),
            Target::Branch(name) => self.push.iter().any(|branch| branch.matches(name)),
            Target::Port { .. } => false,
        }
    }

    /// Adds the entries of `more` that it does not have yet.
    pub fn add(&mut self, more: &Self) {
        fn add<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
            for entry in more {
                if !list.contains(entry) {
                    list.push(entry.clone());
                }
            }
        }
        add(&mut self.network, &more.network);
        add(&mut self.secrets, &more.secrets);
        add(&mut self.push, &more.push);
    }

    /// Its entries that `other` does not have.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.network.retain(|entry| !other.network.contains(entry));
        rest.secrets.retain(|entry| !other.secrets.contains(entry));
        rest.push.retain(|entry| !other.push.contains(entry));
        rest
    }

    /// The narrowest reach that allows a target.
    pub fn of(target: &Target) -> Result<Self, InputError> {
        let nothing = Self::default();
        Ok(match target {
            Target::Host(endpoint) => Self { network: vec![endpoint.pattern()?], ..nothing },
            Target::Secret(name) => Self { secrets: vec![SecretName::exactly(name)?], ..nothing },
            Target::Branch(name) => Self { push: vec![BranchPattern::exactly(name)?], ..nothing },
            Target::Port { .. } => nothing,
        })
    }

    /// Each list that has entries, with its title for a person.
    pub fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        let lists = [
            ("Network", texts(&self.network)),
            ("Secrets", texts(&self.secrets)),
            ("Push", texts(&self.push)),
        ];
        lists.into_iter().filter(|(_, entries)| !entries.is_empty()).collect()
    }

    /// The flags that ask for all of it, quoted for a shell.
    pub fn flags(&self) -> Vec<String> {
        let lists = [
            ("--allow-host", texts(&self.network)),
            ("--allow-secret", texts(&self.secrets)),
            ("--allow-push", texts(&self.push)),
        ];
        let flags = lists.into_iter().flat_map(|(flag, entries)| {
            entries.into_iter().map(move |entry| {
                format!("{flag} {}", shlex::try_quote(&entry).unwrap_or_default())
            })
        });
        flags.collect()
    }
}

/// A list's entries as they are written.
pub fn texts(entries: &[impl ToString]) -> Vec<String> {
    entries.iter().map(ToString::to_string).collect()
}

impl Target {
    /// What kind of thing it is, in a word.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Host(_) => "host",
            Self::Secret(_) => "secret",
            Self::Branch(_) => "branch",
            Self::Port { .. } => "port",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(endpoint) => f.write_str(&printable(endpoint.to_string())),
            Self::Secret(name) | Self::Branch(name) => f.write_str(&printable(name)),
            Self::Port { inside, outside } if inside == outside => write!(f, "{inside}"),
            Self::Port { inside, outside } => write!(f, "{inside} at localhost:{outside}"),
        }
    }
}

#[cfg(test)]
mod tests;
