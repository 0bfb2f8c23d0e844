//! `integrate`, `hook` and `mcp`.

use std::io::{self, Write};

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};

use super::terminal::output::say;
use super::{Context, Exit};
use crate::agent::{self, Agent};
use crate::ledger::Home;
use crate::ops::Invocation;
use crate::ops::team::git_hooks;
use crate::types::{Error, Result, Role, printable, shown};

/// What kaizafs has hooks for.
#[derive(Clone, Copy)]
enum Program {
    Agent(Agent),
    Git,
}

impl ValueEnum for Program {
    fn value_variants<'a>() -> &'a [Self] {
        use Agent::{Claude, Codex, Cursor, Gemini};
        &[
            Self::Agent(Claude),
            Self::Agent(Codex),
            Self::Agent(Gemini),
            Self::Agent(Cursor),
            Self::Git,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Agent(agent) => agent.to_possible_value(),
            Self::Git => Some(PossibleValue::new("git")),
        }
    }
}

/// Add kaizafs's hooks and MCP server to an agent's settings in this project, or its hooks to git
#[derive(Args)]
#[command(after_help = "Examples:\n  kaizafs integrate gemini\n  kaizafs integrate git")]
pub struct Integrate {
    /// An agent, or git
    #[arg(ignore_case = true)]
    agent: Program,
    /// Take them out again
    #[arg(long)]
    remove: bool,
}

impl Integrate {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let changed: Vec<_> = match self.agent {
            Program::Agent(agent) => {
                agent::integrate(&invocation, agent, self.remove)?.iter().map(printable).collect()
            }
            Program::Git => {
                let files = git_hooks::integrate(&invocation, self.remove)?;
                files.iter().map(|file| shown(file)).collect()
            }
        };
        context.out.report(&serde_json::json!({"changed": changed}), |out| {
            let verb = if self.remove { "Removed from" } else { "Added to" };
            changed.iter().try_for_each(|path| writeln!(out, "{verb} {path}"))?;
            let next = match self.agent {
                _ if changed.is_empty() => "Nothing needed changing.",
                _ if self.remove => return Ok(()),
                Program::Git => "Commits now name their plans, and a push syncs first.",
                Program::Agent(Agent::Codex) => {
                    "In Codex, trust this project, and then its hooks with /hooks."
                }
                _ => "Restart the agent. It may ask you to trust these settings.",
            };
            writeln!(out, "{next}")
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum GitHook {
    CommitMsg,
    PrePush,
}

/// Answer one call of an agent's hook, given as JSON on standard input, or of git's
#[derive(Args)]
#[command(after_help = r#"Example:
  echo '{"hook_event_name": "SessionStart"}' | kaizafs hook claude"#)]
pub struct Hook {
    /// An agent, or git
    #[arg(ignore_case = true)]
    agent: Program,
    /// Which of git's hooks
    #[arg(requires = "argument")]
    hook: Option<GitHook>,
    /// The first argument that git gave it
    #[arg(allow_hyphen_values = true)]
    argument: Option<String>,
}

impl Hook {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match (self.agent, self.hook.zip(self.argument)) {
            (Program::Agent(agent), None) => {
                let open = |dir: &_| Invocation::new(dir, Home::from_env()?, None);
                if let Some(reply) = agent::hook::answer(agent, io::stdin(), &context.dir, open)? {
                    writeln!(io::stdout(), "{reply}")?;
                }
            }
            (Program::Git, Some((GitHook::CommitMsg, file))) => {
                git_hooks::commit_msg(
                    &context.invocation()?,
                    &std::path::absolute(context.file(file.as_ref()))?,
                )?;
            }
            (Program::Git, Some((GitHook::PrePush, remote))) => {
                match git_hooks::pre_push(&context.invocation()?, &remote)? {
                    Ok(done) => super::team::write_synced(&mut io::stderr(), &done)?,
                    Err(why) => say(format_args!("kaizafs: the ledger is not synced. {why}")),
                }
            }
            _ => {
                return Err(Error::input(
                    "git, and only git, takes a hook's name and its argument",
                ));
            }
        }
        Ok(Exit::Done)
    }
}

/// Serve the Model Context Protocol on standard input and output
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs mcp --role auditor")]
pub struct Mcp {
    /// Outside a mount: agent (the default), planner, executor or auditor
    #[arg(long)]
    role: Option<Role>,
    /// Outside a mount: write under this approved plan; repeat it to add more
    #[arg(long, value_name = "ID")]
    plan: Vec<String>,
}

impl Mcp {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        agent::mcp::serve(context.invocation()?, self.role, self.plan).map(|()| Exit::Done)
    }
}
