//! The `detail` of the entries that record a worktree's life.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Entry, Facts, Tool};

/// What happened to the worktree that a `worktree` entry names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorktreeEvent {
    Made,
    Merged,
    Discarded,
    /// The run that it was made for did not start.
    Abandoned,
    /// An undo brought it back.
    Restored,
}

impl WorktreeEvent {
    pub fn removes(self) -> bool {
        matches!(self, Self::Merged | Self::Discarded | Self::Abandoned)
    }

    pub fn can_be_undone(self) -> bool {
        !matches!(self, Self::Made | Self::Abandoned)
    }

    /// The event that an entry records, if it records one.
    pub fn of(entry: &Entry) -> Option<Self> {
        let facts = (entry.tool == Tool::Worktree).then(|| entry.try_facts::<WorktreeFacts>());
        Some(facts??.event)
    }
}

impl fmt::Display for WorktreeEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where a worktree's work began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorktreeOrigin {
    /// The commit that was checked out.
    pub start: Option<String>,
    /// The newest commit that it shared with the main worktree.
    pub fork: Option<String>,
    /// The ledger's last entry before it.
    pub after_seq: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorktreeFacts {
    pub event: WorktreeEvent,
    #[serde(flatten)]
    pub origin: WorktreeOrigin,
}

impl Facts for WorktreeFacts {}
