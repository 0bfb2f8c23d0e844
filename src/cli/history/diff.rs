//! `diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde::Serialize;

use crate::cli::terminal::colour::OUT;
use crate::cli::terminal::stat::write_stat;
use crate::cli::{Context, Exit};
use crate::history::{self, FileStat};
use crate::ops::history::diff::{self, Subject};
use crate::types::{Result, WorktreeName, printable};

/// Print what changed, as a patch that `git apply` takes
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs diff --plan 3f2a9c")]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Diff {
    /// In the newest session that changed anything, which `undo --last` would undo
    #[arg(long, group = "subject")]
    last: bool,
    /// Under this plan, and those that it replaced or that replaced it
    #[arg(long, value_name = "ID", group = "subject")]
    plan: Option<String>,
    /// In this session
    #[arg(long, value_name = "ID", group = "subject")]
    session: Option<String>,
    /// In this entry, which may be drift or a refusal
    #[arg(long, value_name = "SEQ", group = "subject")]
    entry: Option<u64>,
    /// List the files, with the number of lines added and removed
    #[arg(long)]
    stat: bool,
    /// Only at or below these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let subject = if let Some(id) = &self.plan {
            Subject::Plan(workspace.plans.named(id)?.id())
        } else if let Some(id) = &self.session {
            Subject::Session(workspace.query.session(id)?)
        } else if let Some(seq) = self.entry {
            Subject::Entry(seq)
        } else {
            Subject::Session(history::last_session(workspace)?)
        };
        let paths = self.paths.iter().map(|path| invocation.locate(path));
        let trees = diff::own_changes(workspace, subject, &paths.collect::<Result<Vec<_>>>()?)?;
        let versions = &workspace.versions;
        // `git apply` passes over such a line.
        let name = |out: &mut dyn Write, worktree: &Option<WorktreeName>| {
            worktree.iter().try_for_each(|name| writeln!(out, "# worktree {}", printable(name)))
        };
        if self.stat {
            let stats = |entries: &Vec<_>| -> Vec<_> {
                let steps = history::changed_files(versions, entries);
                steps.iter().map(|step| FileStat::of(versions, step)).collect()
            };
            let mut trees: Vec<_> =
                trees.iter().map(|(it, entries)| (it, stats(entries))).collect();
            if trees.is_empty() {
                trees.push((&None, Vec::new()));
            }
            let rows = trees.iter().flat_map(|(worktree, files)| {
                files.iter().map(|file| StatRow { worktree: worktree.as_ref(), file })
            });
            return context.out.report(&rows.collect::<Vec<_>>(), |out| {
                trees.iter().try_for_each(|(worktree, files)| {
                    name(out, worktree)?;
                    write_stat(out, files, files.len())
                })
            });
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for (worktree, entries) in &trees {
            name(&mut out, worktree)?;
            if io::stdout().is_terminal() {
                let mut diff = Vec::new();
                history::write_diff(versions, entries, &mut diff)?;
                out.write_all(OUT.diff(&diff).as_bytes())?;
            } else {
                history::write_patch(versions, entries, &mut out)?;
            }
        }
        out.flush()?;
        Ok(Exit::Done)
    }
}

#[derive(Serialize)]
struct StatRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    worktree: Option<&'a WorktreeName>,
    #[serde(flatten)]
    file: &'a FileStat,
}
