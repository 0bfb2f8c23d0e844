//! `undo`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde_json::json;

use crate::cli::terminal::output::{count, say};
use crate::cli::terminal::progress::Meter;
use crate::cli::terminal::prompt::Consent;
use crate::cli::{Context, Exit};
use crate::history::{self, Preview, Target};
use crate::ledger::Step;
use crate::ops::history::undo::{self, Undone, verb};
use crate::ops::{Invocation, task};
use crate::types::{Code, Error, Refusal, Result};
use crate::workspace::Recorded;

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

fn show(Preview { subject, reversal, later_work }: &Preview) {
    say(format_args!("Undoing {subject}:"));
    let is_gits = |step: &&Step| step.path.is_gits() && !later_work.contains(&step.path);
    let (gits, own): (Vec<_>, Vec<_>) = reversal.steps.iter().partition(is_gits);
    let is_ref = |step: &&Step| {
        [".git/refs", ".git/packed-refs", ".git/HEAD"].iter().any(|it| step.path.is_within(it))
            && step.before.or(step.after).is_some_and(|it| !it.is_dir())
    };
    let (refs, gits): (Vec<_>, Vec<_>) = gits.into_iter().partition(is_ref);
    for step in own.iter().chain(&refs) {
        let note = if later_work.contains(&step.path) { "  (LATER WORK)" } else { "" };
        say(format_args!("  {:7}  {}{note}", verb(step), step.path));
    }
    if !gits.is_empty() {
        say(format_args!("  and {} of git's own", count(gits.len(), "path")));
    }
}

fn checkpoint(invocation: &Invocation, id: Option<&str>) -> Result<Recorded> {
    let workspace = invocation.workspace()?;
    let Some(id) = id else {
        let task =
            invocation.ask(task::Show { id: crate::cli::task::choose(invocation, None)? })?;
        let none = || Error::input(format!("task {} has no checkpoint", task.plan.short()));
        return workspace.last_checkpoint(task.id)?.ok_or_else(none);
    };
    workspace.checkpoint_named(id)
}

impl Undo {
    pub(crate) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let target = match (&self.session, &self.plan, self.entry, &self.path) {
            (Some(id), ..) => Target::Session(workspace.session(id)?),
            (_, Some(id), ..) => Target::Plan(workspace.plan(id)?.id()),
            (_, _, Some(seq), _) => Target::Entry(seq),
            (.., Some(path)) => Target::Path(invocation.locate(path)?),
            _ => match &self.checkpoint {
                Some(id) => Target::Checkpoint(Box::new(checkpoint(&invocation, id.as_deref())?)),
                None => Target::Last,
            },
        };
        let mut preview = history::preview(workspace, &target)?;
        if self.keep_later {
            undo::keep_later(&mut preview);
            preview.later_work.iter().for_each(|path| say(format_args!("Keeping {path}")));
        }
        let Preview { subject, reversal, later_work } = &preview;
        let mut answer = json!({
            "subject": subject,
            "steps": reversal.steps.iter().map(|it| json!({"path": it.path, "action": verb(it)})).collect::<Vec<_>>(),
            "later_work": later_work,
        });
        if reversal.steps.is_empty() {
            return context
                .out
                .report(&answer, |out| writeln!(out, "Nothing is left to undo of {subject}."));
        }
        show(&preview);
        if self.consent.dry_run {
            return context.out.report(&answer, |_| Ok(()));
        }
        if let Some(first) = later_work.first().filter(|_| !self.force && !self.keep_later) {
            let reason = format!(
                "{} changed since, marked above. Nothing was undone.",
                count(later_work.len(), "path")
            );
            let hint = "Add --keep-later to undo the rest, or --force to overwrite it; the store keeps it.";
            return Err(Refusal::new(Code::WriteConflict, reason, hint).at(first).into());
        }
        let signer = invocation.signer()?;
        if !self.consent.is_given("Undo it?")? {
            return Ok(Exit::No);
        }

        let Undone { paths, left, complete } = Meter::during("Undoing", |progress| {
            undo::carry_out(workspace, &signer, &preview, progress)
        })?;
        if let Some(answer) = answer.as_object_mut() {
            answer
                .extend([("left".into(), json!(left)), ("session".into(), json!(workspace.id()))]);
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
