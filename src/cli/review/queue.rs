//! `review`.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use rustix::termios::{QueueSelector, tcflush};
use serde::Serialize;
use serde_json::json;

use crate::cli::terminal::colour::{ERR, Ink, OUT};
use crate::cli::terminal::escape::safe_lines;
use crate::cli::terminal::follow;
use crate::cli::terminal::output::{complain, count, say};
use crate::cli::terminal::prompt::ask;
use crate::cli::{Context, Exit, plan};
use crate::ops::Invocation;
use crate::ops::plans;
use crate::ops::plans::proposal::{self, Proposal};
use crate::ops::review::{self, Item};
use crate::sign::Signer;
use crate::types::{Error, PlanId, RelPath, Result, printable};
use crate::workspace::Workspace;

/// A proposal that is written in the real tree makes no entry, so it has to be looked for.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// Go through the proposals and the refused changes that wait for you, and answer each
#[derive(Args)]
#[command(after_help = "Examples:\n  kaizafs review --wait\n  kaizafs review --accept 42")]
pub struct Review {
    /// Only list them; the default where there is no terminal to ask on
    #[arg(long, conflicts_with = "answer")]
    list: bool,
    /// Stay, and take each new one as it comes
    #[arg(long, conflicts_with = "answer")]
    wait: bool,
    /// Sign that this entry's change may land
    #[arg(long, value_name = "SEQ", group = "answer")]
    accept: Option<u64>,
    /// Sign that it may not
    #[arg(long, value_name = "SEQ", group = "answer")]
    reject: Option<u64>,
    /// Extend this plan over all the paths that were refused for its scope
    #[arg(long, value_name = "ID", group = "answer")]
    extend: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Waiting {
    Proposal(Box<Proposal>),
    Change(Box<Item>),
}

/// A proposal that has been edited is a new one.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Proposal(RelPath, PlanId),
    Change(u64),
}

impl Waiting {
    /// Proposals come first: an agent may be idle until one is approved.
    fn all(workspace: &Workspace) -> Result<Vec<Self>> {
        let proposals = proposal::waiting(workspace)?.into_iter().map(Box::new).map(Self::Proposal);
        let changes = review::pending(workspace)?.into_iter().map(Box::new).map(Self::Change);
        Ok(proposals.chain(changes).collect())
    }

    fn key(&self) -> Key {
        match self {
            Self::Proposal(proposal) => Key::Proposal(proposal.path.clone(), proposal.hash),
            Self::Change(item) => Key::Change(item.seq),
        }
    }

    fn show(&self, workspace: &Workspace, ink: &Ink, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Proposal(proposal) => show_proposal(proposal, ink, out),
            Self::Change(item) => show_change(workspace, item, ink, out),
        }
    }
}

impl Review {
    pub(crate) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = &context.invocation()?;
        let workspace = invocation.workspace()?;
        let out = &context.out;
        if let Some(seq) = self.accept {
            let accepted =
                review::find(workspace, seq)?.accept(workspace, &invocation.signer()?)?;
            return out.report(&json!({"accepted": accepted}), |out| {
                writeln!(out, "{}", accepted.in_words())
            });
        }
        if let Some(seq) = self.reject {
            review::find(workspace, seq)?.reject(workspace, &invocation.signer()?)?;
            return out.report(&json!({"rejected": seq}), |out| writeln!(out, "Rejected."));
        }
        if let Some(id) = self.extend {
            let plan = workspace.plans.named(&id)?.id();
            let more = review::outside_scope(&review::pending(workspace)?, plan);
            let id = extend(invocation, plan, &more)?;
            return out.report(&json!({"id": id}), |out| writeln!(out, "{id}"));
        }

        let all = Waiting::all(workspace)?;
        let asks = !self.list && !out.json && io::stdin().is_terminal();
        if asks && (self.wait || !all.is_empty()) {
            return go_through(invocation, &all, self.wait).map(|()| Exit::Done);
        }
        if self.wait {
            return keep_listing(workspace, out.json);
        }
        out.report(&all, |out| {
            all.iter().try_for_each(|waiting| waiting.show(workspace, &OUT, out))?;
            let changes = all.iter().filter(|it| matches!(it, Waiting::Change(_))).count();
            let proposals = count(all.len() - changes, "proposal");
            writeln!(out, "{proposals} and {} to review.", count(changes, "change"))
        })
    }
}

fn show_proposal(proposal: &Proposal, ink: &Ink, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", ink.strong(format_args!("proposal {}", proposal.path)))?;
    match &proposal.prepared {
        Ok(prepared) => {
            let purpose = &prepared.plan.purpose;
            let scope = prepared.plan.scope.join(", ");
            writeln!(out, "  {} [{}]\n", printable(purpose), printable(scope))
        }
        Err(problem) => writeln!(out, "  It cannot be approved as it is: {problem}\n"),
    }
}

fn show_change(
    workspace: &Workspace,
    item: &Item,
    ink: &Ink,
    out: &mut dyn Write,
) -> io::Result<()> {
    let title = ink.strong(format_args!("entry {}: {}", item.seq, item.entry.tool));
    writeln!(out, "{title} {}", ink.notice(&item.refusal))?;
    if item.entry.partial {
        writeln!(out, "  The writer was stopped part of the way, so this content will not land.")?;
    }
    let findings = item.findings(workspace).map_err(io::Error::other)?;
    for finding in findings.iter().filter(|_| item.acceptable) {
        let rule = printable(&finding.rule);
        let line = finding.line;
        writeln!(out, "  Accepting it waives {rule} at line {line}.")?;
    }
    writeln!(out, "{}", ink.diff(&item.diff(workspace).map_err(io::Error::other)?))
}

