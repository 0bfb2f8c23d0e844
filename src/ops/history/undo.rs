//! Carries out an undo that a person has seen, and guards the later work in its way.

use std::sync::Arc;

use crate::history::{self, Preview, Target};
use crate::ledger::{Step, UndoFacts};
use crate::ops::Invocation;
use crate::ops::worktree::WorktreeUndo;
use crate::sign::Signer;
use crate::types::{Code, Refusal, RelPath, Result, WorktreeName};
use crate::workspace::{Left, Workspace};

pub struct Undone {
    /// How many paths were put back.
    pub paths: usize,
    /// The paths that were not: they hold other files, or changed after the preview.
    pub left: Vec<RelPath>,
    /// What was not put back in git, and why.
    pub left_in_git: Vec<String>,
    /// All that was left are directories with other files in them.
    pub complete: bool,
}

/// What a step of an undo does to its path.
pub fn verb(step: &Step) -> &'static str {
    match (step.before, step.after) {
        (None, _) => "restore",
        (_, None) => "remove",
        _ => "revert",
    }
}

/// What an undo does at a path that something else has changed since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaterWork {
    /// Nothing at all is undone.
    Refuse,
    /// That path is left as it is.
    Keep,
    Overwrite,
}

/// An undo, with the person's choice about later work applied to its steps.
pub struct Undo {
    preview: Preview,
    later_work: LaterWork,
}

/// An undo that overwrites no later work, unless the person chose that.
pub struct Cleared<'a>(&'a Preview);

/// An undo in each worktree that its target changed, the main one first.
pub struct AllWorktrees {
    pub parts: Vec<(Arc<Workspace>, Undo)>,
    /// The worktrees that it changed and that no longer exist.
    pub gone: Vec<WorktreeName>,
    /// The worktree that it brings back or removes, after all the parts.
    pub worktree: Option<WorktreeUndo>,
}

impl AllWorktrees {
    /// Works out the undo. All its parts will be recorded as this process's one session.
    pub fn plan(invocation: &Invocation, target: Target, later_work: LaterWork) -> Result<Self> {
        let here = invocation.workspace()?;
        let (target, worktrees) = target.locate(here)?;
        let worktree = match &target {
            Target::Session(id) => WorktreeUndo::of(invocation, id)?,
            _ => None,
        };
        let mut all = Self { parts: Vec::new(), gone: Vec::new(), worktree };
        for name in worktrees {
            let workspace = if name == here.site.worktree_name() {
                here.clone()
            } else if name.is_some() && here.site.worktree_named(name.as_ref())?.is_none() {
                all.gone.extend(name);
                continue;
            } else {
                let there = invocation.in_worktree(name.as_ref())?.workspace()?.clone();
                there.git_backup.act_for(here.id());
                there
            };
            let undo = Undo::new(history::preview(&workspace, &target)?, later_work);
            all.parts.push((workspace, undo));
        }
        // A stash may hold the only copy of what a path that is not put back had before.
        let keeps = |(_, undo): &(_, Undo)| undo.preview.has_later_work();
        if !all.gone.is_empty() || later_work == LaterWork::Keep && all.parts.iter().any(keeps) {
            let in_git = all.parts.iter_mut().flat_map(|(_, undo)| &mut undo.preview.reversal.git);
            in_git.for_each(|steps| steps.stash.retain(|change| !change.dropped));
        }
        Ok(all)
    }
}

impl Undo {
    pub fn new(mut preview: Preview, later_work: LaterWork) -> Self {
        if later_work == LaterWork::Keep {
            let has_later_work =
                |step: &Step| step.path.ancestors().any(|it| preview.later_work.contains(&it));
            preview.reversal.steps.retain(|step| !has_later_work(step));
            preview.reversal.git = std::mem::take(&mut preview.careful.steps);
            let is_kept =
                |dir: &RelPath| dir.ancestors().any(|it| preview.later_work.contains(&it));
            preview.reversal.git.retain(|steps| !is_kept(&steps.git_dir));
        }
        Self { preview, later_work }
    }

    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// Refuses if there is later work and no choice about it. The caller words the refusal, since
    /// the way to choose is its own.
    pub fn clear(&self, reason: &str, hint: &str) -> Result<Cleared<'_>> {
        if self.later_work == LaterWork::Refuse && self.preview.has_later_work() {
            let path = self.preview.later_work.first().cloned();
            return Err(Refusal { path, ..Refusal::new(Code::WriteConflict, reason, hint) }.into());
        }
        Ok(Cleared(&self.preview))
    }
}

impl Cleared<'_> {
    /// Signs for exactly the steps that were shown, and takes them.
    pub fn carry_out(
        self,
        workspace: &Workspace,
        signer: &Signer,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Undone> {
        let Preview { subject, reversal, .. } = self.0;
        let facts = UndoFacts { of: subject.clone(), paths: reversal.steps.len() };
        let Left { paths: left, in_git } =
            workspace.undo.sign_and_run(signer, reversal, facts, progress)?;
        let is_spared =
            |step: &Step| step.after.is_none() && step.before.is_some_and(|it| it.is_dir());
        let complete = in_git.is_empty()
            && reversal
                .steps
                .iter()
                .all(|it| is_spared(it) || left.binary_search(&it.path).is_err());
        Ok(Undone {
            paths: reversal.steps.len().saturating_sub(left.len()),
            left,
            left_in_git: in_git,
            complete,
        })
    }
}
