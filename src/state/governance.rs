//! `.kaiza/governance.json`: the state, for programs that read a file.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Ending, State, plan_path};
use crate::types::{PlanId, RelPath};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Governance {
    pub bootstrap_enabled: bool,
    pub bootstrap_completed_at: Option<Timestamp>,
    pub approved_plans_count: usize,
    pub auto_register_plans: bool,
    pub plan_index: BTreeMap<PlanId, Listing>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Expiry is left out, since the file is not rewritten as time passes.
    pub status: String,
    pub created: Timestamp,
    pub scope: Vec<String>,
    pub file_path: RelPath,
    pub verified: bool,
}

impl Governance {
    pub fn of(state: &State) -> Self {
        let plan_index = state.plans.iter().map(|(id, standing)| {
            let status = match standing.ending {
                None => "APPROVED",
                Some(Ending::Closed) => "CLOSED",
                Some(Ending::Revoked) => "REVOKED",
                Some(Ending::SupersededBy(_)) => "SUPERSEDED",
            };
            let listing = Listing {
                status: status.to_owned(),
                created: standing.plan().created,
                scope: standing.plan().scope.clone(),
                file_path: plan_path(*id),
                verified: true,
            };
            (*id, listing)
        });
        Self {
            bootstrap_enabled: state.trust.is_none(),
            bootstrap_completed_at: state.trust.map(|trust| trust.since),
            approved_plans_count: state.plans.len(),
            auto_register_plans: state.policy.auto_register_plans,
            plan_index: plan_index.collect(),
        }
    }
}
