//! The keys of a plan's header.

use std::fmt;

use crate::types::InputError;

/// A known key. They are listed in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Key {
    Status,
    Scope,
    Network,
    Secrets,
    Push,
    Version,
    Created,
    Purpose,
    Kind,
    Expires,
    Level,
    CitedBy,
    Checks,
    Allow,
    Phases,
    Supersedes,
    PlanHash,
}

impl Key {
    pub const ALL: [(Self, &str); 17] = [
        (Self::Status, "STATUS"),
        (Self::Scope, "SCOPE"),
        (Self::Network, "NETWORK"),
        (Self::Secrets, "SECRETS"),
        (Self::Push, "PUSH"),
        (Self::Version, "VERSION"),
        (Self::Created, "CREATED"),
        (Self::Purpose, "PURPOSE"),
        (Self::Kind, "KIND"),
        (Self::Expires, "EXPIRES"),
        (Self::Level, "LEVEL"),
        (Self::CitedBy, "CITED_BY"),
        (Self::Checks, "CHECKS"),
        (Self::Allow, "ALLOW"),
        (Self::Phases, "PHASES"),
        (Self::Supersedes, "SUPERSEDES"),
        (Self::PlanHash, "PLAN_HASH"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let name = canonical(name);
        Self::ALL.iter().find(|(_, known)| *known == name).map(|(key, _)| *key)
    }

    pub fn is_list(self) -> bool {
        self.is_reach() || matches!(self, Self::Scope | Self::Checks | Self::Allow | Self::Phases)
    }

    pub fn is_reach(self) -> bool {
        matches!(self, Self::Network | Self::Secrets | Self::Push)
    }

    /// The key that a name is, or looks like a slip for.
    pub fn near(name: &str) -> Option<Self> {
        let spelled = canonical(name);
        let is_near = |(key, known): &&(Self, &str)| {
            (known.len().abs_diff(spelled.len()) <= 1 && strsim::osa_distance(known, &spelled) <= 1)
                || (*key == Self::Expires
                    && (spelled.starts_with("EXPIR") || spelled == "VALID_UNTIL"))
        };
        Self::ALL.iter().find(is_near).map(|(key, _)| *key)
    }

    /// Fails if an unknown key looks like a slip for a known one. A misspelt key would silently
    /// drop a limit that its author meant to set.
    pub fn refuse_near_miss(name: &str, line: usize) -> Result<(), InputError> {
        match Self::near(name) {
            None => Ok(()),
            Some(known) => {
                Err(InputError::new(format!("`{name}` is not a key, but is close to {known}"))
                    .at_line(line)
                    .hint(format!(
                        "Write {known}, or give a key of your own a more distinct name."
                    )))
            }
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

fn canonical(name: &str) -> String {
    name.to_ascii_uppercase().replace([' ', '-'], "_")
}
