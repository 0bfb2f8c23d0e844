//! Carries out an undo that a person has seen, and guards the later work in its way.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::history::{self, Activity, Preview, Target};
use crate::ledger::{Step, UndoFacts};
use crate::ops::worktree::WorktreeUndo;
use crate::ops::{Invocation, status};
use crate::sign::Signer;
use crate::types::{Code, Refusal, RelPath, Result, SessionId, WorktreeName};
use crate::workspace::{Left, Workspace};

#[derive(Default)]
pub struct Undone {
    /// How many paths were put back.
    pub paths: usize,
    /// The directories that stay, since they hold other files.
    pub left: Vec<RelPath>,
    /// What was not put back in git, and why.
    pub left_in_git: Vec<String>,
}

impl Undone {
    pub fn is_complete(&self) -> bool {
        self.left_in_git.is_empty()
    }
}

/// What a step of an undo does to its path.
pub fn verb(preview: &Preview, step: &Step) -> &'static str {
    match (step.before, step.after) {
        (None, _) => "restore",
        (_, None) => "remove",
        _ if preview.merged.contains(&step.path) => "merge",
        _ => "revert",
    }
}

/// What an undo does at a path where something else has made a change that conflicts with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaterWork {
    /// Nothing at all is undone.
    Refuse,
    /// That path is left as it is.
    Keep,
    Overwrite,
}

/// An undo in each worktree that its target changed.
pub struct Undo {
    /// The main worktree's part is the first.
    pub parts: Vec<(Arc<Workspace>, Preview)>,
    /// The worktrees that it changed and that no longer exist.
    pub gone: Vec<WorktreeName>,
    /// The worktree that it brings back or removes, after all the parts.
    pub worktree: Option<WorktreeUndo>,
    /// That of the plan, or of the one session, whose work it takes back.
    pub purpose: Option<String>,
    /// The sessions whose work it takes back and that are still running.
    pub running: Vec<SessionId>,
    later_work: LaterWork,
}

/// An undo that overwrites no later work, unless the person chose that.
pub struct Cleared<'a>(&'a Undo);

impl Undo {
    /// Works out the undo. All its parts will be recorded as the invocation's one session.
    pub fn plan(invocation: &Invocation, target: Target) -> Result<Self> {
        let here = invocation.workspace()?;
        let (target, worktrees) = target.locate(here)?;
        let worktree = match &target {
            Target::Session(id) => WorktreeUndo::of(invocation, id)?,
            _ => None,
        };
        let mut parts = Vec::new();
        let mut gone = Vec::new();
        for name in worktrees {
            let workspace = if name == here.site.worktree_name() {
                here.clone()
            } else if name.is_some() && here.site.worktree_named(name.as_ref())?.is_none() {
                gone.extend(name);
                continue;
            } else {
                let there = invocation.in_worktree(name.as_ref())?.workspace()?.clone();
                there.git_backup.act_for(here.id());
                there
            };
            let preview = history::preview(&workspace, &target)?;
            parts.push((workspace, preview));
        }
        let sessions: BTreeSet<_> = parts.iter().flat_map(|(_, it)| &it.sessions).collect();
        let plans = match (&target, sessions.first()) {
            (Target::Plan(id), _) => vec![*id],
            (_, Some(only)) if sessions.len() == 1 => Activity::of(here, only)?.plans,
            _ => Vec::new(),
        };
        let state = &here.context()?.state;
        let plan = plans.into_iter().find_map(|id| state.current(id));
        let purpose = plan.map(|it| it.plan().purpose.clone());
        let running = status::running(here)?.into_iter().map(|session| session.id);
        let running = running.filter(|id| sessions.contains(id)).collect();
        let mut undo =
            Self { parts, gone, worktree, purpose, running, later_work: LaterWork::Refuse };
        if !undo.gone.is_empty() {
            undo.keep_stashes();
        }
        Ok(undo)
    }

    /// Applies the person's choice about later work to the steps.
    pub fn with(mut self, later_work: LaterWork) -> Self {
        if later_work == LaterWork::Keep {
            for (_, Preview { reversal, later_work, careful, .. }) in &mut self.parts {
                let is_kept = |path: &RelPath| path.ancestors().any(|it| later_work.contains(&it));
                reversal.steps.retain(|step| !is_kept(&step.path));
                reversal.git = std::mem::take(&mut careful.steps);
                reversal.git.retain(|steps| !is_kept(&steps.git_dir));
            }
            if self.has_later_work() || !self.gone.is_empty() {
                self.keep_stashes();
            }
        }
        Self { later_work, ..self }
    }

    /// Drops no stash, since one may hold the only copy of what a path that is not put back had.
    fn keep_stashes(&mut self) {
        let in_git = self.parts.iter_mut().flat_map(|(_, preview)| &mut preview.reversal.git);
        in_git.for_each(|steps| steps.stash.retain(|change| !change.dropped));
    }

    pub fn has_later_work(&self) -> bool {
        self.parts.iter().any(|(_, preview)| preview.has_later_work())
    }

    fn is_refused(&self) -> bool {
        self.later_work == LaterWork::Refuse && self.has_later_work()
    }

    /// Whether nothing is left to undo.
    pub fn is_empty(&self) -> bool {
        let has_no_steps = self.parts.iter().all(|(_, preview)| preview.reversal.is_empty());
        has_no_steps && self.worktree.is_none() && !self.is_refused()
    }

    /// Refuses if there is later work and no choice about it. The caller words the refusal, since
    /// the way to choose is its own.
    pub fn clear(&self, reason: &str, hint: &str) -> Result<Cleared<'_>> {
        if self.is_refused() {
            let path = self.parts.iter().find_map(|(_, it)| it.later_work.first()).cloned();
            return Err(Refusal { path, ..Refusal::new(Code::WriteConflict, reason, hint) }.into());
        }
        Ok(Cleared(self))
    }
}

impl Cleared<'_> {
    /// Signs for exactly the steps that were shown, and takes them. No worktree changes until the
    /// steps of all have been staged.
    pub fn carry_out(
        self,
        invocation: &Invocation,
        signer: &Signer,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Undone> {
        let mut staged = Vec::new();
        let mut undone = Undone::default();
        for (workspace, Preview { subject, reversal, .. }) in &self.0.parts {
            if !reversal.is_empty() {
                let facts = UndoFacts { of: subject.clone(), paths: reversal.steps.len() };
                staged.push(workspace.undo.sign_and_stage(signer, reversal, facts, progress)?);
                undone.paths += reversal.steps.len();
            }
        }
        for part in staged {
            let Left { paths, in_git } = part.land()?;
            undone.paths = undone.paths.saturating_sub(paths.len());
            undone.left.extend(paths);
            undone.left_in_git.extend(in_git);
        }
        self.0.worktree.iter().try_for_each(|it| it.carry_out(invocation))?;
        Ok(undone)
    }
}
