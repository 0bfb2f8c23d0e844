//! `adopt`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::cli::terminal::output::{count, say};
use crate::cli::terminal::progress::Meter;
use crate::cli::terminal::prompt::Consent;
use crate::cli::{Context, Exit};
use crate::ops::review::adopt::Unadopted;
use crate::types::Result;

/// Sign in changes that were made around the mounts
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs adopt --git origin/main..HEAD")]
pub struct Adopt {
    /// Only at or below these paths
    paths: Vec<PathBuf>,
    /// Adopt what nothing explains in these commits, instead of drift in the tree
    #[arg(long, value_name = "RANGE")]
    git: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Adopt {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let paths =
            self.paths.iter().map(|path| invocation.locate(path)).collect::<Result<Vec<_>>>()?;
        let unadopted = match &self.git {
            Some(range) => Meter::during("Explaining", |progress| {
                Unadopted::in_commits(workspace, range, &paths, progress)
            })?,
            None => Unadopted::in_tree(workspace, &paths)?,
        };
        let listed = &unadopted.changes;
        let changes: Vec<_> =
            listed.iter().map(|(what, path)| json!({"path": path, "what": what})).collect();
        let answer = |adopted: bool| json!({"changes": changes, "adopted": adopted});
        if listed.is_empty() {
            return context
                .out
                .report(&answer(false), |out| writeln!(out, "There is nothing to adopt."));
        }
        let lines: Vec<_> =
            listed.iter().map(|(what, path)| format!("  {what:7}  {path}")).collect();
        if self.consent.dry_run {
            return context.out.report(&answer(false), |out| writeln!(out, "{}", lines.join("\n")));
        }
        say(lines.join("\n"));
        let signer = invocation.signer()?;
        let paths = count(listed.len(), "path");
        if !self.consent.is_given(&format!("Answer for {paths}?"))? {
            return Ok(Exit::No);
        }
        unadopted.sign(workspace, &signer)?;
        context.out.report(&answer(true), |out| writeln!(out, "Adopted {paths}."))
    }
}
