//! `review`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};

use clap::Args;
use serde_json::json;

use super::output::{ask, count, safe_lines, say};
use super::{Context, Exit, plan};
use crate::ops::review::{self, Accepted, Item};
use crate::ops::{Here, plans};
use crate::types::{Error, PlanId, Result};

/// Go through refused and waiting changes, and accept or reject each
#[derive(Args)]
#[command(after_help = "Example: kaizafs review --accept 42")]
#[group(multiple = false)]
pub struct Review {
    /// Only list them; the default where there is no terminal to ask on
    #[arg(long)]
    list: bool,
    /// Sign that this entry's change may land
    #[arg(long, value_name = "SEQ")]
    accept: Option<u64>,
    /// Sign that it may not
    #[arg(long, value_name = "SEQ")]
    reject: Option<u64>,
    /// Extend this plan over all the paths that were refused for its scope
    #[arg(long, value_name = "ID")]
    extend: Option<String>,
}

impl Review {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let here = &context.here()?;
        let (workspace, out) = (here.workspace()?, &context.out);
        if let Some(seq) = self.accept {
            let accepted = review::find(workspace, seq)?.accept(workspace, &here.signer()?)?;
            return out.report(&json!({"accepted": accepted}), |out| {
                writeln!(out, "{}", outcome(&accepted))
            });
        }
        if let Some(seq) = self.reject {
            review::find(workspace, seq)?.reject(workspace, &here.signer()?)?;
            return out.report(&json!({"rejected": seq}), |out| writeln!(out, "Rejected."));
        }
        let items = review::pending(workspace)?;
        if let Some(id) = self.extend {
            let id = extend(here, &items, workspace.plan(&id)?.id())?;
            return out.report(&json!({"id": id}), |out| writeln!(out, "{id}"));
        }
        if self.list || out.json || items.is_empty() || !io::stdin().is_terminal() {
            return out.report(&items, |out| {
                items.iter().try_for_each(|item| show(here, item, out))?;
                writeln!(out, "{} to review.", count(items.len(), "change"))
            });
        }
        go_through(here, &items).map(|()| Exit::Done)
    }
}

fn outcome(accepted: &Accepted) -> &'static str {
    match accepted {
        Accepted::Landed => "Accepted, and landed.",
        Accepted::PassesNextTime => "Accepted. It passes when its writer tries again.",
    }
}

fn show(here: &Here, item: &Item, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "entry {}: {} {}", item.seq, item.entry.tool, item.refusal)?;
    if item.entry.partial {
        writeln!(out, "  The writer was stopped part of the way, so this content will not land.")?;
    }
    let details = here
        .workspace()
        .and_then(|workspace| Ok((item.findings(workspace)?, item.diff(workspace)?)));
    let (findings, diff) = details.map_err(io::Error::other)?;
    for finding in findings.iter().filter(|_| item.acceptable) {
        writeln!(
            out,
            "  Accepting it waives {} at line {}.",
            crate::types::printable(&finding.rule),
            finding.line
        )?;
    }
    writeln!(out, "{}", safe_lines(&diff))
}

fn extend(here: &Here, items: &[Item], plan: PlanId) -> Result<PlanId> {
    let (workspace, more) = (here.workspace()?, review::outside_scope(items, plan));
    if more.is_empty() {
        return Err(Error::input(format!(
            "nothing has been refused for the scope of plan {}",
            plan.short()
        )));
    }
    let wider = plans::widen(workspace, &plan.to_string(), &more)?;
    plan::describe(here, &wider)?;
    wider.sign(workspace, &here.signer()?)
}

fn go_through(here: &Here, items: &[Item]) -> Result<()> {
    let (workspace, signer) = (here.workspace()?, here.signer()?);
    let mut extended = BTreeSet::new();
    for item in items {
        let narrow = item.entry.plan_hash.filter(|_| !item.acceptable);
        if narrow.is_some_and(|plan| extended.contains(&plan)) {
            continue;
        }
        show(here, item, &mut io::stderr())?;
        let choice = match narrow {
            Some(plan) => format!(
                "[e]xtend the plan over {}",
                crate::types::printable(review::outside_scope(items, plan).join(", "))
            ),
            None => "[a]ccept".to_owned(),
        };
        let done =
            match (ask(&format!("{choice}, [r]eject, [s]kip or [q]uit?"))?.as_deref(), narrow) {
                (Some("a"), None) => {
                    item.accept(workspace, &signer).map(|accepted| say(outcome(&accepted)))
                }
                (Some("e"), Some(plan)) => {
                    extend(here, items, plan).map(|_| _ = extended.insert(plan))
                }
                (Some("r"), _) => item.reject(workspace, &signer),
                (Some("q") | None, _) => break,
                _ => Ok(()),
            };
        match done {
            Err(error @ (Error::Refused(_) | Error::Input(_))) => {
                say(format_args!("kaizafs: {error}"))
            }
            done => done?,
        }
    }
    Ok(())
}
