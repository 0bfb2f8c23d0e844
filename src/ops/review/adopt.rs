//! An approver answers for changes that came around the mounts.

use crate::history::{self, Drifted, Progress};
use crate::ledger::{Act, Adoption, Step};
use crate::sign::Signer;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

/// The drift at or below these paths, or all of it, after a look at the whole tree.
pub fn drift(workspace: &Workspace, paths: &[RelPath]) -> Result<Vec<Drifted>> {
    workspace.scan_for_drift()?;
    let mut found = history::unadopted(workspace)?;
    found.retain(|it| is_chosen(&it.path, paths));
    Ok(found)
}

/// What nothing explains in a range of commits.
pub fn unexplained(
    workspace: &Workspace,
    range: &str,
    paths: &[RelPath],
    progress: Progress,
) -> Result<Vec<Step>> {
    let all = history::explain(workspace, range, progress)?.paths.into_iter();
    let steps = all.filter(|it| !it.class.passes()).map(|it| it.step);
    Ok(steps.filter(|step| is_chosen(&step.path, paths)).collect())
}

fn is_chosen(path: &RelPath, chosen: &[RelPath]) -> bool {
    chosen.is_empty() || chosen.iter().any(|dir| path.is_within(dir))
}

pub fn sign(workspace: &Workspace, signer: &Signer, adoption: &Adoption) -> Result<()> {
    let changes = workspace.store().put_json(adoption)?;
    workspace.sign(signer, None, |_, _| Ok(Some(Act::Adopt { changes }))).map(drop)
}
