//! Gives an agent kaizafs's hooks and server for one run, on its command line.

use std::ffi::OsString;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::codex_config::CODEX_SERVER;
use super::settings::server;
use super::{Agent, mcp, merge};
use crate::types::Digest;

/// Adds the settings if the command starts a known agent. Gives a warning where that is not
/// possible.
pub fn equip(command: &mut Vec<OsString>) -> Option<String> {
    let (program, arguments) = command.split_first_mut()?;
    let mut warning = None;
    let added = match Path::new(program).file_name()?.to_str()? {
        "claude" => claude(arguments, &mut warning),
        "codex" => codex(),
        _ => return None,
    };
    command.splice(1..1, added.into_iter().map(OsString::from));
    warning
}

/// The arguments to add for Claude Code. The person's own `--settings` is merged with kaizafs's in
/// place.
fn claude(arguments: &mut [OsString], warning: &mut Option<String>) -> Vec<String> {
    let mut ours = Agent::Claude.hooks();
    let harmless = mcp::harmless_tools().map(|tool| format!("mcp__{}__{tool}", mcp::NAME));
    if let Some(settings) = ours.as_object_mut() {
        settings.insert("permissions".into(), json!({"allow": harmless.collect::<Vec<_>>()}));
    }
    // It heeds only the last `--settings`, so the person's must take in ours.
    let mut is_value = false;
    for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
        let text = argument.to_string_lossy().into_owned();
        let flag = if is_value { "" } else { "--settings=" };
        is_value = text == "--settings";
        let Some(theirs) = text.strip_prefix(flag) else { continue };
        // A file is not read here: outside the sandbox its name could lead to a hidden one.
        match merge::add(theirs, &ours) {
            Ok(both) => *argument = format!("{flag}{both}").into(),
            Err(_) => {
                let text = "kaizafs: your --settings file replaces the hooks; \
                            `kaizafs integrate claude` adds them for good";
                *warning = Some(text.into());
            }
        }
    }
    // Without `=`, the list of servers would swallow the prompt.
    vec![format!("--settings={ours}"), format!("--mcp-config={}", server())]
}

/// The arguments to add for Codex. It runs a hook only if its settings have the hook's hash. Giving
/// these few hashes leaves all other hooks to the person's review, which its flag for trusting
/// every hook would not.
fn codex() -> Vec<String> {
    let agent = Agent::Codex;
    let mut settings = Vec::new();
    let mut trusted = Vec::new();
    let command = agent.hook_command();
    for (name, event) in agent.events() {
        let matcher = agent.matcher(*event);
        let only = matcher.map(|tools| format!(r#"matcher="{tools}","#)).unwrap_or_default();
        settings.push(format!(
            r#"hooks.{name}=[{{{only}hooks=[{{type="command",command="{command}"}}]}}]"#
        ));

        let name = snake_case(name);
        let hook = json!({"async": false, "command": command, "timeout": 600, "type": "command"});
        let mut identity = Map::new();
        identity.extend([("event_name".into(), json!(name)), ("hooks".into(), json!([hook]))]);
        identity.extend(matcher.map(|tools| ("matcher".into(), tools.into())));
        let hash = Digest::of(Value::Object(identity).to_string());
        trusted.push(format!(
            r#""/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{hash}"}}"#
        ));
    }
    settings.push(format!("hooks.state={{{}}}", trusted.join(",")));
    settings.extend(
        CODEX_SERVER.map(|(key, value)| format!("mcp_servers.{}.{key}={value}", mcp::NAME)),
    );
    settings.into_iter().flat_map(|setting| ["-c".into(), setting]).collect()
}

fn snake_case(name: &str) -> String {
    let letters = name.char_indices().flat_map(|(at, letter)| {
        let gap = (at > 0 && letter.is_uppercase()).then_some('_');
        gap.into_iter().chain(letter.to_lowercase())
    });
    letters.collect()
}
