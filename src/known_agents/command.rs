//! Finds the agents that a command starts: itself, behind a launcher, or in a shell's script.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use ast_grep_core::tree_sitter::LanguageExt;
use ast_grep_language::SupportLang;

use super::row::Agent;
use super::rows::named;
use super::unknown::Unknown;

/// Programs that only start the one that they are given.
const LAUNCHERS: &str = "bun bunx env exec mise nice node nohup npm npx pipx pnpm pnpx python \
    python3 stdbuf time timeout uv uvx yarn";
/// The words by which a launcher is told to do that.
const VERBS: [&str; 5] = ["dlx", "exec", "run", "tool", "x"];
const SHELLS: [&str; 5] = ["bash", "dash", "ksh", "sh", "zsh"];
/// How many scripts are read for one command. They may call each other.
const MOST_SCRIPTS: usize = 8;

/// Reads the script that a word names, unless a run could have written it.
type ReadScript<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a run's command starts.
#[derive(Default)]
pub struct Started {
    pub agents: Vec<&'static Agent>,
    /// The command's own program, if it starts no known agent.
    pub unknown: Option<Unknown>,
    /// The words of the command and of its scripts, which may set a model's URL.
    pub words: Vec<String>,
}

impl Started {
    /// What `command` starts. Only what the person typed, and what `read` gives, is believed.
    pub fn by(command: &[OsString], read: ReadScript) -> Self {
        let words: Vec<_> =
            command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut search = Search { found: Self::default(), read, scripts: Vec::new() };
        search.command(&words);
        let mut found = search.found;
        if found.agents.is_empty() {
            found.unknown = own_program(&words).and_then(|word| Unknown::new(program_name(word)));
        }
        found
    }

    pub fn add(&mut self, agent: &'static Agent) {
        self.unknown = None;
        if !self.has(agent) {
            self.agents.push(agent);
        }
    }

    pub fn has(&self, agent: &Agent) -> bool {
        self.agents.iter().any(|other| other.names == agent.names)
    }
}

/// The agent that a running process is, by its command line.
pub fn of_process(process: u32) -> Option<&'static Agent> {
    let line = fs::read(format!("/proc/{process}/cmdline")).ok()?;
    let words = line.split(|byte| *byte == 0).take(16);
    let words: Vec<_> = words.map(|word| String::from_utf8_lossy(word).into_owned()).collect();
    agent_among(&programs(&words))
}

struct Search<'a> {
    found: Started,
    read: ReadScript<'a>,
    /// The texts that have been searched.
    scripts: Vec<String>,
}

impl Search<'_> {
    fn command(&mut self, words: &[String]) {
        self.found.words.extend_from_slice(words);
        let programs = programs(words);
        let agent = agent_among(&programs);
        agent.into_iter().for_each(|agent| self.found.add(agent));
        // A wrapper may have the agent's own name, and set its model's URL.
        let script = programs.last().and_then(|words| self.script_of(words));
        if let Some(script) = script.filter(|it| !self.scripts.contains(it))
            && self.scripts.len() < MOST_SCRIPTS
        {
            self.scripts.push(script.clone());
            self.script(&script);
        }
    }

    /// The text that a shell runs for this command.
    fn script_of(&self, words: &[String]) -> Option<String> {
        let (program, arguments) = words.split_first()?;
        if !SHELLS.contains(&program_name(program)) {
            let is_for_a_shell = |text: &String| {
                let first = text.lines().next().and_then(|line| line.strip_prefix("#!"));
                first.is_some_and(|line| line.split(['/', ' ']).any(|it| SHELLS.contains(&it)))
            };
            return (self.read)(program).filter(is_for_a_shell);
        }
        let mut is_inline = false;
        let mut arguments = arguments.iter();
        loop {
            match arguments.next()? {
                long if long.starts_with("--") => {}
                short if short.starts_with(['-', '+']) => {
                    is_inline |= short.contains('c');
                    if short.ends_with(['o', 'O']) {
                        arguments.next();
                    }
                }
                text if is_inline => return Some(text.clone()),
                file if file.contains('/') => return (self.read)(file),
                file => return (self.read)(&format!("./{file}")),
            }
        }
    }

    fn script(&mut self, text: &str) {
        let unquoted = |word: &str| shlex::split(word).map_or(word.into(), |parts| parts.join(" "));
        let tree = SupportLang::Bash.ast_grep(text);
        for node in tree.root().dfs() {
            if node.kind() == "variable_assignment" {
                self.found.words.push(unquoted(&node.text()));
            } else if node.kind() == "command" {
                let words = node.children().skip_while(|word| word.kind() != "command_name");
                self.command(&words.map(|word| unquoted(&word.text())).collect::<Vec<_>>());
            }
        }
    }
}

