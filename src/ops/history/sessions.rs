//! `sessions`: each run and mount, past and present, in every worktree, and what one of them did.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::git::formats::commit::Commit;
use crate::history::{Activity, FileStat, Reaches};
use crate::ledger::{
    CheckResult, Checkpoint, Entry, Filter, Launch, SessionEndFacts, SessionStartFacts, Tool,
};
use crate::ops::plans::proposal;
use crate::ops::review::Item;
use crate::ops::status;
use crate::types::{PlanId, Protection, RelPath, Result, Role, SessionId, WorktreeName};
use crate::workspace::{ProposalFile, Workspace};

/// A session at a glance.
#[derive(Serialize)]
pub struct Brief {
    pub id: SessionId,
    /// The number of the entry that began it.
    pub seq: Option<u64>,
    /// `run`, `mount`, `check`, or `command` for the likes of an undo.
    pub kind: &'static str,
    /// That of its first plan.
    pub purpose: Option<String>,
    pub program: Option<String>,
    pub worktree: Option<WorktreeName>,
    pub role: Option<Role>,
    pub plans: Vec<PlanId>,
    pub state: State,
    /// Its command's exit status.
    pub status: Option<u8>,
    pub started: Timestamp,
    /// For one that was killed, the time of its last entry.
    pub ended: Option<Timestamp>,
    pub counts: Counts,
    /// Whether it changed a file or the repository.
    pub has_changes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Ended,
    Killed,
}

#[derive(Serialize)]
pub struct Counts {
    pub files: usize,
    pub commits: usize,
    pub refusals: u64,
    pub waiting: usize,
}

/// A session in full.
#[derive(Serialize)]
pub struct Details {
    #[serde(flatten)]
    pub brief: Brief,
    /// As many of its files as were asked for.
    pub files: Vec<FileStat>,
    pub commits: Vec<Commit>,
    /// How often each code was given.
    pub refusals: BTreeMap<String, u64>,
    pub reach: Reaches,
    pub checks: Vec<CheckResult>,
    /// Its refusals that wait for review.
    pub waiting: Vec<Entry>,
    /// Its proposals that wait for an approver.
    pub proposals: Vec<RelPath>,
}

impl Brief {
    /// `running`, `killed`, `exit 3` or `ended`.
    pub fn outcome(&self) -> String {
        match (self.state, self.status) {
            (State::Running, _) => "running".into(),
            (State::Killed, _) => "killed".into(),
            (State::Ended, Some(status)) => format!("exit {status}"),
            (State::Ended, None) => "ended".into(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.state == State::Killed || self.status.is_some_and(|status| status != 0)
    }

    /// How long it ran or has run, to the second, as in `1h 4m 20s`.
    pub fn duration(&self) -> String {
        let seconds = self.ended.unwrap_or_else(Timestamp::now).duration_since(self.started);
        format!("{:#}", jiff::SignedDuration::from_secs(seconds.as_secs().max(0)))
    }

    /// Its program, or else its kind.
    pub fn what(&self) -> &str {
        self.program.as_deref().unwrap_or(self.kind)
    }
}

/// Reads sessions from the ledger.
pub struct Sessions<'a> {
    workspace: &'a Workspace,
    /// What waits for review.
    pending: &'a [Item],
    proposals: Vec<ProposalFile>,
    /// The ledger's newest entry, from before `running` was looked up.
    seq: u64,
    running: BTreeSet<SessionId>,
}

impl<'a> Sessions<'a> {
    pub fn new(workspace: &'a Workspace, pending: &'a [Item]) -> Result<Self> {
        let seq = workspace.ledger.lock()?.head().seq;
        let running = status::running(workspace)?.into_iter().map(|it| it.id).collect();
        let proposals = proposal::unanswered(workspace)?;
        Ok(Self { workspace, pending, proposals, seq, running })
    }

    /// The newest `most` runs and mounts that began before entry `before`, newest first.
    pub fn list(&self, most: usize, before: Option<u64>) -> Result<Vec<Brief>> {
        const PAGE: usize = 200;
        let tool = Some(Tool::SessionStart);
        let mut filter = Filter { tool, before_seq: before, last: Some(PAGE), ..Filter::default() };
        let mut found = Vec::new();
        while found.len() < most {
            let starts = self.workspace.query.entries(&filter)?;
            let Some(oldest) = starts.first() else { break };
            filter.before_seq = Some(oldest.seq);
            let is_listed = |start: &&Entry| is_listed(&start.facts::<SessionStartFacts>().launch);
            for start in starts.iter().rev().filter(is_listed).take(most - found.len()) {
                found.push(self.brief_of(&start.session)?);
            }
        }
        Ok(found)
    }

    /// The runs and mounts that are running, however long ago they began, newest first.
    pub fn running(&self) -> Result<Vec<Brief>> {
        let mut all =
            self.running.iter().map(|id| self.brief_of(id)).collect::<Result<Vec<_>>>()?;
        all.retain(|it| it.state == State::Running && matches!(it.kind, "run" | "mount"));
        all.sort_by_key(|it| std::cmp::Reverse(it.seq));
        Ok(all)
    }

