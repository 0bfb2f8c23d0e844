//! `adopt`: an approver answers for changes that came around the mounts.

use crate::history::{self, Progress};
use crate::ledger::{Act, Adoption};
use crate::sign::Signer;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

/// Changes that nobody has answered for yet.
#[derive(Default)]
pub struct Unadopted {
    /// What happened to each path: `added`, `changed` or `removed`.
    pub changes: Vec<(&'static str, RelPath)>,
    adoption: Adoption,
}

impl Unadopted {
    /// Scans the tree for drift at or below `paths`, or anywhere if there are none.
    pub fn in_tree(workspace: &Workspace, paths: &[RelPath]) -> Result<Self> {
        workspace.signing.scan_for_drift(None)?;
        let mut all = Self::default();
        for drifted in history::unadopted(workspace)? {
            if is_chosen(&drifted.path, paths) {
                all.adoption.drift.extend(drifted.lines);
                all.changes.push((drifted.what, drifted.path));
            }
        }
        Ok(all)
    }

    /// Finds what no recorded change explains in a range of commits, likewise limited to `paths`.
    pub fn in_commits(
        workspace: &Workspace,
        range: &str,
        paths: &[RelPath],
        progress: Progress,
    ) -> Result<Self> {
        let mut all = Self::default();
        for explained in history::explain(workspace, range, progress)?.paths {
            let step = explained.step;
            if !explained.class.passes() && is_chosen(&step.path, paths) {
                all.changes.push((step.what(), step.path.clone()));
                all.adoption.committed.push(step);
            }
        }
        Ok(all)
    }

    /// Signs the statement that adopts them.
    pub fn sign(&self, workspace: &Workspace, signer: &Signer) -> Result<()> {
        let changes = workspace.store().put_json(&self.adoption)?;
        workspace.signing.sign(signer, None, |_, _| Ok(Some(Act::Adopt { changes }))).map(drop)
    }
}

fn is_chosen(path: &RelPath, chosen: &[RelPath]) -> bool {
    chosen.is_empty() || chosen.iter().any(|dir| path.is_within(dir))
}
