//! `worktree list` and `worktree diff`: what each worktree would bring into this one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::history::History;
use super::work::Work;
use super::worktrees::{Worktree, Worktrees};
use crate::git::range;
use crate::git::worktree::scratch::Scratch;
use crate::ledger::{Checkpoint, Entry, SessionStartFacts, Tool};
use crate::ops::review::{self, Item};
use crate::types::{
    Code, PlanId, Refusal, RelPath, Result, SessionId, WorktreeName, count, os_path,
};
use crate::workspace::Workspace;

/// How a linked worktree stands.
#[derive(Default, Serialize)]
pub struct Listed {
    pub name: WorktreeName,
    #[serde(with = "os_path")]
    pub path: PathBuf,
    /// `None` if its HEAD is detached.
    pub branch: Option<String>,
    /// `run --worktree` made it, so it goes when it is merged, and can be discarded.
    pub own: bool,
    pub running: Vec<SessionId>,
    /// The plans that its sessions worked under, with their purposes.
    pub plans: BTreeMap<PlanId, String>,
    pub commits: usize,
    /// What it has changed since it parted from this tree, committed or not.
    pub files: Vec<ChangedFile>,
    /// The files that its sessions wrote and git ignores. A merge leaves them.
    pub ignored: BTreeSet<RelPath>,
    /// The paths whose refused changes wait for review. They go when the worktree does.
    pub waiting: BTreeSet<RelPath>,
    pub checks: BTreeMap<String, CheckState>,
    /// The paths that would conflict with this tree.
    pub conflicts: BTreeSet<RelPath>,
    /// Those that would conflict with each other worktree.
    pub conflicts_with: BTreeMap<WorktreeName, BTreeSet<RelPath>>,
    /// Differs whenever its commits or its files do.
    pub stamp: String,
    /// Why its work cannot be read or compared.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct ChangedFile {
    pub path: RelPath,
    /// `added`, `changed` or `removed`.
    pub what: &'static str,
    /// Lines. A binary file has none.
    pub added: u64,
    pub removed: u64,
}

/// How one of a plan's checks last ended in a worktree.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Passed,
    Failed,
    /// It passed, and files have changed since.
    Outdated,
    NotRun,
}

impl CheckState {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Outdated => "passed before the last change",
            Self::NotRun => "not run",
        }
    }
}

impl Listed {
    /// How much work it has, in words: `2 commits, 3 files, +40 -2`.
    pub fn extent(&self) -> String {
        let added: u64 = self.files.iter().map(|file| file.added).sum();
        let removed: u64 = self.files.iter().map(|file| file.removed).sum();
        let commits = count(self.commits, "commit");
        format!("{commits}, {}, +{added} -{removed}", count(self.files.len(), "file"))
    }

    /// Refuses if the person was shown other work than it has now.
    pub(super) fn require_as_shown(&self, stamp: Option<&str>) -> Result<()> {
        if stamp.is_none_or(|stamp| stamp == self.stamp) {
            return Ok(());
        }
        let reason =
            format!("Worktree {} has changed since it was shown. Nothing was done.", self.name);
        Err(Refusal::new(Code::WriteConflict, reason, "Look at it again.").into())
    }

    /// Whether the two change the same path, or one a file where the other needs a directory.
    fn overlaps(&self, other: &Self) -> bool {
        let reaches = |one: &Self, other: &Self| {
            let paths: BTreeSet<_> = one.files.iter().map(|file| &file.path).collect();
            other.files.iter().any(|file| file.path.ancestors().any(|it| paths.contains(&it)))
        };
        reaches(self, other) || reaches(other, self)
    }
}

/// Compares worktrees with the one that the command was started in.
pub(super) struct Comparison<'a> {
    worktrees: &'a Worktrees<'a>,
    pub scratch: Scratch,
    pub ours: Work,
    pending: Vec<Item>,
}

impl<'a> Comparison<'a> {
    pub fn new(worktrees: &'a Worktrees<'a>) -> Result<Self> {
        let scratch = worktrees.scratch()?;
        let ours = Work::read(&scratch, &worktrees.workspace.site.root, &worktrees.here(), None)?;
        Ok(Self { worktrees, scratch, ours, pending: review::pending(worktrees.workspace)? })
    }

    /// Reads a worktree's work, and finds the commit that it is counted from. In the worktree
    /// itself, that is where it parted from the main one.
    pub fn read(&self, worktree: &Worktree) -> Result<(Work, String)> {
        let policy = &self.worktrees.workspace.context()?.state.policy;
        let work = Work::read(&self.scratch, &worktree.root, &worktree.git_dir, Some(policy))?;
        let main = self.worktrees.shared.commit_of("HEAD").filter(|_| self.is_here(worktree));
        let fork = work.fork(&self.scratch, main.as_ref().unwrap_or(&self.ours.head))?;
        Ok((work, fork))
    }

    pub fn is_here(&self, worktree: &Worktree) -> bool {
        self.worktrees.workspace.site.worktree_name().as_ref() == Some(&worktree.name)
    }

