//! File versions stay on their device. So where a commit follows from a device's changes only by a
//! rebase, a conversion of line ends or a keyed hash, that device says so in its ledger.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Class;
use crate::ledger::{Entry, Tool};
use crate::types::{PlanId, Result};
use crate::workspace::Workspace;

/// The `detail` of the entry.
#[derive(Serialize, Deserialize)]
pub(super) struct Attested {
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
}

/// Records what other devices need in order to explain these commits.
pub fn attest(workspace: &Workspace, range: &str) -> Result<()> {
    let mut entries = Vec::new();
    for (step, route) in super::commits::explain(workspace, range, &|_, _| {})?.private {
        let detail = serde_json::json!(Attested { class: route.class, plans: route.plans });
        let entry = Entry { detail: Some(detail), ..Entry::at(Tool::Attest, &step.path) };
        entries.push(entry.between(step.before, step.after));
    }
    if entries.is_empty() { Ok(()) } else { workspace.lock()?.append(&mut entries) }
}
