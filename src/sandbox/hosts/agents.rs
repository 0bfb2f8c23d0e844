//! The hosts that each known agent needs for its model and its login.

use std::ffi::OsString;
use std::path::Path;

use super::settings::{Settings, hosts_of, patterns, urls_in};
use crate::types::reach::{Endpoint, HostPattern};

pub struct Agent {
    /// The names of its program and of its package.
    names: &'static [&'static str],
    /// Its model service, by API key and by subscription.
    hosts: &'static str,
    /// Where it reports. It works without these.
    telemetry: &'static str,
    /// Where it looks for news and plugins. Its tools may have real business with the same hosts.
    chores: &'static str,
    /// A variable that it sets for its tools, and does not have itself.
    tool_variable: &'static str,
    /// The variables that move its model service. The same names count as keys in its settings.
    base_urls: &'static [&'static str],
    /// The person's own settings. A project's are not read.
    files: &'static [&'static str],
    /// The options whose value is more settings.
    options: &'static [&'static str],
    /// Cloud services, each with the variable that selects it. `{NAME|text}` is a variable's
    /// value, or else the text.
    clouds: &'static [(&'static str, &'static str)],
}

const AGENTS: &[Agent] = &[
    Agent {
        names: &["claude", "claude-code"],
        hosts: "api.anthropic.com console.anthropic.com platform.claude.com claude.ai claude.com",
        telemetry: "statsig.anthropic.com downloads.claude.ai *.ingest.sentry.io \
                    *.ingest.us.sentry.io http-intake.logs.datadoghq.com \
                    http-intake.logs.us5.datadoghq.com browser-intake-us5-datadoghq.com",
        chores: "github.com raw.githubusercontent.com storage.googleapis.com",
        tool_variable: "CLAUDECODE",
        base_urls: &[
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_BEDROCK_BASE_URL",
            "ANTHROPIC_FOUNDRY_BASE_URL",
            "ANTHROPIC_VERTEX_BASE_URL",
        ],
        files: &[
            "~/.claude/settings.json",
            "$CLAUDE_CONFIG_DIR/settings.json",
            "/etc/claude-code/managed-settings.json",
        ],
        options: &["--settings"],
        clouds: &[
            (
                "CLAUDE_CODE_USE_BEDROCK",
                "bedrock-runtime.{AWS_REGION|us-east-1}.amazonaws.com \
                 bedrock.{AWS_REGION|us-east-1}.amazonaws.com",
            ),
            (
                "CLAUDE_CODE_USE_VERTEX",
                "{CLOUD_ML_REGION|us-east5}-aiplatform.googleapis.com aiplatform.googleapis.com \
                 oauth2.googleapis.com",
            ),
            ("ANTHROPIC_FOUNDRY_RESOURCE", "{ANTHROPIC_FOUNDRY_RESOURCE|}.services.ai.azure.com"),
        ],
    },
    Agent {
        names: &["codex"],
        hosts: "api.openai.com auth.openai.com chatgpt.com",
        telemetry: "ab.chatgpt.com *.ingest.us.sentry.io",
        chores: "github.com api.github.com",
        tool_variable: "CODEX_THREAD_ID",
        base_urls: &["OPENAI_BASE_URL", "CODEX_OSS_BASE_URL", "base_url", "chatgpt_base_url"],
        files: &["~/.codex/config.toml", "$CODEX_HOME/config.toml", "/etc/codex/config.toml"],
        options: &["-c", "--config"],
        clouds: &[],
    },
    Agent {
        names: &["gemini", "gemini-cli"],
        hosts: "generativelanguage.googleapis.com cloudcode-pa.googleapis.com \
                oauth2.googleapis.com",
        telemetry: "play.googleapis.com",
        chores: "registry.npmjs.org github.com",
        tool_variable: "GEMINI_CLI",
        base_urls: &["GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT"],
        files: &["~/.gemini/.env"],
        options: &[],
        clouds: &[(
            "GOOGLE_GENAI_USE_VERTEXAI",
            "{GOOGLE_CLOUD_LOCATION|us-central1}-aiplatform.googleapis.com aiplatform.googleapis.com",
        )],
    },
    Agent {
        names: &["cursor-agent"],
        hosts: "*.cursor.sh cursor.com",
        telemetry: "downloads.cursor.com",
        chores: "",
        tool_variable: "CURSOR_AGENT",
        base_urls: &["CURSOR_API_ENDPOINT"],
        files: &[],
        options: &[],
        clouds: &[],
    },
];

