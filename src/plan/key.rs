//! The keys of a plan's header.

use std::fmt;

use crate::types::InputError;

/// A known key. They are listed in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Key {
    Status,
    Scope,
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
    pub const ALL: [(Self, &str); 14] = [
        (Self::Status, "STATUS"),
        (Self::Scope, "SCOPE"),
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
        matches!(self, Self::Scope | Self::Checks | Self::Allow | Self::Phases)
    }

    /// Fails if an unknown key looks like a slip for a known one. A misspelt key would silently
    /// drop a limit that its author meant to set.
    pub fn refuse_near_miss(name: &str, line: usize) -> Result<(), InputError> {
        let spelled = canonical(name);
        let is_near = |(key, known): &&(Self, &str)| {
            (known.len().abs_diff(spelled.len()) <= 1 && strsim::osa_distance(known, &spelled) <= 1)
                || (*key == Self::Expires
                    && (spelled.starts_with("EXPIR") || spelled == "VALID_UNTIL"))
        };
        match Self::ALL.iter().find(is_near) {
            None => Ok(()),
            Some((_, known)) => {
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
