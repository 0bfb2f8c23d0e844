//! What a session is for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::InputError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Agent,
    Planner,
    Executor,
    Auditor,
    Operator,
}

impl Role {
    pub fn may_propose(self) -> bool {
        matches!(self, Self::Agent | Self::Planner | Self::Operator)
    }

    pub fn may_write(self) -> bool {
        matches!(self, Self::Agent | Self::Executor | Self::Operator)
    }
}

impl FromStr for Role {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "agent" => Ok(Self::Agent),
            "planner" | "antigravity" => Ok(Self::Planner),
            "executor" | "windsurf" => Ok(Self::Executor),
            "auditor" => Ok(Self::Auditor),
            "operator" => Ok(Self::Operator),
            _ => Err(InputError::new(format!("`{text}` is not a role"))
                .hint("The roles are agent, planner, executor, auditor and operator.")),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
