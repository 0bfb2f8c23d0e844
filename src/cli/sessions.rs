//! `sessions`.

use std::io::{self, Write};

use clap::Args;

use super::terminal::colour::OUT;
use super::terminal::output::{count, local_time, say};
use super::terminal::stat::write_stat;
use super::{Context, Exit};
use crate::history;
use crate::ops::history::sessions::{self, Brief, Details, State};
use crate::ops::review;
use crate::types::{Result, printable};
use crate::workspace::Workspace;

/// How many of a session's files are listed for a person.
const FILES: usize = 50;

/// List each run and mount, past and present, in every worktree; or show what one did
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs sessions 9c01d2")]
pub struct Sessions {
    /// The session to show in full
    id: Option<String>,
    /// List the newest N, and any older one that is still running
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20, conflicts_with = "id")]
    last: usize,
}

impl Sessions {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let workspace = invocation.workspace()?;
        let pending = review::pending(workspace)?;
        let sessions = sessions::Sessions::new(workspace, &pending)?;
        if let Some(id) = &self.id {
            let most_files = if context.out.json { usize::MAX } else { FILES };
            let details = sessions.details(&workspace.query.session(id)?, most_files)?;
            return context.out.report(&details, |out| write_details(out, workspace, &details));
        }
        let mut list = sessions.list(self.last.saturating_add(1), None)?;
        let has_more = list.len() > self.last;
        list.truncate(self.last);
        for running in sessions.running()? {
            if list.iter().all(|listed| listed.id != running.id) {
                list.push(running);
            }
        }
        list.sort_by_key(|brief| brief.seq);
        if has_more {
            say(format_args!("These are the newest {}; -n lists more.", self.last));
        } else if list.is_empty() {
            say("There has been no run and no mount yet.");
        }
        context.out.report(&list, |out| write_list(out, &list))
    }
}

fn outcome(brief: &Brief, width: usize) -> String {
    let text = format!("{:width$}", brief.outcome());
    match brief.state {
        State::Running => OUT.good(text),
        _ if brief.has_failed() => OUT.bad(text),
        _ => text,
    }
}

fn counts(brief: &Brief) -> String {
    let counts = &brief.counts;
    let mut parts = vec![count(counts.files, "file")];
    parts.extend((counts.commits > 0).then(|| count(counts.commits, "commit")));
    parts.extend((counts.refusals > 0).then(|| count(counts.refusals, "refusal")));
    parts.extend((counts.waiting > 0).then(|| OUT.doubtful(format!("{} waiting", counts.waiting))));
    parts.join(", ")
}

fn write_list(out: &mut dyn Write, list: &[Brief]) -> io::Result<()> {
    let place = |brief: &Brief| match &brief.worktree {
        Some(name) => format!("{} in {}", printable(brief.what()), printable(name)),
        None => printable(brief.what()),
    };
    let widest = |cell: &dyn Fn(&Brief) -> String| {
        list.iter().map(|brief| cell(brief).chars().count()).max().unwrap_or_default()
    };
    let (times, outcomes, places) =
        (widest(&Brief::duration), widest(&Brief::outcome), widest(&place));
    for brief in list {
        writeln!(
            out,
            "{}  {}  {:>times$}  {}  {:places$}  {}  ({})",
            printable(&brief.id),
            local_time(brief.started),
            brief.duration(),
            outcome(brief, outcomes),
            place(brief),
            printable(brief.purpose.as_deref().unwrap_or("no plan")),
            counts(brief)
        )?;
    }
    Ok(())
}

/// Writes lines under a label, if there are any.
fn field(
    out: &mut dyn Write,
    label: &str,
    lines: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    let mut label = format!("{label}:");
    for line in lines {
        writeln!(out, "  {:10} {line}", std::mem::take(&mut label))?;
    }
    Ok(())
}

fn write_details(out: &mut dyn Write, workspace: &Workspace, details: &Details) -> io::Result<()> {
    let brief = &details.brief;
    let id = printable(&brief.id);
    let purpose = brief.purpose.as_ref().map(|it| format!(": {}", printable(it)));
    writeln!(out, "{}", OUT.strong(format_args!("Session {id}{}", purpose.unwrap_or_default())))?;
    let role = brief.role.map(|role| format!(", as {role}")).unwrap_or_default();
    field(out, "program", [printable(brief.what()) + &role])?;
    field(out, "worktree", brief.worktree.iter().map(printable))?;
    field(out, "plans", brief.plans.iter().map(|plan| plan.short().to_string()))?;
    let until = brief.ended.map(|end| format!(" to {}", local_time(end))).unwrap_or_default();
    field(out, "time", [format!("{}{until} ({})", local_time(brief.started), brief.duration())])?;
    field(out, "status", [outcome(brief, 0)])?;
    let commits = details.commits.iter();
    field(out, "commits", commits.map(|it| printable(format!("{:.12} {}", it.id, it.subject))))?;
    let refusals = details.refusals.iter();
    field(out, "refusals", refusals.map(|(code, count)| format!("{count} {code}")))?;
    for (outcome, targets) in details.reach.groups() {
        field(out, outcome, targets.iter().map(|it| format!("{} {it}", it.kind)))?;
    }
    let checks = details.checks.iter().map(|check| {
        let verdict = match check.status {
            Some(0) => OUT.good("passed"),
            Some(status) => OUT.bad(format_args!("exit {status}")),
            None => OUT.bad("timed out"),
        };
        format!("{verdict}  {}", printable(&check.command))
    });
    field(out, "checks", checks)?;
    let waiting = details.waiting.iter().map(|entry| {
        let path = entry.path.as_ref().map(ToString::to_string);
        let subject = path.or_else(|| history::subject(workspace, entry)).unwrap_or_default();
        let code = entry.code.map(|code| code.to_string()).unwrap_or_default();
        format!("{} {subject}  {code}", entry.seq)
    });
    let proposals = details.proposals.iter().map(|path| format!("the proposal {path}"));
    field(out, "waiting", proposals.chain(waiting))?;

    writeln!(out)?;
    write_stat(out, &details.files, brief.counts.files)?;
    if brief.counts.files > 0 {
        writeln!(out, "\nTo see it:  kaizafs diff --session {id}")?;
    }
    if brief.has_changes {
        writeln!(out, "To undo it: kaizafs undo --session {id}")?;
    }
    if brief.counts.waiting > 0 {
        writeln!(out, "To answer:  kaizafs review")?;
    }
    Ok(())
}
