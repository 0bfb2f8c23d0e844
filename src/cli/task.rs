//! `checkpoint`, `plan close`, and what other commands say of a task.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::terminal::escape::safe_lines;
use super::terminal::output::{count, local_time, say};
use super::terminal::prompt::ask;
use super::{Context, Exit};
use crate::history::{CheckpointStatus, Task};
use crate::ops::Invocation;
use crate::ops::run::check;
use crate::ops::task::check_runner::CheckReport;
use crate::ops::task::finish::{Finish, Finished, Goal};
use crate::ops::task::{self, checkpoint};
use crate::state::Status;
use crate::types::{Error, PlanId, Result, printable};

/// Record how far a task has got, or end its phase
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs checkpoint --phase-done")]
pub struct Checkpoint {
    /// The task's plan; not needed while one task is open
    id: Option<String>,
    /// Run the open phase's checks in a sandbox, record their results, and open the next phase
    #[arg(long, group = "action")]
    phase_done: bool,
    /// List the task's newest checkpoints
    #[arg(long, group = "action")]
    list: bool,
    /// Show what a checkpoint adds to the one before it, and its checks' output
    #[arg(long, value_name = "CHECKPOINT", group = "action", conflicts_with = "id")]
    show: Option<String>,
}

impl Checkpoint {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = &context.invocation()?;
        if let Some(checkpoint) = self.show {
            let shown = invocation.ask(checkpoint::Show { checkpoint })?;
            return context.out.report(&shown, |out| {
                write_checkpoint(out, &shown.checkpoint)?;
                shown
                    .steps
                    .iter()
                    .try_for_each(|it| writeln!(out, "  {:7}  {}", it.what(), it.path))?;
                shown.results.iter().try_for_each(|check| write_check(out, check, true))
            });
        }
        let id = choose(invocation, self.id)?;
        if self.phase_done {
            return finish(context, invocation, Finish { id, goal: Goal::Phase(None) });
        }
        if self.list {
            let all = invocation.ask(checkpoint::List { id })?;
            return context
                .out
                .report(&all, |out| all.iter().try_for_each(|it| write_checkpoint(out, it)));
        }
        let made = invocation.ask(checkpoint::Make { id })?;
        if !context.out.json {
            say(format_args!(
                "{} changed since the last checkpoint.",
                count(made.steps.len(), "path")
            ));
        }
        context.out.report(&made, |out| writeln!(out, "{}", made.checkpoint.id))
    }
}

/// The process in which one of a plan's checks runs
#[derive(Args)]
pub struct RunCheck {
    order: PathBuf,
}

impl RunCheck {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        check::carry_out(&context.invocation()?, &self.order).map(|()| Exit::Done)
    }
}

/// With no id and several open tasks, asks a person at a terminal which one. Anyone else gets the
/// list as the operation's error.
pub(super) fn choose(invocation: &Invocation, id: Option<String>) -> Result<Option<String>> {
    if id.is_some() || !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(id);
    }
    let tasks = invocation.ask(task::List)?;
    if tasks.len() < 2 {
        return Ok(None);
    }
    for (number, task) in (1..).zip(&tasks) {
        let id = task.plan.short();
        let purpose = printable(&task.purpose);
        say(format_args!("{number:3}  {id}  {purpose} ({})", task.progress()));
    }
    let answer = ask("Which task?")?.unwrap_or_default();
    match (1..).zip(&tasks).find(|(number, _)| answer.parse() == Ok(*number)) {
        Some((_, task)) => Ok(Some(task.plan.to_string())),
        None if answer.len() >= 6 => Ok(Some(answer)),
        None => {
            Err(Error::input(format!("answer with a number from 1 to {}, or an id", tasks.len())))
        }
    }
}

/// The task with this id, or the one that [`choose`] settles on.
pub(super) fn choose_and_show(invocation: &Invocation, id: Option<String>) -> Result<Task> {
    invocation.ask(task::Show { id: choose(invocation, id)? })
}

