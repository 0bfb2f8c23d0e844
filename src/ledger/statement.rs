//! What approvers and devices sign.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Detail, Entry, Head, Step, SyncFacts, Tool};
use crate::sign::{PublicKey, Signature};
use crate::types::{AnyDigest, DeviceId, Digest, PlanId, RelPath, SessionId};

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

/// A statement as it travels between devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    pub statement: String,
    pub signer: PublicKey,
    pub signature: Signature,
    /// By the clock of the device that first recorded it. It is not signed, and orders nothing.
    pub time: Timestamp,
}

impl Signed {
    /// The signed statement in an entry, if it has one.
    pub fn of(entry: &Entry) -> Option<Self> {
        Some(Self {
            statement: entry.statement.clone()?,
            signer: entry.signer.clone()?,
            signature: entry.signature.clone()?,
            time: entry.facts::<SyncFacts>().signed.unwrap_or(entry.timestamp),
        })
    }

    pub fn id(&self) -> Digest {
        Digest::of(&self.statement)
    }

    pub fn read(&self) -> serde_json::Result<Statement> {
        serde_json::from_str(&self.statement)
    }

    /// The entry that records this statement on a device that has it from a remote.
    pub fn synced(self, act: &Act) -> Entry {
        Entry {
            plan_hash: act.plan(),
            statement: Some(self.statement),
            signer: Some(self.signer),
            signature: Some(self.signature),
            detail: Some(Detail::of(SyncFacts { synced: true, signed: Some(self.time) })),
            ..Entry::new(act.tool())
        }
    }
}

/// The newest line that a signer had seen of each chain, by its name.
pub type Heads = BTreeMap<String, Head>;

/// What a statement does.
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
        proposer: Option<SessionId>,
        /// The approver was shown NETWORK, SECRETS or PUSH. Without this, such keys allow nothing.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        reach: bool,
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
        /// The key of the person who uses it, if that is not the signer.
        owner: Option<PublicKey>,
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
        marks: Vec<AnyDigest>,
    },
    Reject {
        /// The hash of the ledger line that recorded a refusal, or of a proposal.
        entry: Digest,
        /// The lines of the other refusals that are answered with it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        others: Vec<Digest>,
        #[serde(flatten)]
        rejection: Rejection,
    },
    Undo {
        /// The hash of the document that lists each path's step.
        steps: Digest,
    },
    /// Brings a worktree's work into another.
    Merge {
        /// The hash of the document that lists each path's step.
        steps: Digest,
    },
    Adopt {
        /// The hash of the document that holds an [`Adoption`].
        changes: Digest,
    },
    /// A device gives up a task's lock.
    HandOff {
        plan: PlanId,
        device: DeviceId,
        /// The hash of the document that holds a [`super::Handoff`].
        record: Digest,
    },
    /// A device takes a task's lock.
    Resume {
        plan: PlanId,
        device: DeviceId,
    },
    BreakLock {
        plan: PlanId,
    },
    /// Ends a race between two lines of policy, key and lock statements, named by their last.
    Rejoin {
        after: Digest,
        lost: Digest,
    },
    /// Takes over from a damaged ledger.
    Continue {
        device: DeviceId,
        /// The SHA-256 of the damaged file.
        evidence: Digest,
        /// The plans whose endings were lost with it.
        ended: Vec<PlanId>,
    },
}

/// What an agent is told when an approver says no.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rejection {
    /// What was rejected, in words.
    pub about: String,
    /// The session that had asked for it.
    pub session: Option<SessionId>,
    pub reason: Option<String>,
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
            Self::Merge { .. } => Tool::MergeWorktree,
            Self::Adopt { .. } => Tool::Adopt,
            Self::HandOff { .. } => Tool::HandOff,
            Self::Resume { .. } => Tool::Resume,
            Self::BreakLock { .. } => Tool::BreakLock,
            Self::Rejoin { .. } => Tool::Rejoin,
            Self::Continue { .. } => Tool::ContinueLedger,
        }
    }

    pub fn plan(&self) -> Option<PlanId> {
        match self {
            Self::Bootstrap { plan, .. }
            | Self::Approve { plan, .. }
            | Self::Close { plan }
            | Self::FinishPhase { plan, .. }
            | Self::HandOff { plan, .. }
            | Self::Resume { plan, .. }
            | Self::BreakLock { plan }
            | Self::Revoke { plan, .. } => Some(*plan),
            _ => None,
        }
    }

    /// Whether it changes keys, policy or task locks. Such statements must follow each other in one
    /// line, with no branches.
    pub fn is_in_line(&self) -> bool {
        matches!(
            self,
            Self::Bootstrap { .. }
                | Self::SetPolicy { .. }
                | Self::AddApprover { .. }
                | Self::AddDevice { .. }
                | Self::RemoveKey { .. }
                | Self::HandOff { .. }
                | Self::Resume { .. }
                | Self::BreakLock { .. }
                | Self::Rejoin { .. }
        )
    }

    /// The hashes of the documents that it signs for.
    pub fn documents(&self) -> Vec<Digest> {
        match self {
            Self::Bootstrap { plan, policy, .. } => vec![plan.0, *policy],
            Self::Approve { plan, .. } => vec![plan.0],
            Self::SetPolicy { policy: document }
            | Self::Undo { steps: document }
            | Self::Merge { steps: document }
            | Self::Adopt { changes: document }
            | Self::HandOff { record: document, .. } => vec![*document],
            _ => Vec::new(),
        }
    }
}

/// A device's word that its chain ends in this line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub workspace: Digest,
    pub device: DeviceId,
    pub seq: u64,
    pub head: Digest,
}
