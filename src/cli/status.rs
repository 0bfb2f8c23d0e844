//! `status` and `why`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::terminal::colour::OUT;
use super::terminal::output::{count, local_time};
use super::{Context, Exit};
use crate::ops::review::why;
use crate::ops::status;
use crate::types::{Protection, RelPath, Result, printable, shown};

/// Show the protection in force, the sessions and the active plans
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs status --json")]
pub struct Status {}

impl Status {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let status = context.invocation()?.ask(status::Ask)?;
        context.out.report(&status, |out| write_status(out, &status))
    }
}

fn write_status(out: &mut dyn Write, status: &status::Status) -> io::Result<()> {
    let meaning = match status.protection {
        _ if status.sessions.is_empty() => "none (no session is running, so nothing is gated)",
        Protection::Mount => "mount (the real tree stays reachable, so it stops mistakes only)",
        Protection::Sandbox => "sandbox (no program started inside can go around the mount)",
        Protection::System => "system (no unprivileged user can go around the mount)",
    };
    let trust =
        status.trust.map_or("none yet; run `kaizafs init`".into(), |trust| trust.to_string());
    writeln!(out, "workspace   {}\nid          {trust}", status.workspace)?;
    writeln!(out, "protection  {meaning}")?;
    writeln!(out, "ledger      {} ({})", status.ledger, count(status.entries, "entry"))?;
    for (name, root) in &status.worktrees {
        let this = if status.worktree.as_ref() == Some(name) { " (this one)" } else { "" };
        writeln!(out, "worktree    {}{this}: {root}", printable(name))?;
    }
    for running in &status.sessions {
        let mounted = &running.mounted;
        let place = match mounted.protection {
            Protection::Sandbox => "in a sandbox".to_owned(),
            _ => format!("at {}", shown(&mounted.mountpoint)),
        };
        let this = if status.session.as_ref() == Some(&running.id) { " (this one)" } else { "" };
        let plans: String =
            mounted.plans.iter().map(|plan| format!(", plan {}", plan.short())).collect();
        let worktree =
            running.worktree.as_ref().map(|name| format!(", worktree {}", printable(name)));
        let worktree = worktree.unwrap_or_default();
        writeln!(
            out,
            "session     {}{this}: {} {place}{worktree}{plans}",
            running.id, mounted.role
        )?;
    }
    for plan in &status.plans {
        writeln!(
            out,
            "plan        {}: {} [{}]",
            plan.id.short(),
            printable(&plan.purpose),
            printable(plan.scope.join(", "))
        )?;
        let task = status.tasks.iter().find(|task| task.plan == plan.id);
        task.iter().try_for_each(|task| writeln!(out, "            {}", task.progress()))?;
    }
    status
        .swap_files
        .iter()
        .try_for_each(|path| writeln!(out, "held        {path} (in mounts only)"))?;
    status.proposals.iter().try_for_each(|path| writeln!(out, "proposal    {path}"))?;
    status.proposals_elsewhere.iter().try_for_each(|path| writeln!(out, "proposal    {path}"))?;
    if let Some(waiting) = status.waiting.filter(|waiting| *waiting > 0) {
        writeln!(out, "waiting     {}; see `kaizafs review`", count(waiting, "change"))?;
    }
    for failure in &status.failures {
        writeln!(out, "FAILING     {}", printable(failure))?;
    }
    status.problems.iter().try_for_each(|problem| {
        writeln!(
            out,
            "PROBLEM     {}; run `kaizafs recover`",
            printable(problem.trim_end_matches('.'))
        )
    })
}

/// Show the latest refusal, with its reason and the next step
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs why src/auth/login.rs")]
pub struct Why {
    /// Only at or below this path
    path: Option<PathBuf>,
}

impl Why {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let path = self.path.map_or(Ok(RelPath::ROOT), |path| invocation.locate(&path))?;
        let latest = invocation.ask(why::Why { path })?;
        context.out.report(&latest, |out| {
            let Some(latest) = &latest else {
                return writeln!(out, "Nothing has been refused there.");
            };
            let program = latest
                .actor
                .as_ref()
                .map(|actor| format!(", by {}", printable(&actor.program)))
                .unwrap_or_default();
            writeln!(
                out,
                "{}\n  (entry {}, {}{program})",
                OUT.notice(format_args!("kaizafs: {}", latest.refusal)),
                latest.seq,
                local_time(latest.timestamp)
            )
        })
    }
}