/// What `--json` prints when a phase or a task is finished.
#[derive(Serialize)]
struct Answer<'a> {
    id: PlanId,
    status: Status,
    #[serde(flatten)]
    finished: &'a Finished,
}

/// Ends a phase or a task, and prints its checks' results.
pub(super) fn finish(context: &Context, invocation: &Invocation, request: Finish) -> Result<Exit> {
    let is_close = request.goal == Goal::Close;
    if io::stderr().is_terminal() && !context.out.json {
        let task = invocation.ask(task::Show { id: request.id.clone() })?;
        if !task.checks.is_empty() || task.phases.iter().any(|phase| !phase.checks.is_empty()) {
            say("Running the checks that are due...");
        }
    }
    let finished = request.for_command(invocation)?;
    let Finished { task, checkpoint, checks, error, .. } = &finished;
    if !context.out.json {
        for check in checks {
            if let Err(cause) = write_check(&mut io::stderr(), check, !check.passed) {
                log::debug!("cannot print a check's result: {cause}");
            }
        }
    }
    match error {
        Some(refusal) => say(format_args!("kaizafs: {refusal}")),
        None if checks.iter().any(|check| !check.passed) => {
            say(format_args!("Warning: a check failed, which at {} stops nothing.", task.level));
        }
        None => {}
    }

    let answer = Answer { id: task.plan, status: task.status, finished: &finished };
    context.out.report(&answer, |out| {
        if error.is_some() {
            Ok(())
        } else if is_close {
            writeln!(out, "Plan {} is {}.", task.plan.short(), task.status)
        } else {
            let id = checkpoint.map(|id| id.short().to_string()).unwrap_or_default();
            writeln!(out, "Checkpoint {id}. {}", what_is_next(task))
        }
    })?;
    Ok(if error.is_some() { Exit::No } else { Exit::Done })
}

fn what_is_next(task: &Task) -> String {
    let Some(open) = task.phases.iter().find(|phase| Some(&phase.name) == task.phase.as_ref())
    else {
        return "Every phase is done; `kaizafs plan close` ends the task.".into();
    };
    let scope = printable(open.scope.join(", "));
    format!("The phase `{}` is open, and covers {scope}.", printable(&open.name))
}

fn write_check(out: &mut dyn Write, check: &CheckReport, with_output: bool) -> io::Result<()> {
    let command = printable(&check.command);
    let seconds = check.millis as f64 / 1000.0;
    writeln!(out, "Check `{command}` {} ({seconds:.1} s).", check.verdict())?;
    let output = if with_output { safe_lines(check.output.as_bytes()) } else { String::new() };
    output.lines().try_for_each(|line| writeln!(out, "  | {line}"))
}

fn write_checkpoint(out: &mut dyn Write, checkpoint: &CheckpointStatus) -> io::Result<()> {
    let id = checkpoint.id.short();
    let time = local_time(checkpoint.timestamp);
    let detail = &checkpoint.detail;
    write!(out, "{id}  {time}  {}", detail.occasion)?;
    if let Some(phase) = &detail.phase {
        write!(out, "  in `{}`", printable(phase))?;
    }
    if !detail.checks.is_empty() {
        let passed = detail.checks.iter().filter(|check| check.passed()).count();
        write!(out, "  {passed} of {} passed", count(detail.checks.len(), "check"))?;
    }
    writeln!(out)
}

/// Prints a task's progress on standard error, for `plan show`.
pub(super) fn describe(task: &Task) {
    say(format_args!("Progress: {}", task.progress()));
    for phase in &task.phases {
        let name = printable(&phase.name);
        let scope = printable(phase.scope.join(", "));
        say(format_args!("  {:7}  {name} [{scope}]", phase.state.to_string()));
    }
    task.outstanding.iter().for_each(|item| say(format_args!("  [ ] {}", printable(item))));
    if task.ticked + task.outstanding.len() > 0 {
        say(format_args!("Notes: {}/", task.notes));
    }
}
