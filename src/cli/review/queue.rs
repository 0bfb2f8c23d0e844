//! `review`.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use clap::Args;
use serde_json::json;

use super::dialogue::{LOOK_AGAIN, go_through};
use super::waiting::{Waiting, tally};
use crate::cli::terminal::colour::OUT;
use crate::cli::terminal::follow;
use crate::cli::terminal::output::say;
use crate::cli::{Context, Exit, plan};
use crate::ops::Invocation;
use crate::ops::plans::proposal;
use crate::ops::review::{self, Accepted, Change};
use crate::types::Result;
use crate::workspace::Workspace;

/// Answer the proposals, changes, hosts, secrets and pushes that wait for you, in every worktree
#[derive(Args)]
#[command(
    after_help = "Examples:\n  kaizafs review --wait\n  kaizafs review --accept 42\n  kaizafs review --reject 42 -m 'Leave the schema alone'\n  kaizafs review --extend 3fa9c1 Cargo.lock api.example.com"
)]
pub struct Review {
    /// Only list them; the default where there is no terminal to ask on
    #[arg(long, conflicts_with = "answer")]
    list: bool,
    /// Stay, and take each new one as it comes
    #[arg(long, conflicts_with = "answer")]
    wait: bool,
    /// Land this entry's change, as it was last listed
    #[arg(long, value_name = "SEQ", group = "answer")]
    accept: Option<u64>,
    /// Say no to an entry, or to a proposal's file
    #[arg(long, value_name = "SEQ|FILE", group = "answer")]
    reject: Option<String>,
    /// The reason, which the agent is told
    #[arg(long, short, value_name = "TEXT", requires = "reject")]
    message: Option<String>,
    /// Extend this plan over what was refused for it
    #[arg(long, value_name = "ID", group = "answer")]
    extend: Option<String>,
    /// The paths, hosts, secrets, branches or entries to extend it over; if left out, all but
    /// protected paths and secrets
    #[arg(value_name = "ITEM", requires = "extend")]
    items: Vec<String>,
}

impl Review {
    pub(crate) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = &context.invocation()?;
        let workspace = invocation.workspace()?;
        let out = &context.out;
        if let Some(seq) = self.accept {
            let accepted = accept(invocation, seq)?;
            return out.report(&json!({"accepted": accepted}), |out| {
                writeln!(out, "{}", accepted.in_words())
            });
        }
        if let Some(name) = &self.reject {
            let rejected = reject(invocation, name, self.message.as_deref())?;
            return out.report(&json!({"rejected": rejected}), |out| writeln!(out, "Rejected."));
        }
        if let Some(id) = &self.extend {
            return extend(context, invocation, id, &self.items);
        }

        let all = Waiting::all(workspace)?;
        let asks = !self.list && !out.json && io::stdin().is_terminal();
        if asks && (self.wait || !all.is_empty()) {
            return go_through(invocation, &all, self.wait).map(|()| Exit::Done);
        }
        if self.wait {
            return keep_listing(workspace, out.json);
        }
        review::remember_shown(workspace, all.iter().filter_map(Waiting::item))?;
        out.report(&all, |out| {
            all.iter().try_for_each(|waiting| waiting.list(workspace, &OUT, out))?;
            writeln!(out, "{}", tally(&all))
        })
    }
}

fn accept(invocation: &Invocation, seq: u64) -> Result<Accepted> {
    let workspace = invocation.workspace()?;
    let item = review::find(workspace, seq)?;
    let cautions = Change::of(workspace, &item)?.cautions(workspace)?;
    let shown = review::last_shown(workspace, &item)?;
    let accepted = review::accept(workspace, &invocation.signer()?, &item, shown)?;
    if item.entry.partial {
        cautions.iter().for_each(say);
    }
    Ok(accepted)
}

/// Rejects the entry or the proposal that `name` is, and returns its number or its path.
fn reject(invocation: &Invocation, name: &str, reason: Option<&str>) -> Result<serde_json::Value> {
    let workspace = invocation.workspace()?;
    if let Ok(seq) = name.parse() {
        review::reject(workspace, &invocation.signer()?, &review::find(workspace, seq)?, reason)?;
        return Ok(json!(seq));
    }
    let proposal = proposal::find(invocation, Path::new(name))?;
    review::reject_proposal(workspace, &invocation.signer()?, &proposal, reason)?;
    Ok(json!(proposal.file.path))
}

fn extend(context: &Context, invocation: &Invocation, id: &str, names: &[String]) -> Result<Exit> {
    let workspace = invocation.workspace()?;
    let pending = review::pending(workspace)?;
    let widening = review::widening(workspace, &pending, id)?;
    let chosen = widening.choose(names)?;
    let wider = widening.prepare(workspace, &chosen)?;
    plan::describe(invocation, &wider)?;
    let id = wider.sign(workspace, &invocation.signer()?)?;
    for item in widening.items.iter().filter(|item| names.is_empty() && item.must_be_named()) {
        say(format_args!("Left out: {}. It is added only if you name it.", item.subject));
    }
    let is_chosen = |seq| chosen.iter().any(|item| item.seq() == seq);
    for kept in review::pending(workspace)?.iter().filter(|item| is_chosen(item.seq())) {
        let seq = kept.seq();
        say(format_args!("The change to {} is kept: kaizafs review --accept {seq}", kept.title()));
    }
    context.out.report(&json!({"id": id}), |out| writeln!(out, "{id}"))
}

/// Prints each once, for as long as anyone reads. In JSON each is a line.
fn keep_listing(workspace: &Workspace, json: bool) -> Result<Exit> {
    let mut seen = HashSet::new();
    let mut out = io::stdout().lock();
    loop {
        let end = workspace.ledger.end()?;
        for waiting in Waiting::all(workspace)?.iter().filter(|it| seen.insert(it.key())) {
            review::remember_shown(workspace, waiting.item())?;
            if json {
                writeln!(out, "{}", json!(waiting))?
            } else {
                waiting.list(workspace, &OUT, &mut out)?
            }
        }
        follow::until_news(workspace, end, LOOK_AGAIN)?;
    }
}
