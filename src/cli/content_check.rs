//! `check`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::sarif::sarif;
use super::terminal::colour::OUT;
use super::terminal::output::{Output, count, say};
use super::{Context, Exit};
use crate::inspect::Action;
use crate::ops::content_check::{self, Changes, Located, Report, Target};
use crate::types::{Result, printable};

/// Run the content rules on files or on commits, with no mount
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs check --git origin/main..HEAD")]
#[command(group(ArgGroup::new("target").required(true).args(["paths", "git", "staged"])))]
pub struct Check {
    /// Files or directories, judged whole
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Judge what a range of commits adds, as in main..HEAD
    #[arg(long, value_name = "RANGE")]
    git: Option<String>,
    /// Judge each commit of the range by itself
    #[arg(long, requires = "git", conflicts_with_all = ["paths", "staged"])]
    each_commit: bool,
    /// Judge what the next commit would add
    #[arg(long)]
    staged: bool,
    /// Use this policy, not the signed one; no store is needed
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Waive a rule, as a plan's ALLOW does
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Report in SARIF 2.1.0, for code scanning
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

impl Check {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let target = match self.git {
            Some(range) if self.each_commit => Target::Git(Changes::EachCommit(range)),
            Some(range) => Target::Git(Changes::Range(range)),
            None if self.staged => Target::Git(Changes::Staged),
            None => Target::Paths(self.paths),
        };
        let noun = if matches!(target, Target::Paths(_)) { "file" } else { "file change" };
        let policy = self.policy.map(|file| context.file(&file));
        let report =
            content_check::check(&context.invocation()?, target, policy.as_deref(), &self.allow)?;
        if report.default_policy {
            say("kaizafs: there is no workspace here and no --policy, so the default rules apply.");
        }
        let printed = if self.sarif {
            Output { json: true }.report(&sarif(&report), |_| Ok(()))
        } else {
            context.out.report(&report, |out| text(out, &report, noun))
        };
        // A reader that stops early does not turn a refusal into a pass.
        if report.refused > 0 { Ok(Exit::No) } else { printed }
    }
}

fn text(out: &mut dyn Write, report: &Report, noun: &str) -> io::Result<()> {
    for Located { path, commit, finding } in &report.findings {
        let verdict = match finding.action {
            Action::Refuse => OUT.bad("refused"),
            Action::Warn => OUT.doubtful("warning"),
        };
        let line = finding.line;
        let rule = printable(&finding.rule);
        write!(out, "{verdict} {path}:{line} ({}, {rule})", finding.code)?;
        if let Some(commit) = commit {
            write!(out, " in commit {commit:.12}")?;
        }
        if let Some(excerpt) = &finding.excerpt {
            write!(out, "\n  {line} | {}", printable(excerpt))?;
        }
        writeln!(out, "\n  {}\n  {}", printable(&finding.reason), finding.hint)?;
    }
    let warnings =
        report.findings.iter().filter(|found| found.finding.action == Action::Warn).count();
    let checked = count(report.checked, noun);
    let warnings = count(warnings, "warning");
    writeln!(out, "Checked {checked}: {} refused, {warnings}.", report.refused)
}
