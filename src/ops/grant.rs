//! What a session may do.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::types::{PlanId, Protection, Role};
use crate::workspace::{Mounted, TrustSettings};

/// The role and the plans that a session is started with.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Grant {
    pub role: Role,
    pub plans: Vec<PlanId>,
    /// The plan that was approved for this session alone, and is closed at its end.
    pub own_plan: Option<PlanId>,
    /// Which of git's trees a run may move to.
    #[serde(default)]
    pub trust: TrustSettings,
}

impl Grant {
    /// Describes a session that starts now with this grant.
    pub(super) fn start_at(&self, mountpoint: PathBuf, protection: Protection) -> Mounted {
        let Self { role, plans, own_plan, .. } = self.clone();
        let started = Timestamp::now();
        Mounted { mountpoint, protection, role, plans, own_plan, started, launch: None }
    }
}
