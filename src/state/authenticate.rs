//! Whether a statement's signer could sign it, by the keys and the policy that the signer knew.

use std::sync::Arc;

use super::{State, Term};
use crate::ledger::{Act, Documents, Entry, Signed, Statement, Step, read_json};
use crate::sign::{Namespace, PublicKey};
use crate::types::{Digest, Level, RelPath};

/// Whether an entry's signature is known to be valid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signatures {
    Checked,
    Unchecked,
}

/// A statement that has authority.
pub(super) struct AuthenticStatement {
    pub id: Digest,
    pub act: Act,
    pub parents: Vec<Digest>,
    pub signed: Signed,
    /// The newest term that its signer knew.
    pub term: Arc<Term>,
}

impl State {
    /// Reads an entry's statement, and checks its signature, its place in the chain and its signer.
    pub(super) fn authenticate(
        &self,
        entry: &Entry,
        signatures: Signatures,
        documents: Documents,
    ) -> Result<AuthenticStatement, String> {
        let signed = Signed::of(entry).ok_or("the statement is not signed")?;
        let id = signed.id();
        let text = &signed.statement;
        let signer = &signed.signer;
        let Statement { v, workspace, act, parents } = serde_json::from_str(text)
            .map_err(|cause| format!("the statement cannot be read: {cause}"))?;
        // Only another device can have signed without knowing all that this one knows.
        let follows = if entry.is_synced() {
            parents.is_empty() == self.trust.is_none() && !self.graph.contains(&id)
        } else {
            parents == self.graph.tips()
        };
        let valid = || signer.verify(Namespace::Statement, text.as_bytes(), &signed.signature);
        let fault = match self.graph.term_after(&parents).filter(|_| follows) {
            _ if signatures == Signatures::Unchecked && !valid() => {
                "the statement's signature is not valid"
            }
            _ if v != 1 => "the statement needs a newer kaizafs",
            _ if workspace != self.trust.map(|trust| trust.workspace) => {
                "the statement is for another workspace"
            }
            None => "the statement does not follow the one before it",
            Some(_) if act.tool() != entry.tool || act.plan() != entry.plan_hash => {
                "the entry does not say what its statement says"
            }
            Some(term) if self.entitles(&term, signer, &act, documents) => {
                return Ok(AuthenticStatement { id, act, parents, signed, term });
            }
            Some(term) if term.approvers.contains(signer) => {
                "the policy limits the statement's signer to some paths, and this goes beyond them"
            }
            Some(_) => "the statement's signer is not an approver",
        };
        Err(fault.into())
    }

    /// Whether, in `term`, this key may sign this act.
    fn entitles(&self, term: &Term, signer: &PublicKey, act: &Act, documents: Documents) -> bool {
        let is_approver = term.approvers.contains(signer);
        let answers_for =
            |path: &RelPath| is_approver && term.policy.approvers.allows(signer, path);
        match act {
            Act::Bootstrap { approver, .. } => self.trust.is_none() && approver == signer,
            Act::HandOff { device, .. } | Act::Resume { device, .. } => {
                term.is_device(signer) && signer.device_id() == *device
            }
            Act::Close { plan } if term.is_device(signer) => {
                let level = self.plans.get(plan).map(|it| it.approval.level_under(&term.policy));
                level.is_some_and(|level| level < Level::L2)
            }
            Act::FinishPhase { .. } => term.has_key(signer),
            // Gate 2 holds a plan to its approver's paths.
            Act::Approve { .. }
            | Act::Close { .. }
            | Act::Revoke { .. }
            | Act::Reject { .. }
            | Act::Continue { .. } => is_approver,
            Act::Accept { path, .. } => answers_for(path),
            Act::Undo { steps } | Act::Merge { steps } if !term.governs(signer) => {
                let steps = read_json::<Vec<Step>>(documents, steps);
                is_approver && steps.is_ok_and(|steps| steps.iter().all(|it| answers_for(&it.path)))
            }
            // Were one line enough, a removed approver could fork it and give up the removal.
            Act::Rejoin { after, lost } => [after, lost]
                .iter()
                .all(|end| self.graph.term(end).is_some_and(|it| it.governs(signer))),
            _ => term.governs(signer),
        }
    }
}
