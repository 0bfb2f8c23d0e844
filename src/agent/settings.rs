//! The hooks and the MCP server as each agent's settings spell them, and `integrate`.

use serde_json::{Map, Value, json};

use super::{Agent, Event, mcp, merge};
use crate::ops::Invocation;
use crate::ops::agent::edit;
use crate::types::{InputError, RelPath, Result};

/// Codex passes a server only the variables that are named, and these two lead to the store.
pub(super) const CODEX_SERVER: [(&str, &str); 3] = [
    ("command", r#""kaizafs""#),
    ("args", r#"["mcp"]"#),
    ("env_vars", r#"["KAIZA_HOME", "XDG_STATE_HOME"]"#),
];

impl Agent {
    pub(super) fn hook_command(self) -> String {
        format!("kaizafs hook {self}")
    }

    pub(super) fn matcher(self, event: Event) -> Option<&'static str> {
        (event == Event::BeforeTool).then(|| self.watched_tools())
    }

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

pub(super) fn server() -> Value {
    json!({"mcpServers": {mcp::NAME: {"command": "kaizafs", "args": ["mcp"]}}})
}

/// Adds kaizafs to the project's settings for the agent, or takes it out. Gives the files that changed.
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
        let new = match file.ends_with(".toml") {
            true => codex_config(&text, remove),
            false => parts.try_fold(text, |text, (_, ours)| change(&text, ours)),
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
        // The time makes it a new plan, where the same one was approved and closed a moment ago.
        let purpose = format!("{verb} the settings for {agent}, at {}", jiff::Timestamp::now());
        edit::as_approver(invocation, &purpose, &changes, edit::NEW_FILE)?;
    }
    Ok(changes.into_iter().map(|(path, _)| path).collect())
}

/// The server's table goes at the end, where it cannot capture another table's keys.
fn codex_config(text: &str, remove: bool) -> Result<String, InputError> {
    let has_server = |text: &str| {
        let table: toml::Table = toml::from_str(text).map_err(|fault| {
            let before = fault.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            InputError::new(format!("it is not TOML: {}", fault.message()))
                .at_line(before.split('\n').count())
        })?;
        Ok(table.get("mcp_servers").is_some_and(|servers| servers.get(mcp::NAME).is_some()))
    };
    if has_server(text)? != remove {
        return Ok(text.into());
    }
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let header = format!("[mcp_servers.{}", mcp::NAME);
    let new = if remove {
        let (mut kept, mut is_ours) = (String::new(), false);
        for line in text.split_inclusive('\n') {
            let bare = line.trim_start_matches('\u{feff}').trim();
            if bare.starts_with('[') {
                let was_ours = is_ours;
                is_ours = bare.strip_prefix(&header).is_some_and(|it| it.starts_with([']', '.']));
                // The line end that was put before the table goes with it.
                if is_ours && !was_ours && kept.ends_with(&end.repeat(2)) {
                    kept.truncate(kept.len() - end.len());
                }
            }
            if !is_ours || bare.is_empty() || bare.starts_with('#') {
                kept.push_str(line);
            }
        }
        kept
    } else {
        let keys: String =
            CODEX_SERVER.iter().map(|(key, value)| format!("{key} = {value}{end}")).collect();
        format!("{text}{}{header}]{end}{keys}", if text.is_empty() { "" } else { end })
    };
    match has_server(&new) {
        Ok(present) if present != remove => Ok(new),
        _ => Err(InputError::new("`mcp_servers` is written in a way that cannot be edited")
            .hint("Give each server a table of its own: [mcp_servers.NAME].")),
    }
}