fn extend(invocation: &Invocation, plan: PlanId, more: &[String]) -> Result<PlanId> {
    if more.is_empty() {
        return Err(Error::input(format!(
            "nothing has been refused for the scope of plan {}",
            plan.short()
        )));
    }
    let workspace = invocation.workspace()?;
    let wider = plans::widen(workspace, &plan.to_string(), &crate::plan::Wanted::paths(more))?;
    plan::describe(invocation, &wider)?;
    wider.sign(workspace, &invocation.signer()?)
}

/// Prints each once, for as long as anyone reads. In JSON each is a line.
fn keep_listing(workspace: &Workspace, json: bool) -> Result<Exit> {
    let mut seen = HashSet::new();
    let mut out = io::stdout().lock();
    loop {
        let end = workspace.ledger.end()?;
        for waiting in Waiting::all(workspace)?.iter().filter(|it| seen.insert(it.key())) {
            if json {
                writeln!(out, "{}", json!(waiting))?
            } else {
                waiting.show(workspace, &OUT, &mut out)?
            }
        }
        follow::until_news(workspace, end, LOOK_AGAIN)?;
    }
}

fn go_through(invocation: &Invocation, at_first: &[Waiting], wait: bool) -> Result<()> {
    let workspace = invocation.workspace()?;
    let signer = invocation.signer()?;
    let at_first: HashSet<_> = at_first.iter().map(Waiting::key).collect();
    let mut seen = HashSet::new();
    let mut idle = false;
    loop {
        let end = workspace.ledger.end()?;
        // One answer can settle others, so the list is made anew for each.
        let Some(next) = Waiting::all(workspace)?.into_iter().find(|it| seen.insert(it.key()))
        else {
            if !wait {
                return Ok(());
            }
            if !std::mem::replace(&mut idle, true) {
                say("Waiting for proposals and refused changes. Ctrl-C ends it.");
            }
            follow::until_news(workspace, end, LOOK_AGAIN)?;
            continue;
        };
        if std::mem::take(&mut idle) {
            // The terminal's bell.
            say('\x07');
        }
        if !at_first.contains(&next.key()) {
            // What was typed before this arrived is no answer to it.
            tcflush(io::stdin(), QueueSelector::IFlush)?;
        }
        next.show(workspace, &ERR, &mut io::stderr())?;
        let answered = match &next {
            Waiting::Proposal(proposal) => answer_proposal(invocation, proposal, &signer),
            Waiting::Change(item) => answer_change(invocation, item, &signer),
        };
        match answered {
            Ok(Choice::Quit) => return Ok(()),
            Ok(_) => {}
            Err(error @ (Error::Refused(_) | Error::Input(_))) => complain(error),
            Err(error) => return Err(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Sign,
    Reject,
    Skip,
    Quit,
}

/// Each choice is offered as `[x]yz`, and taken by that letter or the whole word.
fn choose(offers: &[(&str, Choice)]) -> Result<Choice> {
    let offers = [offers, &[("skip", Choice::Skip), ("quit", Choice::Quit)]].concat();
    let shown = offers.iter().map(|(text, _)| text.split_at(1));
    let shown: Vec<_> = shown.map(|(letter, rest)| format!("[{letter}]{rest}")).collect();
    loop {
        let Some(answer) = ask(&format!("{}?", shown.join(", ")))? else { return Ok(Choice::Quit) };
        let is_meant =
            |text: &str| [text.get(..1), text.split(' ').next()].contains(&Some(&answer));
        if let Some((_, choice)) = offers.iter().find(|(text, _)| is_meant(text)) {
            return Ok(*choice);
        }
    }
}

fn answer_proposal(
    invocation: &Invocation,
    proposal: &Proposal,
    signer: &Signer,
) -> Result<Choice> {
    let Ok(prepared) = &proposal.prepared else { return Ok(Choice::Skip) };
    say(safe_lines(&prepared.bytes));
    plan::describe(invocation, prepared)?;
    let choice = choose(&[("approve", Choice::Sign)])?;
    let workspace = invocation.workspace()?;
    if choice == Choice::Sign && proposal.is_current(workspace)? {
        say(format_args!("Approved as plan {}.", prepared.sign(workspace, signer)?.short()));
    } else if choice == Choice::Sign {
        // An agent writes the header first, and its steps a moment later.
        say(ERR.doubtful("It has changed since it was shown, so nothing was signed.\n"));
    }
    Ok(choice)
}

fn answer_change(invocation: &Invocation, item: &Item, signer: &Signer) -> Result<Choice> {
    let workspace = invocation.workspace()?;
    let wider = match item.entry.plan_hash.filter(|_| !item.acceptable) {
        Some(plan) => Some((plan, review::outside_scope(&review::pending(workspace)?, plan))),
        None => None,
    };
    let offer = match &wider {
        Some((_, more)) => format!("extend the plan over {}", printable(more.join(", "))),
        None => "accept".to_owned(),
    };
    let choice = choose(&[(&offer, Choice::Sign), ("reject", Choice::Reject)])?;
    match (choice, wider) {
        (Choice::Sign, Some((plan, more))) => {
            say(format_args!("Extended as plan {}.", extend(invocation, plan, &more)?.short()))
        }
        (Choice::Sign, None) => say(item.accept(workspace, signer)?.in_words()),
        (Choice::Reject, _) => item.reject(workspace, signer)?,
        (Choice::Skip | Choice::Quit, _) => {}
    }
    Ok(choice)
}
