//! A report as Markdown, for a pull request.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};

use super::compose::{Approved, Noted};
use crate::history::Report;
use crate::types::{count, printable};

/// How many rows a table has at most, since a pull request's text has a limit. The JSON has all.
const MOST_ROWS: usize = 100;

/// Wraps someone else's text as code, so that it cannot become markup, a link or a mention.
fn code(text: impl Display) -> String {
    let text = printable(text.to_string()).replace('|', "\\|");
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let pad = if longest > 0 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn table(out: &mut dyn Write, title: &str, header: &str, rows: Vec<String>) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "\n**{title}:** none.");
    }
    let rule = "---|".repeat(header.split('|').count());
    writeln!(out, "\n### {title} ({})\n\n| {header} |\n|{rule}", rows.len())?;
    rows.iter().take(MOST_ROWS).try_for_each(|row| writeln!(out, "| {row} |"))?;
    match rows.len().saturating_sub(MOST_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "\n{more} more are in the report with `--json`."),
    }
}

fn noted(out: &mut dyn Write, title: &str, all: &[Noted]) -> io::Result<()> {
    let row = |it: &Noted| format!("{} | {} | {}", code(&it.path), code(&it.what), it.count);
    table(out, title, "path | what | times", all.iter().map(row).collect())
}

/// Writes what became of the tests, and which files that does not speak for.
fn tests(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let rows = report.tests.iter().map(|row| {
        let texts =
            row.assertion.as_ref().map(|it| [Some(&it.test), Some(&it.before), it.after.as_ref()]);
        let cell =
            |text: Option<&String>| text.filter(|it| !it.is_empty()).map(code).unwrap_or_default();
        let [test, before, after] = texts.unwrap_or_default().map(cell);
        format!("{} | {test} | {} | {before} | {after}", code(&row.path), code(&row.what))
    });
    let header = "path | test | what | before | after";
    table(out, "Deleted or weakened tests", header, rows.collect())?;
    let unread: Vec<_> = report.tests_unread.iter().take(MOST_ROWS).map(code).collect();
    if !unread.is_empty() {
        writeln!(
            out,
            "\nThe assertions in these changed tests were not compared: {}.",
            unread.join(", ")
        )?;
    }
    Ok(())
}

fn plan_row(approved: &Approved) -> String {
    let Approved { plan, key, how, earlier, .. } = approved;
    let mut scope: Vec<_> = plan.scope.iter().map(code).collect();
    for (title, entries) in plan.reach.lists() {
        scope.push(format!("{title}:"));
        scope.extend(entries.iter().map(code));
    }
    let mut approval = format!("{:.0}, {how}, by `{}` ({key})", plan.approved, plan.approver);
    if let Some(first) = earlier.first() {
        let others = earlier.iter().filter(|it| it.plan.approver != plan.approver);
        let others: BTreeSet<_> =
            others.map(|it| format!(", by `{}` ({})", it.plan.approver, it.key)).collect();
        approval += &format!(
            "; after {}, from `{}` at {:.0}{}",
            count(earlier.len(), "earlier plan"),
            first.plan.id.short(),
            first.plan.approved,
            String::from_iter(others)
        );
    }
    let undone = plan.undone.map(|it| format!(", **{it}**")).unwrap_or_default();
    let id = plan.id.short();
    let purpose = code(&plan.purpose);
    format!(
        "`{id}` | {purpose} | {} | {}, {}{undone} | {approval}",
        scope.join(" "),
        plan.kind,
        plan.status
    )
}

pub fn write_markdown(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## kaizafs report\n")?;
    if let Some((base, end)) = &report.range {
        let unexplained =
            report.files.iter().filter(|it| it.class.is_some_and(|class| !class.passes()));
        writeln!(out, "- Commits: `{base:.12}..{end:.12}`")?;
        writeln!(out, "- Unexplained files: **{}**", unexplained.count())?;
    }
    writeln!(out, "- Ledger: {}", if report.verified { "verified" } else { "**NOT VERIFIED**" })?;
    if let Some(trust) = report.trust {
        writeln!(out, "- Workspace: `{trust}`")?;
    }
    let protection: Vec<_> = report.protection.iter().map(code).collect();
    if !protection.is_empty() {
        writeln!(out, "- Protection: {}", protection.join(", "))?;
    }

    let plans = report.plans.iter().map(plan_row).collect();
    table(out, "Plans", "id | purpose | scope | status | approved", plans)?;
    let tasks = report.tasks.iter().map(|task| {
        let phases = task.phases.iter().map(|it| format!("{} {}", code(&it.name), it.state));
        let phases = phases.collect::<Vec<_>>().join(", ");
        let left = task.outstanding.iter().take(10);
        let left = left.map(code).collect::<Vec<_>>().join(", ");
        format!("`{}` | {} | {phases} | {left}", task.plan.short(), code(task.progress()))
    });
    table(out, "Tasks", "plan | progress | phases | outstanding", tasks.collect())?;
    let checks = report.checks.iter().map(|check| {
        let result = match check.status {
            Some(0) => "passed".into(),
            Some(status) => format!("**failed** ({status})"),
            None => "**timed out**".into(),
        };
        let phase = check.phase.as_ref().map(code).unwrap_or_default();
        format!("{} | {phase} | {result} | {}", code(&check.command), check.runs)
    });
    table(out, "Checks", "command | phase | last result | runs", checks.collect())?;
    tests(report, out)?;

    let mut files: Vec<_> = report.files.iter().collect();
    files.sort_by_key(|file| std::cmp::Reverse(file.class));
    let files = files.iter().map(|file| {
        let class = file.class.map(|class| format!(", {class}")).unwrap_or_default();
        let worktree = file.worktree.as_ref().map(|name| format!(" in worktree {}", code(name)));
        format!("{} | {}{}{class}", code(&file.path), file.what, worktree.unwrap_or_default())
    });
    table(out, "Files changed", "path | what", files.collect())?;
    // A long table is cut, so the hosts that were allowed come last.
    let mut reach: Vec<_> = report.reach.all().iter().collect();
    reach.sort_by_key(|it| (it.kind == "host", !it.refused));
    let reach = reach.iter().map(|it| {
        let outcome = if it.refused { "**refused**" } else { it.outcome() };
        format!("{} | {} | {outcome} | {}", it.kind, code(&it.name), it.count)
    });
    table(out, "Hosts, secrets and branches", "kind | name | what | times", reach.collect())?;
    table(out, "In git", "what was done", report.git.lines().iter().map(code).collect())?;
    noted(out, "Refusals", &report.refusals)?;
    noted(out, "Waivers", &report.waivers)?;
    noted(out, "Warnings", &report.warnings)?;
    let drift = report.drift.iter().map(|it| {
        format!("{} | {} | {}", code(&it.path), it.what, if it.adopted { "yes" } else { "no" })
    });
    table(out, "Drift", "path | what | adopted", drift.collect())
}
