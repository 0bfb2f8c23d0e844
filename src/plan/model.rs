//! What a plan says, and how large it may be.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::types::reach::Reach;
use crate::types::{InputError, Level, PlanId, Role};

/// The largest plan file.
pub const MAX_BYTES: usize = 1 << 20;
/// How deep lists and maps may nest in a header.
pub const MAX_DEPTH: usize = 16;
pub const MAX_PHASES: usize = 100;

/// A complete plan. Only an approval gives it authority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub id: PlanId,
    pub scope: Vec<String>,
    pub reach: Reach,
    pub version: semver::Version,
    pub created: Timestamp,
    pub purpose: String,
    /// The last instant at which the plan is active.
    pub expires: Option<Timestamp>,
    pub level: Option<Level>,
    pub cited_by: Option<Role>,
    pub checks: Vec<String>,
    /// The content rules that the plan waives.
    pub allow: Vec<String>,
    pub phases: Vec<Phase>,
    pub supersedes: Option<PlanId>,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    pub scope: Vec<String>,
    pub checks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Ordinary,
    /// The plan of a `run --observe`.
    Observe,
    /// The plan of a session with the operator's role.
    Operator,
}

impl FromStr for Kind {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        match text.to_ascii_lowercase().as_str() {
            "ordinary" => Ok(Self::Ordinary),
            "observe" => Ok(Self::Observe),
            "operator" => Ok(Self::Operator),
            _ => Err(InputError::new(format!("`{text}` is not a KIND"))
                .hint("The kinds are observe and operator. An ordinary plan leaves KIND out.")),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
