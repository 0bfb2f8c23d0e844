//! What a process says of itself in its `about.json`.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::Launch;
use crate::types::{PlanId, Protection, RelPath, Role, SessionId, WorktreeName};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub id: SessionId,
    pub pid: u32,
    pub worktree: Option<WorktreeName>,
    /// `None` for a command, which has no mount.
    pub mounted: Option<Mounted>,
    /// The free directories that a run has bound as they are on the disk.
    #[serde(default)]
    pub native: Vec<RelPath>,
}

/// How a session was started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mounted {
    #[serde(with = "crate::types::os_path")]
    pub mountpoint: PathBuf,
    pub protection: Protection,
    pub role: Role,
    pub plans: Vec<PlanId>,
    /// The plan that was approved for this session alone, and is closed when it ends.
    pub own_plan: Option<PlanId>,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
}
