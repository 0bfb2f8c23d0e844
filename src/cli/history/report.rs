//! `report` and `export`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde_json::json;

use crate::cli::terminal::output::count;
use crate::cli::terminal::progress::Meter;
use crate::cli::{Context, Exit, task};
use crate::history;
use crate::ops::history::report::{self, Subject};
use crate::types::Result;

/// Sum up a plan or a range of commits, as Markdown for a pull request
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs report --git origin/main..HEAD")]
#[command(group = ArgGroup::new("subject"))]
pub struct Report {
    /// The plan; not needed while one task is open
    #[arg(group = "subject")]
    id: Option<String>,
    /// The commits
    #[arg(long, value_name = "RANGE", group = "subject")]
    git: Option<String>,
}

impl Report {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let subject = match self.git {
            Some(range) => Subject::Commits(range),
            None => Subject::Plan(task::choose_and_show(&invocation, self.id)?.plan),
        };
        let report =
            Meter::during("Reading", |progress| report::report(workspace, &subject, progress))?;
        context.out.report(&report, |out| history::write_markdown(&report, out))
    }
}

/// Write the ledger, the plans, the public keys and a script that verifies them, as plain files
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs export ../audit")]
pub struct Export {
    /// A new or empty directory
    #[arg(value_name = "DIR")]
    to: PathBuf,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let dir = context.file(&self.to);
        let plans = Meter::during("Exporting", |progress| {
            history::export(invocation.workspace()?, &dir, progress)
        })?;
        let dir = dir.display().to_string();
        context.out.report(&json!({"dir": dir, "plans": plans}), |out| {
            writeln!(out, "Exported {} to {dir}.", count(plans, "plan"))?;
            writeln!(out, "To check it there: bash verify.sh audit-log.jsonl WORKSPACE_ID")
        })
    }
}
