//! What is known about each agent: its programs, its own secrets and its state.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::catalog::{Tool, cache};
use super::environment::Environment;

pub struct Agent {
    /// The names of its programs, and of the packages that a launcher may be given.
    programs: &'static [&'static str],
    /// The secret variables with which it reaches its model.
    variables: &'static [&'static str],
    /// A file of its state, and a key there whose value names one more such variable.
    variable_setting: Option<(&'static str, &'static str)>,
    /// The directory that it must write to, which the sandbox keeps apart from the user's.
    pub(super) state: Option<Tool>,
    /// Where else below the home directory it keeps its login. Other commands do not see these.
    pub(super) logins: &'static [&'static str],
}

/// Programs that only start the one that they are given.
const LAUNCHERS: &[&str] =
    &["bunx", "env", "mise", "nice", "node", "npx", "pnpm", "pnpx", "timeout", "uvx"];

/// The keys of an agent that works with any provider.
const PROVIDERS_KEYS: &[&str] =
    &["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"];

const fn agent(programs: &'static [&'static str], variables: &'static [&'static str]) -> Agent {
    Agent { programs, variables, variable_setting: None, state: None, logins: &[] }
}

const fn state(name: &'static str, path: &'static str, variable: Option<&'static str>) -> Tool {
    Tool { always: true, scripts: true, ..cache(name, path, variable) }
}

pub(super) static AGENTS: &[Agent] = &[
    Agent {
        state: Some(Tool {
            shown: &[
                "agents",
                "bin",
                "commands",
                "hooks",
                "keybindings.json",
                "local",
                "output-styles",
                "plugins",
                "rules",
                "scripts",
                "settings.json",
                "settings.local.json",
                "skills",
            ],
            copied: &[".claude.json"],
            beside: Some(".claude.json"),
            login: Some(".credentials.json"),
            ..state("claude", ".claude", Some("CLAUDE_CONFIG_DIR"))
        }),
        ..agent(
            &["claude", "claude-code"],
            &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "ANTHROPIC_BASE_URL",
                "ANTHROPIC_CUSTOM_HEADERS",
                "ANTHROPIC_FOUNDRY_API_KEY",
                "AWS_BEARER_TOKEN_BEDROCK",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ],
        )
    },
    Agent {
        state: Some(Tool {
            shown: &[".env", "agents", "hooks", "hooks.json", "packages", "prompts", "rules"],
            copied: &["config.toml", "skills"],
            login: Some("auth.json"),
            ..state("codex", ".codex", Some("CODEX_HOME"))
        }),
        variable_setting: Some(("config.toml", "env_key")),
        ..agent(&["codex"], &["CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"])
    },
    Agent {
        state: Some(Tool {
            shown: &[".env", "commands", "extensions", "hooks", "policies", "skills"],
            copied: &["google_accounts.json", "settings.json", "trustedFolders.json"],
            login: Some("oauth_creds.json"),
            ..state("gemini", ".gemini", None)
        }),
        ..agent(&["gemini", "gemini-cli"], &["GEMINI_API_KEY", "GOOGLE_API_KEY"])
    },
    Agent {
        state: Some(Tool {
            always: false,
            shown: &["commands", "hooks", "hooks.json", "mcp.json", "rules", "skills"],
            copied: &["cli-config.json"],
            ..state("cursor", ".cursor", None)
        }),
        logins: &[".config/cursor/auth.json"],
        ..agent(&["cursor-agent"], &["CURSOR_API_KEY"])
    },
    Agent {
        logins: &[".aider.conf.yml", ".aider"],
        ..agent(&["aider", "aider-chat"], PROVIDERS_KEYS)
    },
    Agent { logins: &[".local/share/amp"], ..agent(&["amp"], &["AMP_API_KEY"]) },
    Agent { logins: &[".cline"], ..agent(&["cline"], PROVIDERS_KEYS) },
    Agent { logins: &[".copilot"], ..agent(&["copilot"], &["COPILOT_GITHUB_TOKEN"]) },
    Agent { logins: &[".config/goose"], ..agent(&["goose"], PROVIDERS_KEYS) },
    Agent {
        logins: &[".config/opencode", ".local/share/opencode"],
        ..agent(&["opencode", "opencode-ai"], PROVIDERS_KEYS)
    },
    Agent { logins: &[".pi"], ..agent(&["pi"], PROVIDERS_KEYS) },
    Agent {
        logins: &[".qwen"],
        ..agent(&["qwen", "qwen-code"], &["DASHSCOPE_API_KEY", "OPENAI_API_KEY"])
    },
];

/// A program's name, from its path or from a package such as `@scope/name@1`.
fn program_name(word: &OsString) -> Option<&str> {
    Path::new(word).file_name()?.to_str()?.split('@').next()
}

impl Agent {
    /// The agent that a command starts, directly or through a launcher such as `npx`. A shell is no
    /// launcher, so a check is never an agent.
    pub fn started_by(command: &[OsString]) -> Option<&'static Self> {
        let is_launched = LAUNCHERS.contains(&program_name(command.first()?)?);
        let words = command.iter().take(if is_launched { command.len() } else { 1 });
        let mut names = words.filter_map(program_name);
        names.find_map(|name| AGENTS.iter().find(|agent| agent.programs.contains(&name)))
    }

    /// The secret variables that are its own.
    pub fn variables(&self) -> Vec<String> {
        let listed = self.variables.iter().map(|name| name.to_string());
        listed.chain(self.configured_variables().unwrap_or_default()).collect()
    }

    fn configured_variables(&self) -> Option<Vec<String>> {
        let (file, key) = self.variable_setting?;
        let directory = self.state.as_ref()?.directory(&Environment::inherit(&[]))?;
        let settings = fs::read_to_string(directory.join(file)).ok()?;
        let values = settings.lines().filter_map(|line| {
            let value = line.trim().strip_prefix(key)?.trim_start().strip_prefix('=')?;
            value.split(['"', '\'']).nth(1).map(String::from)
        });
        Some(values.collect())
    }
}
