//! What the auditor's view says of a plan.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::history::undone::{Extent, UndoneCounts};
use crate::ledger::{Filter, Line};
use crate::plan::{self, Kind};
use crate::state::{Ending, Standing, State, Status, plan_path};
use crate::types::reach::Reach;
use crate::types::{PlanId, RelPath, Result};
use crate::workspace::Workspace;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanStatus {
    pub id: PlanId,
    pub status: Status,
    pub purpose: String,
    pub scope: Vec<String>,
    #[serde(flatten)]
    pub reach: Reach,
    pub kind: Kind,
    pub file: RelPath,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub approved: Timestamp,
    /// The fingerprint of the key that signed the approval.
    pub approver: String,
    /// The text that `approval.sig` signs.
    pub statement: String,
    pub supersedes: Option<PlanId>,
    pub superseded_by: Option<PlanId>,
    /// How much of its work has been undone, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone: Option<Extent>,
}

impl PlanStatus {
    pub fn of(standing: &Standing) -> Self {
        let approval = &standing.approval;
        let plan = standing.plan();
        Self {
            id: plan.id,
            status: standing.status(Timestamp::now()),
            purpose: plan.purpose.clone(),
            scope: plan.scope.clone(),
            reach: plan.reach.clone(),
            kind: plan.kind,
            file: plan_path(plan.id),
            created: plan.created,
            expires: plan.expires,
            approved: approval.time,
            approver: approval.approver.fingerprint(),
            statement: approval.statement.clone(),
            supersedes: plan.supersedes,
            superseded_by: match standing.ending {
                Some(Ending::SupersededBy(next)) => Some(next),
                _ => None,
            },
            undone: None,
        }
    }

    /// The same, which also says whether the plan's work has been undone.
    pub fn with_undos(self, workspace: &Workspace, undone: &UndoneCounts) -> Result<Self> {
        Ok(Self { undone: undone.remainder(workspace, self.id)?.undone, ..self })
    }
}

/// The ledger's lines about a plan: its approval and ending, and what landed or was refused under
/// it.
pub fn changes(workspace: &Workspace, id: PlanId) -> Result<Vec<Line>> {
    Ok(workspace
        .query
        .find(&Filter { plans: vec![id], ..Filter::default() })?
        .collect::<Result<_, _>>()?)
}

/// Names for the active plans, or for the others, made from their purposes.
pub fn link_names(state: &State, active: bool) -> BTreeMap<String, PlanId> {
    let now = Timestamp::now();
    let mut plans: Vec<_> =
        state.plans.values().filter(|it| (it.status(now) == Status::Active) == active).collect();
    plans.sort_by_key(|standing| standing.approval.time);
    let mut names = BTreeMap::new();
    for standing in plans {
        let name = plan::slug(&standing.plan().purpose);
        let name = if names.contains_key(&name) {
            format!("{name}-{}", standing.id().short())
        } else {
            name
        };
        names.insert(name, standing.id());
    }
    names
}
