//! What a device says of a task as it gives it up.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Version;
use crate::types::{DeviceId, Digest, PlanId, RelPath};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handoff {
    pub plan: PlanId,
    pub purpose: String,
    pub device: DeviceId,
    pub time: Timestamp,
    pub checkpoint: Digest,
    /// The checkpoint before that one.
    pub predecessor: Option<Digest>,
    /// The commit that the work is on top of.
    pub base: String,
    pub phase: Option<String>,
    /// The phases and the checklist's items that are not done.
    pub outstanding: Vec<String>,
    pub message: Option<String>,
    /// What the task's paths hold where that is not committed, its notes included.
    pub files: BTreeMap<RelPath, Option<Version>>,
    /// The work that stays on the device, and why.
    pub withheld: BTreeMap<RelPath, String>,
}
