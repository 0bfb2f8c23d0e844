//! What can be wrong with kaizafs's own files, and the refusal for each.

use std::collections::BTreeSet;
use std::fmt;

use crate::state::plan_path;
use crate::types::{Code, PlanId, Refusal, RelPath};

pub const GOVERNANCE: &str = ".kaiza/governance.json";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    PlanMissing(PlanId),
    PlanAltered(PlanId),
    GovernanceMissing,
    GovernanceUnreadable,
    /// It disagrees with the ledger: about these plans, or about none in particular.
    GovernanceDiffers(BTreeSet<PlanId>),
}

impl Damage {
    pub fn path(&self) -> RelPath {
        match self {
            Self::PlanMissing(id) | Self::PlanAltered(id) => plan_path(*id),
            _ => RelPath::ROOT.join(GOVERNANCE),
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::PlanMissing(_) | Self::GovernanceMissing)
    }

    /// The refusal for a writer who cites this plan, or none.
    pub fn refusal(&self, cited: Option<PlanId>) -> Refusal {
        let code = match self {
            Self::PlanMissing(_) => Code::BrokenPlanReference,
            Self::PlanAltered(id) if cited.is_none_or(|cited| cited == *id) => {
                Code::PlanHashMismatch
            }
            Self::PlanAltered(_) => Code::SessionLocked,
            Self::GovernanceDiffers(plans) if cited.is_some_and(|id| plans.contains(&id)) => {
                Code::PlanStatusMismatch
            }
            _ => Code::GovernanceCorrupted,
        };
        let hint = "Run `kaizafs recover` to restore it from the store.";
        Refusal { plan: cited, ..Refusal::new(code, format!("{self}."), hint) }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::PlanMissing(_) | Self::GovernanceMissing => "is missing",
            Self::PlanAltered(_) => "is not the plan that was signed",
            Self::GovernanceUnreadable => "is corrupt",
            Self::GovernanceDiffers(_) => "disagrees with the ledger",
        };
        write!(f, "{} {what}", self.path())
    }
}
