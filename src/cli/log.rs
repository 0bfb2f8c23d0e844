//! `log`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::output::local_time;
use super::{Context, Exit};
use crate::ledger::{Entry, Filter, Outcome, Tool};
use crate::types::{Result, printable};

#[derive(Clone, Copy, ValueEnum)]
enum Wanted {
    Ok,
    Refused,
}

/// List what has happened, oldest first
#[derive(Args)]
#[command(after_help = "Example: kaizafs log --result refused --path src/")]
pub struct Log {
    /// Only under this plan, and those that it replaced or that replaced it
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Only at or below this path
    #[arg(long)]
    path: Option<PathBuf>,
    /// Only by this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only with this result
    #[arg(long, ignore_case = true)]
    result: Option<Wanted>,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
}

impl Log {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let here = context.here()?;
        let workspace = here.workspace()?;
        let plan = self.plan.map(|id| workspace.plan(&id)).transpose()?;
        let filter = Filter {
            plans: plan
                .map(|plan| workspace.law().map(|law| law.state.lineage(plan.id())))
                .transpose()?
                .unwrap_or_default(),
            path: self.path.map(|path| here.locate(&path)).transpose()?,
            session: self.session.map(|id| id.to_ascii_lowercase()),
            result: self.result.map(|wanted| {
                if matches!(wanted, Wanted::Ok) { Outcome::Ok } else { Outcome::Refused }
            }),
            last: self.last,
            ..Filter::default()
        };
        let mut out = BufWriter::new(io::stdout().lock());
        for line in workspace.find(&filter)? {
            let line = line?;
            if context.out.json {
                out.write_all(&line.text)?;
                writeln!(out)?;
            } else if let Some(entry) = line.entry().ok().filter(|entry| entry.tool != Tool::Seal) {
                write_entry(&mut out, &entry)?;
            }
        }
        out.flush()?;
        Ok(Exit::Done)
    }
}

fn write_entry(out: &mut dyn Write, entry: &Entry) -> io::Result<()> {
    write!(
        out,
        "{:>5}  {}  {:7}  {}",
        entry.seq,
        local_time(entry.timestamp),
        entry.result.to_string(),
        entry.tool
    )?;
    entry.from.iter().try_for_each(|from| write!(out, " {from} ->"))?;
    entry.path.iter().try_for_each(|path| write!(out, " {path}"))?;
    entry.code.iter().try_for_each(|code| write!(out, "  {code}"))?;
    entry.count.iter().try_for_each(|count| write!(out, " x{count}"))?;
    entry.plan_hash.iter().try_for_each(|plan| write!(out, "  plan {}", plan.short()))?;
    let by_a_program = entry.actor.iter().filter(|_| entry.tool.changes_the_tree());
    by_a_program
        .into_iter()
        .try_for_each(|actor| write!(out, "  by {}", printable(&actor.program)))?;
    writeln!(out)
}
