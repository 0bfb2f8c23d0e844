//! A task's level.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::InputError;

/// How much ceremony a task has, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    L0,
    #[default]
    L1,
    L2,
    L3,
}

impl FromStr for Level {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        match text.to_ascii_uppercase().replace([' ', '-'], "_").as_str() {
            "0" | "L0" | "LIGHT_FAST" | "L0_LIGHT_FAST" => Ok(Self::L0),
            "1" | "L1" | "LIGHT_CONTROLLED" | "L1_LIGHT_CONTROLLED" => Ok(Self::L1),
            "2" | "L2" | "STANDARD" | "L2_STANDARD" => Ok(Self::L2),
            "3" | "L3" | "STRICT" | "L3_STRICT" => Ok(Self::L3),
            _ => Err(InputError::new(format!("`{text}` is not a LEVEL"))
                .hint("The levels are L0, L1, L2 and L3.")),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
