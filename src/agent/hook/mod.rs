//! One call of an agent's hook: its JSON in, and JSON in its own format out.

mod edits;
mod patch;
mod text;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Agent, Event};
use crate::ops::agent::briefing::{Brief, Moment};
use crate::ops::plans::proposal::Submit;
use crate::ops::{Grant, Invocation};
use crate::types::{Digest, Error, InputError, Result};

/// The limit on a call's input, which includes a tool's output.
const MAX_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Call {
    hook_event_name: String,
    session_id: Option<String>,
    conversation_id: Option<String>,
    /// Set in a subagent's calls.
    agent_id: Option<String>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    workspace_roots: Vec<PathBuf>,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
    #[serde(default)]
    tool_response: Value,
    /// What began a compaction.
    trigger: Option<String>,
}

enum Reply {
    Nothing,
    Tell(String),
    Deny(String),
}

fn parse(input: impl Read) -> Result<Call> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let fault = |cause: String| {
        InputError::new(cause).in_file("the hook's input").hint(
            "An agent passes one JSON object on standard input. The mount enforces all the same.",
        )
    };
    if bytes.len() > MAX_BYTES {
        return Err(fault(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)).into());
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(serde_json::from_slice(json).map_err(|cause| fault(cause.to_string()))?)
}

/// Answers one call, and returns what to print, if anything. `open` makes an invocation for a
/// directory, and `dir` is this process's.
pub fn answer(
    agent: Agent,
    input: impl Read,
    dir: &Path,
    open: impl Fn(&Path) -> Result<Invocation>,
) -> Result<Option<Value>> {
    let call = parse(input)?;
    let name = call.hook_event_name.as_str();
    let Some((_, event)) = agent.events().iter().find(|(known, _)| *known == name) else {
        return Ok(None);
    };
    // Gemini CLI announces one of these before every request, and seldom goes on to compact.
    if agent == Agent::Gemini && call.trigger.as_deref() == Some("auto") {
        return Ok(None);
    }
    // An agent may have left its project with `cd`, and still edit there.
    let project = std::env::var_os("CLAUDE_PROJECT_DIR").map(PathBuf::from);
    let places = call.cwd.iter().chain(&call.workspace_roots).chain(&project).map(|it| &**it);
    let mut places = places
        .chain([dir])
        .filter_map(|place| open(place).inspect_err(|cause| log::debug!("{cause}")).ok());
    let reply = match places.find(|invocation| invocation.is_mounted() || invocation.site().is_ok())
    {
        Some(invocation) => call.reply(*event, &invocation)?,
        None => Reply::Nothing,
    };
    // When its tool has failed, Gemini CLI passes on only the error, which a denial replaces.
    let failure = call.tool_response.pointer("/error/message").and_then(Value::as_str);
    let reply = match (reply, failure) {
        (Reply::Tell(text), Some(error)) if agent == Agent::Gemini => {
            Reply::Deny(format!("{error}\n{text}"))
        }
        (reply, _) => reply,
    };

    let specific =
        |key: &str, text: String| json!({"hookSpecificOutput": {"hookEventName": name, key: text}});
    // Nothing is ever allowed outright: that would skip the agent's own questions to the person.
    Ok(match (reply, agent) {
        // Cursor takes empty output for a failed hook.
        (Reply::Nothing, Agent::Cursor) => Some(json!({})),
        (Reply::Nothing, _) => None,
        (Reply::Tell(text), Agent::Cursor) => Some(json!({"additional_context": text})),
        (Reply::Tell(text), _) => Some(specific("additionalContext", text)),
        (Reply::Deny(text), Agent::Cursor) => {
            Some(json!({"permission": "deny", "user_message": text, "agent_message": text}))
        }
        (Reply::Deny(text), Agent::Gemini) => Some(json!({"decision": "deny", "reason": text})),
        (Reply::Deny(text), Agent::Claude | Agent::Codex) => Some(json!({"hookSpecificOutput": {
            "hookEventName": name, "permissionDecision": "deny", "permissionDecisionReason": text,
        }})),
    })
}

impl Call {
    fn reply(&self, event: Event, invocation: &Invocation) -> Result<Reply> {
        let tool = self.tool_name.as_deref().unwrap_or_default();
        let grant = Grant::default();
        let plan = self.tool_input.get("plan").and_then(Value::as_str);
        if let Some(plan) = plan.filter(|plan| tool == "ExitPlanMode" && !plan.trim().is_empty()) {
            return match invocation.ask_with(&grant, Submit { text: plan.into(), unfinished: true })
            {
                Ok(submitted) => Ok(Reply::Tell(text::proposal(&submitted))),
                Err(error @ (Error::Refused(_) | Error::Input(_))) => {
                    Ok(Reply::Tell(format!("kaizafs: this plan was not proposed: {error}")))
                }
                Err(error) => Err(error),
            };
        }

        let moment = match event {
            Event::Start => Moment::Start,
            Event::Compacting => Moment::Compacting,
            Event::Prompt => Moment::Prompt,
            Event::AfterTool => Moment::AfterTool,
            Event::BeforeTool => Moment::BeforeEdits(edits::of(
                invocation,
                self.cwd.as_deref(),
                tool,
                &self.tool_input,
            )),
        };
        if moment == Moment::BeforeEdits(Vec::new()) {
            return Ok(Reply::Nothing);
        }
        let id = self.session_id.as_ref().or(self.conversation_id.as_ref());
        let conversation = Digest::of(json!([id, self.agent_id]).to_string());
        let briefing = invocation.ask_with(&grant, Brief { conversation, moment })?;
        Ok(match text::briefing(&briefing) {
            text if text.is_empty() => Reply::Nothing,
            text if event == Event::BeforeTool => Reply::Deny(text),
            text => Reply::Tell(text),
        })
    }
}