    pub fn brief_of(&self, id: &SessionId) -> Result<Brief> {
        self.brief(id, &Activity::of(self.workspace, id)?)
    }

    /// One session in full, with the lines of its first `most_files` files counted.
    pub fn details(&self, id: &SessionId, most_files: usize) -> Result<Details> {
        let activity = Activity::of(self.workspace, id)?;
        let steps = activity.files(&self.workspace.versions);
        let files = steps.iter().take(most_files);
        Ok(Details {
            brief: self.brief(id, &activity)?,
            files: files.map(|step| FileStat::of(&self.workspace.versions, step)).collect(),
            checks: self.checks(&activity)?,
            waiting: self.waiting(id).cloned().collect(),
            proposals: self.proposals_of(&activity),
            commits: activity.commits,
            refusals: activity.refusals,
            reach: activity.reach,
        })
    }

    fn waiting(&self, id: &SessionId) -> impl Iterator<Item = &Entry> {
        self.pending.iter().map(|item| &item.entry).filter(move |entry| entry.session == *id)
    }

    fn proposals_of(&self, activity: &Activity) -> Vec<RelPath> {
        let here = self.proposals.iter().filter(|file| file.worktree == activity.worktree);
        let own = here.filter(|file| activity.wrote(&file.path, &file.bytes));
        own.map(|file| file.path.clone()).collect()
    }

    fn brief(&self, id: &SessionId, activity: &Activity) -> Result<Brief> {
        let context = self.workspace.context()?;
        let start: Option<SessionStartFacts> = activity.start.as_ref().map(Entry::facts);
        let end: Option<SessionEndFacts> = activity.end.as_ref().map(Entry::facts);
        let state = match (&activity.start, &end) {
            (_, Some(end)) if end.crashed => State::Killed,
            (None, _) | (_, Some(_)) => State::Ended,
            (Some(start), None) if start.seq > self.seq || self.running.contains(id) => {
                State::Running
            }
            (Some(_), None) => State::Killed,
        };
        let (first, last) = activity.times.unwrap_or_default();
        let ended = match state {
            State::Running => None,
            State::Killed => Some(last),
            State::Ended => Some(activity.end.as_ref().map_or(last, |end| end.timestamp)),
        };
        let plan = activity.plans.iter().find_map(|plan| context.state.current(*plan));
        let files = activity.files(&self.workspace.versions).len();
        Ok(Brief {
            id: id.clone(),
            seq: activity.start.as_ref().map(|start| start.seq),
            kind: start.as_ref().map_or("command", kind),
            purpose: plan.map(|plan| plan.plan().purpose.clone()),
            role: start.as_ref().map(|start| start.role),
            program: match start.and_then(|start| start.launch) {
                Some(Launch::Run(program)) => Some(program),
                _ => None,
            },
            worktree: activity.worktree.clone(),
            plans: activity.plans.clone(),
            state,
            status: end.and_then(|end| end.status),
            started: activity.start.as_ref().map_or(first, |start| start.timestamp),
            ended,
            counts: Counts {
                files,
                commits: activity.commits.len(),
                refusals: activity.refusals.values().sum(),
                waiting: self.waiting(id).count() + self.proposals_of(activity).len(),
            },
            has_changes: activity.has_changes(&self.workspace.versions),
        })
    }

    /// The checks that the session asked for, or else the first that were run on its task after it.
    fn checks(&self, activity: &Activity) -> Result<Vec<CheckResult>> {
        let Some(end) = activity.end.as_ref().filter(|_| activity.checks.is_empty()) else {
            return Ok(activity.checks.clone());
        };
        let context = self.workspace.context()?;
        let plans = activity.plans.iter().filter_map(|plan| context.state.plans.get(plan));
        let tasks: Vec<_> = plans.map(|plan| plan.task()).collect();
        let tool = Some(Tool::Checkpoint);
        let later = Filter { tool, after_seq: Some(end.seq), ..Filter::default() };
        for line in self.workspace.query.find(&later)? {
            let entry = line?.entry().ok().filter(|entry| entry.worktree == activity.worktree);
            if let Some(Checkpoint { task, checks, .. }) = entry.as_ref().and_then(Checkpoint::of)
                && tasks.contains(&task)
                && !checks.is_empty()
            {
                return Ok(checks);
            }
        }
        Ok(Vec::new())
    }
}

/// Whether a person started the session. Checks and guards only serve another.
fn is_listed(launch: &Option<Launch>) -> bool {
    matches!(launch, None | Some(Launch::Run(_)))
}

fn kind(start: &SessionStartFacts) -> &'static str {
    match start.launch {
        Some(Launch::Check) => "check",
        Some(Launch::Guard(_)) => "guard",
        _ if start.protection == Some(Protection::Sandbox) => "run",
        _ => "mount",
    }
}
