//! What a reviewer wants to know of a plan, or of a range of commits.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::history::commits::search::LARGEST_TEXT;
use crate::history::drift::{Drifted, drift};
use crate::history::lost_tests::{TestChange, Weakened};
use crate::history::{
    Chains, Class, PlanStatus, Range, Reaches, Task, UndoneCounts, own_work, with_undos,
};
use crate::ledger::{
    CheckResult, Checkpoint, Entry, Filter, Outcome, SessionStartFacts, Step, Tool, Version,
    net_steps,
};
use crate::policy::task_of_note;
use crate::state::{Standing, State};
use crate::types::{Content, Digest, Error, PlanId, Protection, RelPath, Result, WorktreeName};
use crate::workspace::Workspace;
use crate::workspace::git_state::GitWork;

#[derive(Default, Serialize)]
pub struct Report {
    pub trust: Option<Digest>,
    /// Whether `verify` finds the ledger in order.
    pub verified: bool,
    /// The two commits, for a range.
    pub range: Option<(String, String)>,
    /// One for each task: the plan that stands for it now.
    pub plans: Vec<Approved>,
    pub tasks: Vec<Task>,
    /// The last result of each check, in each phase and at the close.
    pub checks: Vec<Checked>,
    /// The protection of each session that wrote under the plans.
    pub protection: BTreeSet<Protection>,
    pub files: Vec<File>,
    /// What the sessions under the plans did in git.
    pub git: GitWork,
    /// The hosts, secrets and branches that were reached or refused.
    pub reach: Reaches,
    pub refusals: Vec<Noted>,
    /// Findings that a plan or an approver set aside.
    pub waivers: Vec<Noted>,
    /// Findings that only warn.
    pub warnings: Vec<Noted>,
    pub drift: Vec<Drifted>,
    /// Tests that were deleted or skipped, and assertions that were removed or altered.
    pub tests: Vec<Weakened>,
    /// The changed files of tests whose assertions could not be read.
    pub tests_unread: Vec<RelPath>,
}

#[derive(Serialize)]
pub struct Approved {
    #[serde(flatten)]
    pub plan: PlanStatus,
    /// The kind of key that signed.
    pub key: String,
    /// `as written`, or `completed from a proposal`.
    pub how: &'static str,
    pub allow: Vec<String>,
    /// The plans that it extends or replaces, oldest first.
    pub earlier: Vec<Approved>,
}

#[derive(Serialize)]
pub struct Checked {
    pub task: PlanId,
    pub phase: Option<String>,
    pub command: String,
    /// None if it ran out of time.
    pub status: Option<u8>,
    /// How often it was run there.
    pub runs: u64,
}

fn checks(entries: &[Entry]) -> Vec<Checked> {
    let mut all: Vec<Checked> = Vec::new();
    for Checkpoint { task, phase, checks, .. } in entries.iter().filter_map(Checkpoint::of) {
        for CheckResult { command, status, .. } in checks {
            match all
                .iter_mut()
                .find(|it| (it.task, &it.phase, &it.command) == (task, &phase, &command))
            {
                Some(earlier) => (earlier.status, earlier.runs) = (status, earlier.runs + 1),
                None => all.push(Checked { task, phase: phase.clone(), command, status, runs: 1 }),
            }
        }
    }
    all
}

#[derive(Serialize)]
pub struct File {
    pub path: RelPath,
    /// `added`, `changed` or `removed`.
    pub what: &'static str,
    pub class: Option<Class>,
    /// The linked worktree that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<WorktreeName>,
}

/// Something that happened to a path, and how often.
#[derive(Serialize)]
pub struct Noted {
    pub path: RelPath,
    pub what: String,
    pub count: u64,
}

#[derive(Default)]
struct Counter(BTreeMap<(RelPath, String), u64>);

impl Counter {
    fn add(&mut self, path: &RelPath, what: impl ToString, count: u64) {
        *self.0.entry((path.clone(), what.to_string())).or_default() += count;
    }

    fn list(self) -> Vec<Noted> {
        self.0.into_iter().map(|((path, what), count)| Noted { path, what, count }).collect()
    }
}

