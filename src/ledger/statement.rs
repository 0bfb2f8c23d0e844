//! What approvers and devices sign.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Step, Tool};
use crate::sign::PublicKey;
use crate::types::{Digest, PlanId, RelPath};

/// A signed act of authority. Its id is the SHA-256 of its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub v: u32,
    /// Absent from the bootstrap statement, whose id it is.
    pub workspace: Option<Digest>,
    #[serde(flatten)]
    pub act: Act,
    /// The newest statements that the signer knew.
    pub parents: Vec<Digest>,
}

/// The newest line that a signer had seen of each device's chain.
pub type Heads = BTreeMap<String, Digest>;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", content = "subject", rename_all = "snake_case")]
pub enum Act {
    Bootstrap {
        nonce: String,
        approver: PublicKey,
        device: PublicKey,
        plan: PlanId,
        policy: Digest,
    },
    Approve {
        plan: PlanId,
        /// The hash of the proposal that was completed to make the plan.
        proposal: Option<Digest>,
        /// The session that wrote the proposal.
        proposer: Option<String>,
    },
    Close {
        plan: PlanId,
    },
    /// Opens the next phase. A device may sign it at any level.
    FinishPhase {
        plan: PlanId,
        /// Its name, under which it stays finished in a plan that supersedes this one.
        phase: String,
        /// The hash of the line that has the results of its checks.
        checkpoint: Digest,
    },
    Revoke {
        plan: PlanId,
        heads: Heads,
    },
    SetPolicy {
        policy: Digest,
    },
    AddApprover {
        key: PublicKey,
    },
    AddDevice {
        key: PublicKey,
    },
    RemoveKey {
        key: PublicKey,
        heads: Heads,
    },
    RotateSecret {},
    /// Lets a refused change pass.
    Accept {
        /// The hash of the ledger line that recorded the refusal.
        entry: Digest,
        path: RelPath,
        /// The marks of the objections that are set aside.
        marks: Vec<Digest>,
    },
    Reject {
        entry: Digest,
    },
    Undo {
        /// The hash of the document that lists each path's step.
        steps: Digest,
    },
    Adopt {
        /// The hash of the document that holds an [`Adoption`].
        changes: Digest,
    },
    /// Takes over from a damaged ledger.
    Continue {
        /// The SHA-256 of the damaged file.
        evidence: Digest,
        /// The plans whose endings were lost with it.
        ended: Vec<PlanId>,
    },
}

/// Changes made around the mounts that an approver answers for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Adoption {
    /// The hashes of the lines that recorded drift.
    pub drift: Vec<Digest>,
    /// Changes as commits have them.
    pub committed: Vec<Step>,
}

impl Act {
    pub fn tool(&self) -> Tool {
        match self {
            Self::Bootstrap { .. } => Tool::BootstrapCreateFoundationPlan,
            Self::Approve { .. } => Tool::ApprovePlan,
            Self::Close { .. } => Tool::ClosePlan,
            Self::FinishPhase { .. } => Tool::FinishPhase,
            Self::Revoke { .. } => Tool::RevokePlan,
            Self::SetPolicy { .. } => Tool::SetPolicy,
            Self::AddApprover { .. } | Self::AddDevice { .. } => Tool::AddKey,
            Self::RemoveKey { .. } => Tool::RemoveKey,
            Self::RotateSecret {} => Tool::RotateSecret,
            Self::Accept { .. } => Tool::Accept,
            Self::Reject { .. } => Tool::Reject,
            Self::Undo { .. } => Tool::Undo,
            Self::Adopt { .. } => Tool::Adopt,
            Self::Continue { .. } => Tool::ContinueLedger,
        }
    }

    pub fn plan(&self) -> Option<PlanId> {
        match self {
            Self::Bootstrap { plan, .. }
            | Self::Approve { plan, .. }
            | Self::Close { plan }
            | Self::FinishPhase { plan, .. }
            | Self::Revoke { plan, .. } => Some(*plan),
            _ => None,
        }
    }
}

/// A device's word that its chain ends in this line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub workspace: Digest,
    pub device: String,
    pub seq: u64,
    pub head: Digest,
}
