//! Records what other devices need in order to explain this device's commits.
//!
//! File versions stay on their device. So where a commit follows from a device's changes only by a
//! rebase, a conversion of line ends or a keyed hash, that device says so in an `attest` entry.

use super::part::whole_or_part;
use super::recorded::RecordedChanges;
use super::route::{Attested, Route};
use super::search::Side;
use crate::ledger::{Entry, FileMode, Step, Tool, Version};
use crate::types::{Digest, RelPath, Result};
use crate::workspace::Workspace;

/// Attests each step in these commits that no other device could explain.
pub fn attest(workspace: &Workspace, range: &str) -> Result<()> {
    record(workspace, super::explain::explain(workspace, range, &|_, _| {})?.private)
}

/// Attests a file that is not committed. `sides` are the mode and the bytes that git has for it,
/// and those that it has now. False if no recorded change leads from the one to the other.
pub fn attest_uncommitted(
    workspace: &Workspace,
    path: &RelPath,
    sides: [(u32, Vec<u8>); 2],
) -> Result<bool> {
    let [old, new] = sides.map(|(mode, bytes)| {
        let version =
            Version { mode: FileMode(mode).in_git(), content: Some(Digest::of(&bytes).into()) };
        Side { version: Some(version), text: Some(bytes) }
    });
    let route = whole_or_part(&RecordedChanges::new(workspace)?.at(path)?, &old, &new)?;
    let Some(route) = route.filter(|route| route.class.passes()) else { return Ok(false) };
    let step = Step { path: path.clone(), before: old.version, after: new.version };
    record(workspace, vec![(step, route)]).map(|()| true)
}

fn record(workspace: &Workspace, steps: Vec<(Step, Route)>) -> Result<()> {
    let mut entries = Vec::new();
    for (step, route) in steps {
        let facts = Attested { class: route.class, plans: route.plans };
        let entry = Entry::at(Tool::Attest, &step.path).with(facts);
        entries.push(entry.between(step.before, step.after));
    }
    if entries.is_empty() { Ok(()) } else { workspace.ledger.lock()?.append(&mut entries) }
}