impl Report {
    /// Adds the findings in tests that were let through, and what the changes did to tests.
    fn with_tests(mut self, waived: Counter, changes: &[&TestChange]) -> Self {
        let waived = waived.list().into_iter();
        self.tests.extend(changes.iter().flat_map(|change| change.weakened(changes)));
        self.tests.extend(waived.map(|Noted { path, what, count }| Weakened {
            path,
            what,
            count,
            assertion: None,
        }));
        self.tests_unread = changes.iter().filter_map(|change| change.unread().cloned()).collect();
        self
    }
}

fn file(step: &Step, class: Option<Class>) -> File {
    File { path: step.path.clone(), what: step.what(), class, worktree: None }
}

fn approved(standing: &Standing) -> Approved {
    let approval = &standing.approval;
    let key = approval.approver.to_string();
    let key = key.split(' ').next().unwrap_or_default();
    Approved {
        plan: PlanStatus::of(standing),
        key: if key.starts_with("sk-") { format!("{key} hardware") } else { key.to_owned() },
        how: if approval.proposal.is_some() { "completed from a proposal" } else { "as written" },
        allow: approval.plan.allow.clone(),
        earlier: Vec::new(),
    }
}

/// The plan that stands for a task, with its earlier ones.
fn with_earlier(state: &State, standing: &Standing) -> Approved {
    let earlier = state.lineage(standing.id()).into_iter().filter(|id| *id != standing.id());
    let earlier = earlier.filter_map(|id| state.plans.get(&id)).map(approved).collect();
    Approved { earlier, ..approved(standing) }
}

/// Fills in the parts of a report that do not depend on the net change. Returns the plans' entries
/// too.
fn of_plans(
    workspace: &Workspace,
    plans: Vec<PlanId>,
    tests: &mut Counter,
) -> Result<(Report, Vec<Entry>)> {
    let state = &workspace.context()?.state;
    let current = plans.iter().filter_map(|id| state.plans.get(id));
    let current = current.filter(|it| state.current(it.id()).map(Standing::id) == Some(it.id()));
    let tasks = current.clone().filter(|it| it.is_task());
    let mut report = Report {
        tasks: tasks.map(|it| Task::of(workspace, it)).collect::<Result<_>>()?,
        trust: state.trust.map(|trust| trust.workspace),
        plans: current.map(|it| with_earlier(state, it)).collect(),
        ..Report::default()
    };
    let undone = UndoneCounts::of(workspace)?;
    for Approved { plan, .. } in &mut report.plans {
        plan.undone = undone.remainder(workspace, plan.id)?.undone;
    }
    let mut chains = Chains::open(workspace)?;
    let mut of_all = |filter| {
        let chains = chains.find(&filter)?.into_iter().flatten();
        Ok::<Vec<_>, Error>(chains.map(|seen| seen.entry).collect())
    };
    let mut entries =
        if plans.is_empty() { Vec::new() } else { of_all(Filter { plans, ..Filter::default() })? };
    report.checks = checks(&entries);
    report.reach = Reaches::of(&entries);
    let [mut refusals, mut waivers, mut warnings] = <[Counter; 3]>::default();
    for entry in &entries {
        let Some(path) = &entry.path else { continue };
        if let Some(code) = entry.code.filter(|_| entry.result == Outcome::Refused) {
            let rule = entry.rule.as_ref().map(|rule| format!(", {rule}")).unwrap_or_default();
            refusals.add(path, format!("{code}{rule}"), entry.count.unwrap_or(1));
        } else if entry.landed() && entry.authority.len() == 1 && entry.tool != Tool::Receive {
            waivers.add(path, "accepted by an approver", 1);
        }
        for warning in entry.warnings.iter().filter(|_| entry.landed()) {
            let rule = warning.rule.clone().unwrap_or(warning.code.to_string());
            if matches!(rule.as_str(), "test.weakened" | "test.cannot-fail") {
                tests.add(path, &rule, 1);
            }
            let counter = if warning.waived { &mut waivers } else { &mut warnings };
            counter.add(path, rule, 1);
        }
    }
    report.refusals = refusals.list();
    report.waivers = waivers.list();
    report.warnings = warnings.list();

    let writers: BTreeSet<_> =
        entries.iter().filter(|it| it.path.is_some()).map(|it| &it.session).collect();
    let starts = of_all(Filter { tool: Some(Tool::SessionStart), ..Filter::default() })?;
    let has_a_plan = |start: &&Entry| {
        let plans = start.facts::<SessionStartFacts>().plans;
        report.plans.iter().any(|approved| plans.contains(&approved.plan.id))
    };
    let mut sessions = writers.clone();
    sessions.extend(starts.iter().filter(has_a_plan).map(|start| &start.session));
    let moves = of_all(Filter { tool: Some(Tool::GitRefs), ..Filter::default() })?;
    let moves = moves.iter().filter(|entry| sessions.contains(&entry.session));
    report.git = GitWork::of(moves).without_tracking();
    let starts = starts.iter().filter(|start| writers.contains(&start.session));
    let protection = |start: &Entry| start.facts::<SessionStartFacts>().protection;
    report.protection = starts.filter_map(protection).collect();
    // Several devices' entries are merged by the clock, which is good enough for a report.
    if entries.iter().any(|entry| entry.device != state.device) {
        entries.retain(|entry| entry.tool != Tool::Receive);
        entries.sort_by_key(|entry| entry.timestamp);
    }
    Ok((report, entries))
}

