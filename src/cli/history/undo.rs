//! `undo`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde_json::json;

use crate::cli::terminal::output::{count, say};
use crate::cli::terminal::progress::Meter;
use crate::cli::terminal::prompt::Consent;
use crate::cli::{Context, Exit, task};
use crate::history::{self, Preview, Target};
use crate::ledger::Step;
use crate::ops::Invocation;
use crate::ops::history::undo::{self, LaterWork, Undone, verb};
use crate::types::{Error, Result};
use crate::workspace::RecordedCheckpoint;

/// Put back what a session, a plan or an entry changed, or return to a checkpoint
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs undo --last")]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Undo {
    /// The newest session that changed anything
    #[arg(long, group = "subject")]
    last: bool,
    /// This session, with what it did to the git repository
    #[arg(long, value_name = "ID", group = "subject")]
    session: Option<String>,
    /// This plan, and those that it replaced or that replaced it
    #[arg(long, value_name = "ID", group = "subject")]
    plan: Option<String>,
    /// All that its task has changed since this checkpoint; without an id, the open task's last
    #[arg(long, value_name = "ID", group = "subject")]
    checkpoint: Option<Option<String>>,
    /// This entry of `kaizafs log`
    #[arg(long, value_name = "SEQ", group = "subject")]
    entry: Option<u64>,
    /// What the newest session to change this path did at or below it
    #[arg(group = "subject")]
    path: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    /// Overwrite later work too; the store keeps it
    #[arg(long)]
    force: bool,
    /// Leave each path that has later work as it is
    #[arg(long, conflicts_with = "force")]
    keep_later: bool,
}

/// Lists the steps. Of git's own files, only refs and those with later work are named.
fn show(Preview { subject, reversal, later_work }: &Preview) {
    say(format_args!("Undoing {subject}:"));
    let in_git_dir = |step: &&Step| step.path.is_in_git_dir() && !later_work.contains(&step.path);
    let (git_files, own): (Vec<_>, Vec<_>) = reversal.steps.iter().partition(in_git_dir);
    let is_ref = |step: &&Step| {
        [".git/refs", ".git/packed-refs", ".git/HEAD"].iter().any(|it| step.path.is_within(it))
            && step.before.or(step.after).is_some_and(|it| !it.is_dir())
    };
    let (refs, git_files): (Vec<_>, Vec<_>) = git_files.into_iter().partition(is_ref);
    for step in own.iter().chain(&refs) {
        let note = if later_work.contains(&step.path) { "  (LATER WORK)" } else { "" };
        say(format_args!("  {:7}  {}{note}", verb(step), step.path));
    }
    if !git_files.is_empty() {
        say(format_args!("  and {} of git's own", count(git_files.len(), "path")));
    }
}

/// The checkpoint with this id, or else the open task's last.
fn checkpoint(invocation: &Invocation, id: Option<&str>) -> Result<RecordedCheckpoint> {
    let workspace = invocation.workspace()?;
    let Some(id) = id else {
        let task = task::choose_and_show(invocation, None)?;
        let none = || Error::input(format!("task {} has no checkpoint", task.plan.short()));
        return workspace.checkpoints.last(task.id)?.ok_or_else(none);
    };
    workspace.checkpoints.named(id)
}

impl Undo {
    fn target(&self, invocation: &Invocation) -> Result<Target> {
        let workspace = invocation.workspace()?;
        Ok(if let Some(id) = &self.session {
            Target::Session(workspace.query.session(id)?)
        } else if let Some(id) = &self.plan {
            Target::Plan(workspace.plans.named(id)?.id())
        } else if let Some(seq) = self.entry {
            Target::Entry(seq)
        } else if let Some(path) = &self.path {
            Target::Path(invocation.locate(path)?)
        } else if let Some(id) = &self.checkpoint {
            Target::Checkpoint(Box::new(checkpoint(invocation, id.as_deref())?))
        } else {
            Target::Last
        })
    }

    fn later_work(&self) -> LaterWork {
        if self.keep_later {
            LaterWork::Keep
        } else if self.force {
            LaterWork::Overwrite
        } else {
            LaterWork::Refuse
        }
    }

    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let preview = history::preview(workspace, &self.target(&invocation)?)?;
        let undo = undo::Undo::new(preview, self.later_work());
        let Preview { subject, reversal, later_work } = undo.preview();
        if self.keep_later {
            for path in later_work {
                say(format_args!("Keeping {path}"));
            }
        }
        let steps: Vec<_> =
            reversal.steps.iter().map(|it| json!({"path": it.path, "action": verb(it)})).collect();
        let mut answer = json!({"subject": subject, "steps": steps, "later_work": later_work});
        if steps.is_empty() {
            return context
                .out
                .report(&answer, |out| writeln!(out, "Nothing is left to undo of {subject}."));
        }
        show(undo.preview());
        if self.consent.dry_run {
            return context.out.report(&answer, |_| Ok(()));
        }
        let changed = count(later_work.len(), "path");
        let cleared = undo.clear(
            &format!("{changed} changed since, marked above. Nothing was undone."),
            "Add --keep-later to undo the rest, or --force to overwrite it; the store keeps it.",
        )?;
        let signer = invocation.signer()?;
        if !self.consent.is_given("Undo it?")? {
            return Ok(Exit::No);
        }

        let Undone { paths, left, complete } =
            Meter::during("Undoing", |progress| cleared.carry_out(workspace, &signer, progress))?;
        if let Some(answer) = answer.as_object_mut() {
            answer.insert("left".into(), json!(left));
            answer.insert("session".into(), json!(workspace.id()));
        }
        context.out.report(&answer, |out| {
            for path in &left {
                writeln!(out, "Left {path}: it holds other files, or has just changed.")?;
            }
            let done = count(paths, "path");
            writeln!(out, "Put back {done}. To redo: kaizafs undo --session {}", workspace.id())
        })?;
        Ok(if complete { Exit::Done } else { Exit::No })
    }
}
