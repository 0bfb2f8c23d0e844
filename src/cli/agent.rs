//! `integrate`, `hook` and `mcp`.

use std::io::{self, Write};

use clap::Args;

use super::{Context, Exit};
use crate::agent::{self, Agent};
use crate::ledger::Home;
use crate::ops::Here;
use crate::types::{Result, Role};

/// Add kaizafs's hooks and MCP server to an agent's settings in this project
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs integrate gemini")]
pub struct Integrate {
    /// The agent
    #[arg(ignore_case = true)]
    agent: Agent,
    /// Take them out again
    #[arg(long)]
    remove: bool,
}

impl Integrate {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let changed = agent::integrate(&context.here()?, self.agent, self.remove)?;
        context.out.report(&serde_json::json!({"changed": changed}), |out| {
            let verb = if self.remove { "Removed from" } else { "Added to" };
            changed.iter().try_for_each(|path| writeln!(out, "{verb} {path}"))?;
            let next = match self.agent {
                _ if changed.is_empty() => "Nothing needed changing.",
                _ if self.remove => return Ok(()),
                Agent::Codex => "In Codex, trust this project, and then its hooks with /hooks.",
                _ => "Restart the agent. It may ask you to trust these settings.",
            };
            writeln!(out, "{next}")
        })
    }
}

/// Answer one call of an agent's hook, given as JSON on standard input
#[derive(Args)]
#[command(after_help = r#"Example:
  echo '{"hook_event_name": "SessionStart"}' | kaizafs hook claude"#)]
pub struct Hook {
    /// The agent
    #[arg(ignore_case = true)]
    agent: Agent,
}

impl Hook {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let open = |dir: &_| Here::new(dir, Home::from_env()?, None);
        if let Some(reply) = agent::hook::answer(self.agent, io::stdin(), &context.dir, open)? {
            writeln!(io::stdout(), "{reply}")?;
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
        agent::mcp::serve(context.here()?, self.role, self.plan).map(|()| Exit::Done)
    }
}
