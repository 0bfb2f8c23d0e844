//! The hooks and the MCP server as each agent's settings spell them, and `integrate`.

use serde_json::{Map, Value, json};

use super::{Agent, Event, codex_config, mcp, merge};
use crate::ops::Invocation;
use crate::ops::agent::edit;
use crate::types::{RelPath, Result};

impl Agent {
    pub(super) fn hook_command(self) -> String {
        format!("kaizafs hook {self}")
    }

    pub(super) fn matcher(self, event: Event) -> Option<&'static str> {
        (event == Event::BeforeTool).then(|| self.watched_tools())
    }

    /// The agent's settings for kaizafs's hooks.
    pub(super) fn hooks(self) -> Value {
        let group = |event| {
            let mut group = Map::new();
            group.extend(self.matcher(event).map(|tools| ("matcher".into(), tools.into())));
            match self {
                Self::Cursor => group.insert("command".into(), self.hook_command().into()),
                _ => group.insert(
                    "hooks".into(),
                    json!([{"type": "command", "command": self.hook_command()}]),
                ),
            };
            json!([group])
        };
        let events = self.events().iter().map(|(name, event)| (name.to_string(), group(*event)));
        let hooks = Value::Object(events.collect());
        match self {
            Self::Cursor => json!({"version": 1, "hooks": hooks}),
            _ => json!({"hooks": hooks}),
        }
    }

    /// The files for its hooks and for its servers, from the workspace's root.
    fn files(self) -> [&'static str; 2] {
        match self {
            Self::Claude => [".claude/settings.json", ".mcp.json"],
            Self::Codex => [".codex/hooks.json", ".codex/config.toml"],
            Self::Gemini => [".gemini/settings.json"; 2],
            Self::Cursor => [".cursor/hooks.json", ".cursor/mcp.json"],
        }
    }
}

/// The settings for kaizafs's MCP server, in the JSON that most agents share.
pub(super) fn server() -> Value {
    json!({"mcpServers": {mcp::NAME: {"command": "kaizafs", "args": ["mcp"]}}})
}

/// Adds kaizafs to the project's settings for the agent, or takes it out. Gives the files that
/// changed.
pub fn integrate(invocation: &Invocation, agent: Agent, remove: bool) -> Result<Vec<RelPath>> {
    let [for_hooks, for_servers] = agent.files();
    let mut files = agent.files().to_vec();
    files.dedup();
    let mut changes = Vec::new();
    for file in files {
        let path = RelPath::new(file)?;
        let old = edit::read(invocation, &path)?;
        if remove && old.is_none() {
            continue;
        }
        let text = old.clone().unwrap_or_default();
        let parts = [(for_hooks, agent.hooks()), (for_servers, server())];
        let mut parts = parts.iter().filter(|(place, _)| *place == file);
        let change = if remove { merge::remove } else { merge::add };
        let new = if file.ends_with(".toml") {
            codex_config::edit(&text, remove)
        } else {
            parts.try_fold(text, |text, (_, ours)| change(&text, ours))
        };
        let new = new.map_err(|fault| fault.in_file(file))?;
        if Some(&new) != old.as_ref() {
            let left: String = new.split_whitespace().collect();
            let is_empty = ["", "{}", r#"{"version":1}"#].contains(&left.as_str());
            changes.push((path, (!is_empty).then_some(new)));
        }
    }
    if !changes.is_empty() {
        let verb = if remove { "Remove kaizafs from" } else { "Add kaizafs to" };
        // With the time in it this is a new plan, even if the same change was approved and closed
        // a moment ago.
        let purpose = format!("{verb} the settings for {agent}, at {}", jiff::Timestamp::now());
        edit::as_approver(invocation, &purpose, &changes, edit::NEW_FILE)?;
    }
    Ok(changes.into_iter().map(|(path, _)| path).collect())
}
