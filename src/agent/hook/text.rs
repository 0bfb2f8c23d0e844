//! The text that hooks give the model.

use std::fmt::Display;

use crate::history::Task;
use crate::ledger::Rejection;
use crate::ops::agent::briefing::{Briefing, Terms, UsablePlan, Warned, WorkSoFar};
use crate::ops::plans::proposal::Submitted;
use crate::types::reach::Target;
use crate::types::{Level, Refusal, Role, printable};

/// The limit on each of a briefing's three parts. Claude Code and Codex cut text that is longer
/// than 10,000 characters.
const LONGEST_PART: usize = 3200;
const MOST_PLANS: usize = 5;
const MOST_REFUSALS: usize = 5;

pub(super) fn briefing(briefing: &Briefing) -> String {
    let parts = [
        briefing.terms.as_ref().map(|it| terms(it, briefing.progress.as_ref())),
        briefing.terms.as_ref().map(|it| [network(it), rules(it)].concat()),
        Some([rejections(briefing), refusals(briefing), warnings(briefing)].concat()),
    ];
    let parts = parts.into_iter().flatten().filter(|lines| !lines.is_empty());
    parts.map(|lines| cut(lines.join("\n"), LONGEST_PART)).collect::<Vec<_>>().join("\n")
}

fn cut(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most));
        text.push_str(" [...]");
    }
    text
}

fn list(items: &[impl Display], most: usize) -> String {
    let shown = items.iter().take(most).map(|item| printable(item.to_string()));
    let more = (items.len() > most).then(|| format!("and {} more", items.len() - most));
    cut(shown.chain(more).collect::<Vec<_>>().join(", "), 800)
}

fn terms(terms: &Terms, progress: Option<&WorkSoFar>) -> Vec<String> {
    let mut lines = vec![match (progress, terms.mounted) {
        (None, _) => "kaizafs: what applies now.".into(),
        (_, true) => format!(
            "kaizafs governs this workspace: a change is saved only within an approved plan's \
             scope, and with no stubs or secrets, whichever tool makes it. Your role is {}. \
             .kaiza/GUIDE.md says more.",
            terms.role
        ),
        (_, false) => "kaizafs governs this workspace, but this is its real tree, not a mount: your \
                       edits are checked beforehand, and nothing checks your shell or records a plan \
                       for a change. The person should start you with `kaizafs run`."
            .into(),
    }];
    lines.extend(terms.fault.iter().map(|fault| format!("Every write is {fault}")));
    lines.extend(terms.plans.iter().take(MOST_PLANS).map(plan));
    if terms.plans.len() > MOST_PLANS {
        lines.push("`kaizafs plan list` shows the other plans.".into());
    }
    let propose = "Propose one with the propose_plan tool, or `kaizafs plan new --purpose TEXT \
                   --scope PATH`; only the person can approve it. In plan mode, put a line \
                   `SCOPE: [src/, tests/a.py]` under the plan's title.";
    lines.extend(match terms.role {
        _ if terms.plans.iter().any(|plan| plan.applies) => None,
        Role::Auditor => Some("You may only read.".into()),
        Role::Planner => Some(format!("You may write plans, and no code. {propose}")),
        Role::Executor => Some("No plan applies, and you may not propose one.".into()),
        Role::Agent | Role::Operator => Some(format!("No plan applies. {propose}")),
    });
    lines.extend(secrets(terms));
    if let Some(WorkSoFar { tasks, changed, more, waiting }) = progress {
        lines.extend(tasks.iter().take(MOST_PLANS).map(task));
        let label = if *more { "Changed most recently" } else { "Changed so far" };
        for (label, paths) in [(label, changed), ("Waiting for approval", waiting)] {
            lines.extend((!paths.is_empty()).then(|| format!("{label}: {}", list(paths, 25))));
        }
    }
    lines
}

fn network(terms: &Terms) -> Vec<String> {
    let line = |hosts: &Vec<_>| match hosts.is_empty() {
        true => "No host can be reached, unless a plan's Network names it.".into(),
        false => format!(
            "Hosts that you can reach, besides a plan's: {}. Ask for another with `kaizafs plan \
             extend ID --allow-host HOST`.",
            list(hosts, 40)
        ),
    };
    terms.hosts.iter().map(line).collect()
}

