//! Carrying out an undo that a person has seen.

use serde_json::json;

use crate::history::Preview;
use crate::ledger::Step;
use crate::sign::Signer;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

pub struct Undone {
    /// How many paths were put back.
    pub paths: usize,
    /// Those that hold other files, or that changed after the preview.
    pub left: Vec<RelPath>,
    /// Nothing was left but directories that stay for the sake of other files in them.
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

/// Drops the steps that would overwrite later work.
pub fn keep_later(Preview { reversal, later_work, .. }: &mut Preview) {
    reversal.steps.retain(|step| !step.path.ancestors().any(|it| later_work.contains(&it)));
}

/// Signs for exactly the preview's steps, and takes them.
pub fn carry_out(
    workspace: &Workspace,
    signer: &Signer,
    Preview { subject, reversal, .. }: &Preview,
    progress: &dyn Fn(u64, u64),
) -> Result<Undone> {
    let detail = json!({"of": subject, "paths": reversal.steps.len()});
    let left = workspace.undo(signer, reversal, detail, progress)?;
    let is_spared = |step: &Step| step.after.is_none() && step.before.is_some_and(|it| it.is_dir());
    let complete =
        reversal.steps.iter().all(|it| is_spared(it) || left.binary_search(&it.path).is_err());
    Ok(Undone { paths: reversal.steps.len().saturating_sub(left.len()), left, complete })
}
