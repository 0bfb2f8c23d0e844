//! The part of an undo that brings a removed worktree back, or removes again one that came back.

use super::removal::{self, Kept};
use super::worktrees::Worktrees;
use crate::ledger::WorktreeEvent;
use crate::ledger::{Filter, Tool};
use crate::ops::Invocation;
use crate::types::{Result, SessionId, WorktreeName};

pub struct WorktreeUndo {
    pub name: WorktreeName,
    /// The worktree to bring back. Without one, it is to be removed.
    kept: Option<Kept>,
}

impl WorktreeUndo {
    /// What undoing a session does to a worktree, if anything. Fails if that cannot be done.
    pub fn of(invocation: &Invocation, session: &SessionId) -> Result<Option<Self>> {
        let workspace = invocation.workspace()?;
        let events = Filter { tool: Some(Tool::Worktree), ..Filter::default() };
        let events = workspace.query.entries(&events)?;
        let Some(entry) = events.iter().rfind(|it| it.session == *session) else { return Ok(None) };
        let event = WorktreeEvent::of(entry).filter(|event| event.can_be_undone());
        let Some((name, event)) = entry.worktree.clone().zip(event) else { return Ok(None) };
        let worktrees = Worktrees::of(workspace)?;
        if event.removes() {
            let Some(kept) = Kept::find(&worktrees, session)? else { return Ok(None) };
            kept.require_room(&worktrees)?;
            return Ok(Some(Self { name, kept: Some(kept) }));
        }
        let is_newest =
            !events.iter().any(|it| it.seq > entry.seq && it.worktree == entry.worktree);
        if !is_newest {
            return Ok(None);
        }
        worktrees.require_idle(invocation, &worktrees.named(name.as_str())?)?;
        Ok(Some(Self { name, kept: None }))
    }

    /// `restore` or `remove`.
    pub fn verb(&self) -> &'static str {
        if self.kept.is_some() { "restore" } else { "remove" }
    }

    pub fn carry_out(&self, invocation: &Invocation) -> Result<()> {
        let worktrees = Worktrees::of(invocation.workspace()?)?;
        let _turn = worktrees.lock(self.name.as_str())?;
        let _alone = worktrees.lock_all()?;
        if let Some(kept) = &self.kept {
            return kept.restore(&worktrees);
        }
        let worktree = worktrees.named(self.name.as_str())?;
        worktrees.require_idle(invocation, &worktree)?;
        removal::remove(&worktrees, &worktree, WorktreeEvent::Discarded)
    }
}