/// The command's program, or the package that it fetches and starts. A project's own script has
/// none, since its name says nothing of what it runs.
fn own_program(words: &[String]) -> Option<&String> {
    let first = words.first()?;
    let program = match program_name(first) {
        "bunx" | "npx" | "pnpx" | "uvx" => programs(words).first()?.first()?,
        _ => first,
    };
    (!program.contains('/') || program.starts_with(['/', '@'])).then_some(program)
}

fn agent_among(programs: &[&[String]]) -> Option<&'static Agent> {
    programs.iter().find_map(|words| named(program_name(words.first()?)))
}

/// The command from each word on that may be the program that runs in the end. There are several
/// only behind a launcher, where a word after an option may be that option's value.
fn programs(words: &[String]) -> Vec<&[String]> {
    let mut found = Vec::new();
    let mut is_launched = false;
    let mut follows_option = false;
    for (at, word) in words.iter().enumerate() {
        let name = program_name(word);
        let rest = words.get(at..).unwrap_or_default();
        let is_setting = word.contains('=') || word.starts_with(|c: char| c.is_ascii_digit());
        if LAUNCHERS.split(' ').any(|launcher| launcher == name) {
            is_launched = true;
        } else if !is_launched || !(word.starts_with('-') || is_setting || VERBS.contains(&name)) {
            found.push(rest);
            if !follows_option || named(name).is_some() || SHELLS.contains(&name) {
                break;
            }
        }
        follows_option = word.starts_with('-') && word != "--" && !is_setting;
    }
    found
}

/// A program's name, from its path or from a package such as `@scope/name@1`.
fn program_name(word: &str) -> &str {
    let name = Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = name.split('@').next().unwrap_or_default();
    let is_python = name.starts_with("python3.");
    let stem = [".exe", ".js"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    if is_python { "python3" } else { stem }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(line: &str) -> Started {
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        Started::by(&words, &|name| match name {
            "mine" | "./mine" => Some("#!/bin/sh\n# codex\nexec env A=1 claude \"$@\"".into()),
            "loop" => Some("#!/usr/bin/env bash\nloop; loop; mine".into()),
            "python-script" => Some("#!/usr/bin/python3\nclaude".into()),
            _ => None,
        })
    }

    #[test]
    fn an_agent_counts_only_where_a_program_is_expected() {
        for (line, expected) in [
            ("/opt/bin/claude -p codex", "claude"),
            ("npx -y @google/gemini-cli@latest", "gemini"),
            ("uvx --python 3.12 --from aider-chat aider", "aider"),
            ("env -u A B=c timeout 5m pnpm dlx opencode-ai", "opencode"),
            ("mise exec node@22 -- codex", "codex"),
            ("bash -euo pipefail -c 'cd a && A=1 claude -p x | tee log; codex'", "claude codex"),
            ("nice bash -lc 'for a in b; do x=$(\"$HOME/bin/pi\" -p $a); done'", "pi"),
            ("mine", "claude"),
            ("sh mine", "claude"),
            ("loop", "claude"),
            ("grep claude", ""),
            ("timeout 5 grep -r claude", ""),
            ("pnpm test claude", ""),
            ("sh -c 'command -v claude; echo codex # pi'", ""),
            ("python-script", ""),
            ("bash", ""),
        ] {
            let names: Vec<_> = started(line).agents.iter().map(|agent| agent.name()).collect();
            assert_eq!(names.join(" "), expected, "{line}");
        }
    }

    #[test]
    fn a_build_tool_or_a_projects_script_is_no_unknown_agent() {
        let unknown = |line| started(line).unknown.map(|it| it.name);
        assert_eq!(unknown("npx -y @acme/robo-cli fix").as_deref(), Some("robo-cli"));
        for line in ["cargo test", "./deploy", "bash -c robo", "claude", "npm run deploy"] {
            assert_eq!(unknown(line), None, "{line}");
        }
    }
}
