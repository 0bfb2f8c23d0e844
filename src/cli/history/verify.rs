//! `verify`.

use std::io::{self, Write};

use clap::Args;

use crate::cli::terminal::colour::OUT;
use crate::cli::terminal::output::count;
use crate::cli::terminal::progress::Meter;
use crate::cli::{Context, Exit};
use crate::history::{Class, Range, Verification};
use crate::ops::history::verify::{Options, verify};
use crate::ops::team::join;
use crate::types::Result;

/// Check the ledger, the authority of each change and the stored versions, or a range of commits
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs verify --git origin/main..HEAD")]
pub struct Verify {
    /// Also check that recorded changes explain all that these commits change
    #[arg(long, value_name = "RANGE")]
    git: Option<String>,
    /// Fail unless the ledger is that of the workspace with this whole id
    #[arg(long, value_name = "WORKSPACE_ID")]
    trust: Option<String>,
    /// Exit with 0 whatever is found
    #[arg(long)]
    report_only: bool,
    /// Check each stored version by its hash, not only by its checksum
    #[arg(long)]
    rehash: bool,
}

fn write_range(out: &mut dyn Write, range: &Range, is_shared: bool) -> io::Result<()> {
    let mut paths: Vec<_> = range.paths.iter().collect();
    paths.sort_by_key(|path| path.class);
    for path in &paths {
        let plans: String =
            path.plans.iter().map(|plan| format!("  plan {}", plan.short())).collect();
        writeln!(out, "{:11}  {}{plans}", path.class, path.step.path)?;
    }
    let commits = format!("{:.12}..{:.12}", range.base, range.end);
    if paths.iter().all(|path| path.class.passes()) {
        return writeln!(out, "Explained {} in {commits}.", count(paths.len(), "path"));
    }

    let adopt = format!("An approver can sign them in: kaizafs adopt --git {commits}");
    let of_class = |class| {
        let number = paths.iter().filter(|path| path.class == class).count();
        (number > 0).then(|| count(number, "path"))
    };
    if let Some(paths) = of_class(Class::Late) {
        writeln!(out, "Late: a plan, a key or a device behind {paths} had ended. {adopt}")?;
    }
    if let Some(paths) = of_class(Class::NotSynced) {
        let next = "Run `kaizafs sync` where they were committed, and then here.";
        writeln!(out, "The evidence for {paths} is not synced. {next}")?;
    }
    if let Some(paths) = of_class(Class::Unexplained) {
        let why = if is_shared {
            ": their evidence is not synced, or they came around the mount"
        } else {
            ""
        };
        writeln!(out, "No recorded change explains {paths}{why}. {adopt}")?;
    }
    Ok(())
}

fn write_ledger(out: &mut dyn Write, ledger: &Verification) -> io::Result<()> {
    for problem in &ledger.problems {
        writeln!(out, "{problem}")?;
    }
    for path in &ledger.duplicates {
        writeln!(out, "Note: {path} is a copy of an approved plan; `kaizafs recover` removes it.")?;
    }
    if ledger.continuations > 0 {
        let times = count(ledger.continuations, "time");
        writeln!(out, "Note: the ledger was damaged and continued {times}; lines may be missing.")?;
    }
    if ledger.late > 0 {
        let late = count(ledger.late, "change");
        writeln!(
            out,
            "Note: {late} landed late: after the end of a plan, a key or a device, before that \
             was known."
        )?;
    }
    let Some(trust) = ledger.trust.filter(|_| ledger.ok) else {
        return writeln!(out, "{}", OUT.bad("NOT VERIFIED."));
    };
    let counts = [
        count(ledger.entries, "entry"),
        count(ledger.changes, "change"),
        count(ledger.seals, "seal"),
        count(ledger.statements, "statement"),
        count(ledger.plans, "plan"),
    ];
    writeln!(out, "{} {}.\nWorkspace id: {trust}", OUT.good("Verified"), counts.join(", "))
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let trust = self.trust.as_deref().map(join::workspace_id).transpose()?;
        let options = Options { git: self.git, trust, rehash: self.rehash };
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let verified = Meter::during("Verifying", |verifying| {
            Meter::during("Explaining", |explaining| {
                verify(workspace, &options, verifying, explaining)
            })
        })?;
        context.out.report(&verified, |out| {
            if let Some(range) = &verified.git {
                write_range(out, range, workspace.mirrors.is_shared())?;
            }
            write_ledger(out, &verified.ledger)
        })?;
        Ok(if verified.ledger.ok || self.report_only { Exit::Done } else { Exit::No })
    }
}
