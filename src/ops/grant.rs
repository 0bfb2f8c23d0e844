//! What a session may do.

use crate::types::{PlanId, Role};

/// What a session may do.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Grant {
    pub role: Role,
    pub plans: Vec<PlanId>,
    pub own_plan: Option<PlanId>,
}
