//! What the ledger says of a worktree.

use super::worktrees::Worktree;
use crate::ledger::{Entry, Filter, Outcome, Tool};
use crate::ledger::{WorktreeEvent, WorktreeFacts, WorktreeOrigin};
use crate::types::Result;
use crate::workspace::{Caller, Workspace};

/// A worktree's part of the ledger. Earlier worktrees of the same name are not in it.
pub struct History<'a> {
    workspace: &'a Workspace,
    worktree: &'a Worktree,
    pub origin: WorktreeOrigin,
}

impl<'a> History<'a> {
    pub fn of(workspace: &'a Workspace, worktree: &'a Worktree) -> Result<Self> {
        let mut history = Self { workspace, worktree, origin: WorktreeOrigin::default() };
        let newest = history.of_tool(Tool::Worktree)?.pop();
        let facts = newest.and_then(|entry| entry.try_facts::<WorktreeFacts>());
        history.origin =
            facts.filter(|it| !it.event.removes()).map(|it| it.origin).unwrap_or_default();
        Ok(history)
    }

    /// Its entries that match the filter and were not refused.
    pub fn entries(&self, filter: Filter) -> Result<Vec<Entry>> {
        let after_seq = Some(self.origin.after_seq);
        let filter = Filter { after_seq, result: Some(Outcome::Ok), ..filter };
        let mut entries = self.workspace.query.entries(&filter)?;
        entries.retain(|entry| entry.worktree.as_ref() == Some(&self.worktree.name));
        Ok(entries)
    }

    pub fn of_tool(&self, tool: Tool) -> Result<Vec<Entry>> {
        self.entries(Filter { tool: Some(tool), ..Filter::default() })
    }

    /// The changes that its sessions made.
    pub fn changes(&self) -> Result<Vec<Entry>> {
        let mut changes = Vec::new();
        for start in self.of_tool(Tool::SessionStart)? {
            let entries =
                self.entries(Filter { session: Some(start.session), ..Filter::default() })?;
            changes.extend(entries.into_iter().filter(Entry::landed));
        }
        Ok(changes)
    }

    /// Records an event. The ledger then takes the worktree's files as they are, and none as drift.
    pub fn record(&self, event: WorktreeEvent) -> Result<()> {
        let entry = Entry {
            worktree: Some(self.worktree.name.clone()),
            actor: Some(Caller::this_process().actor()),
            ..Entry::new(Tool::Worktree)
        };
        let facts = WorktreeFacts { event, origin: self.origin.clone() };
        self.workspace.ledger.lock()?.append(&mut [entry.with(facts)])?;
        self.workspace.signing.seal()
    }
}