/// What these entries did to the files of one worktree. What they did to tests is added to `tests`.
fn net_change(workspace: &Workspace, entries: &[Entry], tests: &mut Vec<TestChange>) -> Vec<Step> {
    let versions = &workspace.versions;
    let mut steps = net_steps(&own_work(versions, entries));
    for step in &mut steps {
        [step.before, step.after] =
            [step.before, step.after].map(|it| it.filter(|it| !it.is_dir()));
    }
    steps.retain(|step| {
        !versions.same(step.before, step.after) && task_of_note(&step.path).is_none()
    });
    let text = |version: Option<Version>| {
        let stored =
            versions.get(&version?.content?).ok().filter(|it| it.size() <= LARGEST_TEXT)?;
        stored.read(0, usize::MAX).ok().map(|text| text.into_owned())
    };
    for step in &steps {
        let [old, new] = [step.before, step.after].map(text);
        tests.extend(TestChange::of(step, old.as_deref(), new.as_deref()));
    }
    steps
}

/// Reports on a plan, with those that it replaced or that replaced it.
pub fn report_plan(workspace: &Workspace, id: PlanId) -> Result<Report> {
    let context = workspace.context()?;
    let mut tests = Counter::default();
    let lineage = context.state.lineage(id);
    let (report, entries) = of_plans(workspace, lineage.clone(), &mut tests)?;
    let landed = entries.iter().filter(|entry| entry.landed()).cloned().collect();
    let mut files = Vec::new();
    let mut changes = Vec::new();
    for (worktree, entries) in crate::history::by_worktree(with_undos(workspace, landed)?) {
        let steps = net_change(workspace, &entries, &mut changes);
        files.extend(
            steps.iter().map(|step| File { worktree: worktree.clone(), ..file(step, None) }),
        );
    }

    // Drift is noticed some time after it happens, so the plan's end is no bound.
    let mut drift = drift(
        workspace,
        Filter {
            after_seq: entries.iter().find(|it| it.device == context.state.device).map(|it| it.seq),
            ..Filter::default()
        },
    )?;
    let scopes = || lineage.iter().filter_map(|id| context.state.plans.get(id));
    drift.retain(|drifted| scopes().any(|plan| plan.approval.scope.covers(&drifted.path)));
    Ok(Report { files, drift, ..report }.with_tests(tests, &Vec::from_iter(&changes)))
}

/// Reports on a range of commits, and on the plans that explain it.
pub fn report_range(workspace: &Workspace, range: &Range) -> Result<Report> {
    let context = workspace.context()?;
    let mut tests = Counter::default();
    let plans =
        range.paths.iter().flat_map(|path| &path.plans).flat_map(|id| context.state.lineage(*id));
    let (report, _) =
        of_plans(workspace, plans.collect::<BTreeSet<_>>().into_iter().collect(), &mut tests)?;
    let changed: BTreeSet<_> = range.paths.iter().map(|path| &path.step.path).collect();
    tests.0.retain(|(path, _), _| changed.contains(path));
    let changes: Vec<_> = range.paths.iter().filter_map(|path| path.tests.as_ref()).collect();
    let mut drift = drift(workspace, Filter::default())?;
    drift.retain(|drifted| changed.contains(&drifted.path));
    Ok(Report {
        range: Some((range.base.clone(), range.end.clone())),
        files: range.paths.iter().map(|path| file(&path.step, Some(path.class))).collect(),
        drift,
        ..report
    }
    .with_tests(tests, &changes))
}
