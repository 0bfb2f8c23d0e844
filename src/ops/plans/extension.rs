//! Extensions: plans that differ from the one that they supersede only by allowing more.

use jiff::Timestamp;

use crate::gate;
use crate::plan::{self, Wanted};
use crate::policy::Zone;
use crate::state::{Standing, State};
use crate::types::{Pattern, Result};
use crate::workspace::Workspace;

/// The proposal that extends a plan by `more`.
pub fn text(
    workspace: &Workspace,
    standing: &Standing,
    more: &Wanted,
    now: Timestamp,
) -> Result<Vec<u8>> {
    let stored = workspace.store().document(&standing.id().0)?;
    Ok(plan::extend(standing.plan(), &stored, more, standing.phase(), now)?)
}

/// A proposal that is nothing but an extension.
pub struct Extension {
    /// The plan that it supersedes, or the one that has replaced that since.
    pub current: Standing,
    /// What it asks for, and `current` does not allow yet.
    pub adds: Wanted,
}

impl Extension {
    /// Reads a proposal. `None` if it changes anything else than what the plan allows.
    pub fn read(workspace: &Workspace, bytes: &[u8]) -> Result<Option<Self>> {
        let state = &workspace.context()?.state;
        let Ok(completed) = plan::complete(bytes, Timestamp::now()) else { return Ok(None) };
        let wider = completed.plan;
        let Some(earlier) = wider.supersedes.and_then(|id| state.plans.get(&id)) else {
            return Ok(None);
        };
        let asked = wider.allows().without(&earlier.plan().allows());
        let is_pure = text(workspace, earlier, &asked, wider.created).is_ok_and(|it| it == bytes);
        let Some(current) = state.current(earlier.id()).filter(|_| is_pure) else {
            return Ok(None);
        };
        let mut adds = asked.without(&current.plan().allows());
        if current.id() != earlier.id() {
            adds.scope.retain(|entry| !covers(state, current, entry));
        }
        Ok(Some(Self { current: current.clone(), adds }))
    }

    /// The proposal of a plan that allows the same, and supersedes none.
    pub fn as_new_plan(&self) -> String {
        let earlier = self.current.plan();
        let mut wanted = earlier.allows();
        wanted.add(&self.adds);
        plan::propose_wanted(&earlier.purpose, &wanted, earlier.kind, Timestamp::now(), None)
    }
}

/// Whether an entry is a path that a plan lets its sessions change now.
fn covers(state: &State, standing: &Standing, entry: &str) -> bool {
    let pattern = Pattern::narrow(entry).ok();
    let scope = standing.phases_left().next().map_or(&standing.approval.scope, |(_, open)| open);
    pattern.as_ref().and_then(Pattern::literal).is_some_and(|path| {
        if state.policy.zone(path, false) == Zone::Protected {
            gate::names_protected(&state.policy, scope, path)
        } else {
            scope.covers(path)
        }
    })
}
