//! Readying the worktree that `run --worktree` names.

use std::fs::{self, File};

use super::history::History;
use super::ignored_files::{self, Brought};
use super::worktrees::{Worktree, Worktrees, as_own};
use crate::git::range;
use crate::git::worktree::linked;
use crate::ledger::Tool;
use crate::ledger::{WorktreeEvent, WorktreeOrigin};
use crate::ops::Invocation;
use crate::tree::absent_as_none;
use crate::types::{Error, InputError, Result};
use crate::workspace::{OwnWorktree, Workspace};

/// A worktree that is ready for a run. It cannot be merged or discarded while this lives.
pub struct Entered {
    /// As if the command had been started at the same place in the worktree.
    pub invocation: Invocation,
    /// What came with it, if it was made just now.
    pub made: Option<Brought>,
    occupied: File,
}

impl Entered {
    /// Takes back a worktree that was made for a run which then did not start.
    pub fn abandon(self) -> Result<()> {
        drop(self.occupied);
        let workspace = self.invocation.workspace()?;
        let Some(name) = workspace.site.worktree_name().filter(|_| self.made.is_some()) else {
            return Ok(());
        };
        let worktrees = Worktrees::of(workspace)?;
        let _turn = worktrees.lock(name.as_str())?;
        let _alone = worktrees.lock_all()?;
        let worktree = worktrees.named(name.as_str())?;
        let history = History::of(workspace, &worktree)?;
        let is_unused = history.of_tool(Tool::SessionStart)?.is_empty()
            && worktrees.require_idle(&self.invocation, &worktree).is_ok();
        if !is_unused {
            return Ok(());
        }
        history.record(WorktreeEvent::Abandoned)?;
        fs::remove_dir_all(&worktree.root)?;
        fs::remove_dir_all(&worktree.git_dir.0)?;
        worktrees.shared.move_ref(&worktree.own_branch(), history.origin.start.as_deref(), None, "")
    }
}

/// The worktree that a workspace is in, if `run --worktree` made it.
pub fn own_worktree(workspace: &Workspace) -> Result<Option<OwnWorktree>> {
    let Some((name, _)) = as_own(&workspace.site).cloned() else { return Ok(None) };
    let worktree = Worktrees::of(workspace)?.own(name.as_str())?;
    let after_seq = History::of(workspace, &worktree)?.origin.after_seq;
    Ok(Some(OwnWorktree { name, root: worktree.root, after_seq }))
}

/// Makes the worktree of this name, unless it exists. A new one starts at `base`, or else at the
/// current commit.
pub fn enter(invocation: &Invocation, name: &str, base: Option<&str>) -> Result<Entered> {
    let workspace = invocation.workspace()?;
    crate::gate::open_for_writes(&*workspace.context()?)?;
    let worktrees = Worktrees::of(workspace)?;
    let worktree = worktrees.own(name)?;
    let _turn = worktrees.lock(name)?;

    // It stays behind if the command is killed, and no run has then used the worktree.
    let unfinished = worktrees.dir.join(format!(".making-{name}"));
    if unfinished.exists() {
        absent_as_none(fs::remove_dir_all(&worktree.root))?;
    }
    let mut made = None;
    if !worktree.root.exists() {
        let origin = origin(&worktrees, &worktree, base, unfinished.exists())?;
        File::create(&unfinished)?;
        made = Some(make(&worktrees, &worktree, origin)?);
        fs::remove_file(unfinished)?;
    }

    let same_place = worktree.root.join(invocation.locate(".".as_ref())?.as_path());
    let is_there = same_place.is_dir() && same_place.canonicalize()? == same_place;
    let invocation = invocation.at(if is_there { &same_place } else { &worktree.root })?;
    if invocation.site().ok().and_then(|site| site.worktree_name()) != Some(worktree.name.clone()) {
        let cause = format!("git has lost track of worktree {name} in {}", worktree.root.display());
        let hint = "Run `git worktree repair` with that path, or discard the worktree.";
        return Err(InputError::new(cause).hint(hint).into());
    }
    Ok(Entered { invocation, made, occupied: worktrees.occupy(&worktree)? })
}

/// Where a worktree that does not exist is to start. Fails if its name or its branch is taken.
fn origin(
    worktrees: &Worktrees,
    worktree: &Worktree,
    base: Option<&str>,
    was_begun: bool,
) -> Result<WorktreeOrigin> {
    let name = &worktree.name;
    let taken = |what: String| InputError::new(what).hint("Choose another name.").into();
    if let Ok(other) = worktrees.named(name.as_str()) {
        let root = other.root.display();
        return Err(taken(format!(
            "git has a worktree {name} that kaizafs did not make, at {root}"
        )));
    }
    let branch = worktree.own_branch();
    let earlier = History::of(worktrees.workspace, worktree)?.origin;
    if worktrees.shared.commit_of(&branch).is_some() && !was_begun {
        // Its directory was removed by hand, and its commits are still there.
        let is_known = earlier.start.is_some();
        return if is_known { Ok(earlier) } else { Err(taken(format!("{branch} exists already"))) };
    }
    let start = worktrees.here().commit_of(base.unwrap_or("HEAD")).ok_or_else(|| match base {
        Some(base) => Error::input(format!("`{base}` is not a commit of this repository")),
        None => InputError::new("a worktree starts from a commit").hint("Make one first.").into(),
    })?;
    let fork = range::merge_base(&worktrees.main_root, "HEAD", &start);
    let after_seq = worktrees.workspace.ledger.lock()?.head().seq;
    Ok(WorktreeOrigin { start: Some(start), fork, after_seq })
}

fn make(worktrees: &Worktrees, worktree: &Worktree, origin: WorktreeOrigin) -> Result<Brought> {
    let workspace = worktrees.workspace;
    let branch = worktree.own_branch();
    {
        let _alone = worktrees.lock_all()?;
        // Git would give the worktree another name beside a record that an earlier one has left.
        absent_as_none(fs::remove_dir_all(&worktree.git_dir.0))?;
        let start =
            origin.start.as_deref().filter(|_| worktrees.shared.commit_of(&branch).is_none());
        let branch = branch.trim_start_matches("refs/heads/");
        linked::add(&worktrees.main_root, &worktree.root, branch, start)?;
    }
    let policy = &workspace.context()?.state.policy;
    let source = &workspace.site.root;
    let mut brought = ignored_files::bring(policy, source, &worktree.root)?;
    brought.left.extend(linked::add_submodules(source, &worktree.root, &worktree.git_dir.0)?);
    let mut history = History::of(workspace, worktree)?;
    history.origin = origin;
    history.record(WorktreeEvent::Made)?;
    Ok(brought)
}