/// Says what is masked or left out, by name, and how to ask for it.
fn secrets(terms: &Terms) -> Vec<String> {
    let variables: Vec<_> =
        terms.left_out.variables.iter().map(|name| format!("${name}")).collect();
    let flag = |file: &String| format!("--allow-secret '{file}'");
    let flags: Vec<_> = terms.left_out.registries.iter().map(flag).collect();
    let lists = [
        (
            "Files whose secret values read as ***, and which you cannot change",
            list(&terms.masked, 12),
        ),
        ("Secret variables that are left out", list(&variables, 12)),
        ("Registries' tokens are masked. A private registry takes a new run with", list(&flags, 4)),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let mut lines: Vec<_> = lists.map(|(title, names)| format!("{title}: {names}")).collect();
    let ask = "If the work needs one, ask with `kaizafs plan extend ID --allow-secret NAME`.";
    lines.extend((!lines.is_empty()).then(|| ask.into()));
    lines
}

fn plan(plan: &UsablePlan) -> String {
    let id = plan.id.short();
    let purpose = cut(printable(&plan.purpose), 300);
    let mut text = if plan.applies {
        format!("Active plan {id}: {purpose}")
    } else {
        format!("Approved plan, usable after `kaizafs cite {id}`: {purpose}")
    };
    text += &format!("\n  Scope: {}", list(&plan.scope, 20));
    for (title, entries) in plan.reach.lists() {
        text += &format!("\n  {title}: {}", list(&entries, 20));
    }
    if !plan.checks.is_empty() {
        text += &format!("\n  Checks: {}", list(&plan.checks, 10));
    }
    let (done, phases) = plan.phases;
    if let Some(phase) = &plan.phase {
        let name = cut(printable(&phase.name), 100);
        let scope = list(&phase.scope, 20);
        text +=
            &format!("\n  Phase {} of {phases}, {name}: only {scope} may change now.", done + 1);
        text += " When its work is done, run `kaizafs checkpoint --phase-done`";
        text += &if phase.checks.is_empty() {
            ".".into()
        } else {
            format!(", which runs: {}", list(&phase.checks, 10))
        };
    } else if phases > 0 {
        text += "\n  Every phase is done. `kaizafs plan close` ends the task.";
    }
    if plan.level >= Level::L2 {
        text += &format!("\n  At {}, only the person can close it.", plan.level);
    }
    text.extend(plan.expires.map(|end| format!("\n  Expires: {end}")));
    text
}

fn task(task: &Task) -> String {
    let id = task.plan.short();
    let progress = cut(task.progress(), 300);
    let mut text = format!("Progress of {id}: {progress}");
    if !task.outstanding.is_empty() {
        text += &format!("\n  Outstanding: {}", list(&task.outstanding, 10));
    }
    text + &format!(
        "\n  Read and keep up status.md, findings.md and checklist.md in {}/",
        task.notes
    )
}

fn rules(terms: &Terms) -> Vec<String> {
    let title = "The project's standing rules (`kaizafs policy show`):";
    let title = (!terms.rules.is_empty()).then(|| title.to_owned());
    title
        .into_iter()
        .chain(terms.rules.iter().map(|rule| format!("- {}", printable(rule))))
        .collect()
}

fn rejections(briefing: &Briefing) -> Vec<String> {
    let line = |Rejection { about, reason, .. }: &Rejection| {
        let reason = reason.as_ref().map(|reason| format!(" Their reason: {}", printable(reason)));
        let reason = reason.unwrap_or(" Do not ask for it again.".into());
        format!("kaizafs: the person rejected your {}.{reason}", printable(about))
    };
    briefing.rejections.iter().rev().map(line).collect()
}

/// Lists refusals, the newest first, so that a cut never takes the one that the agent has just met.
fn refusals(briefing: &Briefing) -> Vec<String> {
    let newest = || briefing.refusals.iter().rev();
    let mut lines: Vec<_> =
        newest().take(MOST_REFUSALS).map(|refusal| format!("kaizafs: {refusal}")).collect();
    let others: Vec<_> = newest().skip(MOST_REFUSALS).filter_map(|it| it.path.as_ref()).collect();
    lines.extend((!others.is_empty()).then(|| format!("Also refused: {}", list(&others, 15))));
    lines.extend(briefing.more_refusals.then(|| ".kaiza/audit-log.jsonl has earlier ones.".into()));
    let is_of_a_change = |refusal: &Refusal| {
        !matches!(refusal.target.as_deref(), Some(Target::Host(_) | Target::Branch(_)))
    };
    if briefing.refusals.iter().any(is_of_a_change) {
        lines.push("A refused change is not saved, whatever the tool reported.".into());
    }
    lines
}

fn warnings(briefing: &Briefing) -> Vec<String> {
    let line = |Warned { path, line, rule, advice }: &Warned| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let advice = advice.as_deref().unwrap_or("`kaizafs policy show` has the rule.");
        format!(
            "kaizafs: saved with a warning, which the person will see: {path}{line} ({}). {advice}",
            printable(rule)
        )
    };
    briefing.warnings.iter().map(line).collect()
}

pub(super) fn proposal(Submitted { path, problem }: &Submitted) -> String {
    let next = match problem {
        None => format!("It counts once the person runs `kaizafs plan approve {path}`."),
        Some(problem) => format!("Edit that file first, as it cannot be approved yet: {problem}"),
    };
    format!(
        "kaizafs: this plan is saved as the proposal {path}. Leaving plan mode does not approve it \
         for kaizafs, and adds nothing to what you may change. {next}"
    )
}
