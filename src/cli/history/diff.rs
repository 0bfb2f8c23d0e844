//! `diff`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::log::lineage;
use crate::cli::terminal::colour::OUT;
use crate::cli::{Context, Exit};
use crate::history;
use crate::ledger::{Entry, Filter};
use crate::types::{InputError, Result};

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
    /// Only at or below this path
    path: Option<PathBuf>,
}

impl Diff {
    pub(crate) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let mut entries = workspace.entries(&Filter {
            plans: lineage(workspace, self.plan.as_deref())?,
            session: match self.session {
                Some(id) => Some(workspace.session(&id)?),
                None => self.last.then(|| history::last_session(workspace)).transpose()?,
            },
            path: self.path.map(|path| invocation.locate(&path)).transpose()?,
            ..self.entry.map(Filter::entry).unwrap_or_default()
        })?;
        match self.entry {
            Some(seq) if entries.iter().all(|entry| entry.steps().next().is_none()) => {
                let fault = InputError::new(format!("entry {seq} records no change"));
                return Err(fault.hint("See `kaizafs log`.").into());
            }
            Some(_) => {}
            None => {
                if self.plan.is_some() {
                    entries.retain(Entry::landed);
                    entries = history::with_undos(workspace, entries)?;
                }
                entries = history::landed_in_one_tree(entries, workspace.site.worktree_name());
            }
        }
        let (versions, mut out) = (&workspace.versions, BufWriter::new(io::stdout().lock()));
        if io::stdout().is_terminal() {
            let mut diff = Vec::new();
            history::write_diff(versions, &entries, &mut diff)?;
            out.write_all(OUT.diff(&diff).as_bytes())?;
        } else {
            history::write_patch(versions, &entries, &mut out)?;
        }
        out.flush()?;
        Ok(Exit::Done)
    }
}
