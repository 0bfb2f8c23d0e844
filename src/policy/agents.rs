//! What agents are told, and what must hold before one starts.

use serde::Deserialize;

use super::yaml::or_default;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// Sentences for the agent. No gate enforces them.
    #[serde(deserialize_with = "or_default")]
    pub rules: Vec<String>,
    pub remind_minutes: u32,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self { rules: Vec::new(), remind_minutes: 30 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a prerequisite, such as {run: pg_isready}")]
pub struct Prerequisite {
    pub run: CommandLine,
    /// What to do if it fails.
    pub message: Option<String>,
    pub timeout_seconds: Option<u32>,
}

/// Split as a shell splits it, and run without one.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct CommandLine {
    pub text: String,
    pub program: String,
    pub arguments: Vec<String>,
}

impl TryFrom<String> for CommandLine {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words =
            shlex::split(&text).ok_or(format!("`{text}` has a quote that is not closed"))?;
        // As an argument, `false` in `true && false` would never run, and the check would pass.
        let is_operator = |word: &&String| {
            ["&&", "||", "|", ";", "&"].contains(&word.as_str())
                || word.trim_start_matches(['1', '2', '&']).starts_with(['<', '>'])
        };
        if let Some(operator) = words.iter().find(is_operator) {
            return Err(format!("no shell runs this command, so `{operator}` needs sh -c '...'"));
        }
        let mut words = words.into_iter();
        let program = words.next().ok_or("`run` needs a command")?;
        Ok(Self { text, program, arguments: words.collect() })
    }
}
