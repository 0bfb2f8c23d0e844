//! Carries out an undo that a person has seen, and guards the later work in its way.

use crate::history::Preview;
use crate::ledger::{Step, UndoFacts};
use crate::sign::Signer;
use crate::types::{Code, Refusal, RelPath, Result};
use crate::workspace::Workspace;

pub struct Undone {
    /// How many paths were put back.
    pub paths: usize,
    /// The paths that were not: they hold other files, or changed after the preview.
    pub left: Vec<RelPath>,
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

impl Undo {
    pub fn new(mut preview: Preview, later_work: LaterWork) -> Self {
        if later_work == LaterWork::Keep {
            let has_later_work =
                |step: &Step| step.path.ancestors().any(|it| preview.later_work.contains(&it));
            preview.reversal.steps.retain(|step| !has_later_work(step));
        }
        Self { preview, later_work }
    }

    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// Refuses if there is later work and no choice about it. The caller words the refusal, since
    /// the way to choose is its own.
    pub fn clear(&self, reason: &str, hint: &str) -> Result<Cleared<'_>> {
        match self.preview.later_work.first() {
            Some(path) if self.later_work == LaterWork::Refuse => {
                Err(Refusal::new(Code::WriteConflict, reason, hint).at(path).into())
            }
            _ => Ok(Cleared(&self.preview)),
        }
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
        let left = workspace.undo.sign_and_run(signer, reversal, facts, progress)?;
        let is_spared =
            |step: &Step| step.after.is_none() && step.before.is_some_and(|it| it.is_dir());
        let complete =
            reversal.steps.iter().all(|it| is_spared(it) || left.binary_search(&it.path).is_err());
        Ok(Undone { paths: reversal.steps.len().saturating_sub(left.len()), left, complete })
    }
}