    /// Describes a worktree, but for its conflicts. `read` is what [`Self::read`] gave, if anything.
    pub fn describe(&self, worktree: &Worktree, read: Option<&(Work, String)>) -> Result<Listed> {
        let workspace = self.worktrees.workspace;
        let history = History::of(workspace, worktree)?;
        let changes = history.changes()?;
        let branch = worktree.git_dir.branch();
        let mut listed = Listed {
            name: worktree.name.clone(),
            path: worktree.root.clone(),
            branch: branch.map(|name| name.trim_start_matches("refs/heads/").into()),
            own: worktree.is_own,
            running: self.worktrees.sessions_in(worktree)?,
            ..Listed::default()
        };
        let own = self.pending.iter().filter(|it| it.entry.worktree.as_ref() == Some(&listed.name));
        listed.waiting = own.filter_map(|item| item.subject.path().cloned()).collect();
        add_plans(&mut listed, workspace, &history, &changes)?;
        let Some((work, fork)) = read else { return Ok(listed) };

        listed.stamp.clone_from(&work.files);
        listed.commits = self.scratch.commits(&work.head, std::slice::from_ref(fork))?.len();
        let lines = self.scratch.line_counts(fork, &work.files)?;
        let changed = range::between(self.scratch.path(), fork, &work.files)?;
        let ignored = crate::git::Ignored::new(&worktree.root);
        let written = crate::ledger::net_steps(&changes).into_iter();
        let written = written.filter(|step| step.after.is_some_and(|it| !it.is_dir()));
        let is_left = |path: &RelPath| {
            let is_work = !path.is_within(".kaiza") && !crate::gate::is_proposal(path);
            is_work && !changed.contains_key(path) && ignored.contains(path)
        };
        listed.ignored = written.map(|step| step.path).filter(is_left).collect();
        for (path, sides) in changed {
            let what = match sides {
                [None, _] => "added",
                [_, None] => "removed",
                _ => "changed",
            };
            let (added, removed) = lines.get(&path).copied().unwrap_or_default();
            listed.files.push(ChangedFile { path, what, added, removed });
        }
        Ok(listed)
    }

    /// Describes a worktree with its conflicts with this tree, and returns what was read of it.
    fn compare(&self, worktree: &Worktree) -> Result<(Listed, (Work, String))> {
        let read = self.read(worktree)?;
        let mut listed = self.describe(worktree, Some(&read))?;
        if !self.is_here(worktree) && !listed.files.is_empty() {
            match self.ours.merge(&self.scratch, &read.0) {
                Ok(outcome) => listed.conflicts = outcome.conflicts,
                Err(error) => listed.problem = Some(error.to_string()),
            }
        }
        Ok((listed, read))
    }
}

/// Adds the plans that a worktree's sessions had, and how their checks stand there.
fn add_plans(
    listed: &mut Listed,
    workspace: &Workspace,
    history: &History,
    changes: &[Entry],
) -> Result<()> {
    let context = workspace.context()?;
    let starts = history.of_tool(Tool::SessionStart)?;
    let given = starts.iter().flat_map(|start| start.facts::<SessionStartFacts>().plans);
    let ids: BTreeSet<_> = given.chain(changes.iter().filter_map(|it| it.plan_hash)).collect();
    for standing in ids.into_iter().filter_map(|id| context.state.current(id)) {
        let plan = standing.plan();
        listed.plans.insert(plan.id, plan.purpose.clone());
        listed.checks.extend(plan.checks.iter().map(|check| (check.clone(), CheckState::NotRun)));
    }
    let last_change = changes.iter().map(|entry| entry.seq).max();
    for entry in history.of_tool(Tool::Checkpoint)? {
        for check in Checkpoint::of(&entry).into_iter().flat_map(|it| it.checks) {
            let state = match check.passed() {
                true if last_change > Some(entry.seq) => CheckState::Outdated,
                true => CheckState::Passed,
                false => CheckState::Failed,
            };
            listed.checks.insert(check.command, state);
        }
    }
    Ok(())
}

/// Every linked worktree, by name. One that cannot be read is listed with its problem.
pub fn list(workspace: &Workspace) -> Result<Vec<Listed>> {
    let worktrees = Worktrees::of(workspace)?;
    let all = worktrees.all()?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let comparison = Comparison::new(&worktrees)?;
    let mut done = Vec::<(Listed, Option<Work>)>::new();
    for worktree in &all {
        let (mut listed, work) = match comparison.compare(worktree) {
            Ok((listed, (work, _))) => (listed, Some(work)),
            Err(error) => {
                let problem = Some(error.to_string());
                (Listed { problem, ..comparison.describe(worktree, None)? }, None)
            }
        };
        for (earlier, earlier_work) in &mut done {
            let both = work.as_ref().zip(earlier_work.as_ref());
            let Some((one, other)) = both.filter(|_| listed.overlaps(earlier)) else { continue };
            let conflicts = comparison.scratch.merge(&one.files, &other.files)?.conflicts;
            if !conflicts.is_empty() {
                earlier.conflicts_with.insert(listed.name.clone(), conflicts.clone());
                listed.conflicts_with.insert(earlier.name.clone(), conflicts);
            }
        }
        done.push((listed, work));
    }
    Ok(done.into_iter().map(|(listed, _)| listed).collect())
}

/// A worktree, and the patch of its work. Without `binary`, binary files are only named.
pub fn diff(workspace: &Workspace, name: &str, binary: bool) -> Result<(Listed, Vec<u8>)> {
    let worktrees = Worktrees::of(workspace)?;
    let worktree = worktrees.named(name)?;
    let comparison = Comparison::new(&worktrees)?;
    let (listed, (work, fork)) = comparison.compare(&worktree)?;
    Ok((listed, comparison.scratch.patch(&fork, &work.files, binary)?))
}