/// Programs that start the one that is named among their arguments.
const LAUNCHERS: &[&str] = &["bunx", "env", "mise", "nice", "npx", "pnpm", "pnpx", "timeout"];

/// The agent that a command starts.
pub fn started_by(command: &[OsString]) -> Option<&'static Agent> {
    // A package may be named with its scope and its version.
    let mut names = command.iter().map(|word| {
        let name = Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.split('@').next().unwrap_or_default()
    });
    let named = |name| AGENTS.iter().find(|agent| agent.names.contains(&name));
    match names.next()? {
        launcher if LAUNCHERS.contains(&launcher) => names.find_map(named),
        program => named(program),
    }
}

impl Agent {
    /// The hosts of its model service, as the person has set it up.
    pub fn hosts(&self, settings: &Settings, command: &[OsString]) -> Vec<HostPattern> {
        let mut urls: Vec<_> =
            self.variable_names().filter_map(|it| settings.variable(it)).collect();
        urls.extend(settings.urls(self.files, self.base_urls));
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        for (before, word) in words.iter().zip(words.iter().skip(1)) {
            let name = word.split('=').next().unwrap_or_default();
            // A prompt may quote anything, so only settings and `env`'s assignments are read.
            if self.options.contains(&&**before)
                || self.options.contains(&name)
                || self.variable_names().any(|variable| variable == name)
            {
                urls.extend(urls_in(word, self.base_urls));
            }
        }
        let mut hosts = [patterns(self.hosts), hosts_of(urls)].concat();
        let is_on =
            |name| settings.variable(name).is_some_and(|it| !["", "0", "false"].contains(&&*it));
        for (_, list) in self.clouds.iter().filter(|(switch, _)| is_on(switch)) {
            hosts.extend(patterns(&fill_in(list, settings)));
        }
        hosts
    }

    fn variable_names(&self) -> impl Iterator<Item = &'static str> {
        self.base_urls.iter().copied().filter(|name| name.starts_with(char::is_uppercase))
    }

    /// Whether a connection by `process` is its telemetry or one of its chores, and no part of a task.
    pub fn does_without(&self, host: &Endpoint, process: Option<u32>) -> bool {
        let has = |list| patterns(list).iter().any(|pattern| pattern.matches(host));
        let is_its_own = |process| {
            let setting = format!("{}=", self.tool_variable);
            let is_set = |entry: &[u8]| entry.starts_with(setting.as_bytes());
            let variables = std::fs::read(format!("/proc/{process}/environ"));
            variables.is_ok_and(|all| !all.split(|byte| *byte == 0).any(is_set))
        };
        has(self.telemetry) || has(self.chores) && process.is_some_and(is_its_own)
    }

    /// The proxies that its own settings name.
    pub fn proxies(&self, settings: &Settings) -> Vec<String> {
        settings.urls(self.files, &["https_proxy", "http_proxy"])
    }
}

/// Replaces each `{VARIABLE|default}`.
fn fill_in(text: &str, settings: &Settings) -> String {
    let part = |part: &str| match part.split_once('|') {
        Some((variable, default)) => settings.variable(variable).unwrap_or(default.into()),
        None => part.into(),
    };
    text.split(['{', '}']).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn an_agent_is_known_by_its_program_or_behind_a_launcher() {
        let name = |line| started_by(&words(line)).map(|agent| agent.names[0]);
        assert_eq!(name("/opt/bin/claude -p codex"), Some("claude"));
        assert_eq!(name("npx -y @google/gemini-cli@latest"), Some("gemini"));
        assert_eq!(name("grep claude"), None);
    }

    #[test]
    fn a_base_url_counts_in_an_option_and_not_in_a_prompt() {
        let command =
            words("codex -c model_providers.a.base_url=http://a.test base_url=http://b.test");
        let hosts = started_by(&command).unwrap().hosts(&Settings::unrestricted(), &command);
        let allows = |name| hosts.iter().any(|host| host.matches_name(name));
        assert!(allows("a.test") && !allows("b.test"));
    }

    #[test]
    fn every_host_in_the_table_is_well_formed() {
        for list in AGENTS.iter().flat_map(|agent| [agent.hosts, agent.telemetry, agent.chores]) {
            assert_eq!(patterns(list).len(), list.split_whitespace().count(), "{list}");
        }
    }
}
