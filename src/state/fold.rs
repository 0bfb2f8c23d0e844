//! What each entry does to the state, and whether it was entitled to.

use std::io;
use std::sync::Arc;

use super::{Approval, Ending, PolicySource, Standing, State, Trust};
use crate::ledger::{Act, Entry, Statement, Tool};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::sign::Namespace;
use crate::types::{Digest, PlanId, Scope};

/// Fetches a plan or a policy by its hash.
type Documents<'a> = &'a dyn Fn(&Digest) -> io::Result<Vec<u8>>;

/// Whether an entry's signature is known to be valid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signatures {
    Checked,
    Unchecked,
}

impl State {
    /// Folds in one entry. An error says why it has no authority; the state is then of no use.
    pub fn apply(
        &mut self,
        entry: &Entry,
        signatures: Signatures,
        documents: Documents,
    ) -> Result<(), String> {
        if !entry.shapes_state() {
            return Ok(());
        }
        self.generation += 1;
        if entry.tool == Tool::Cite {
            let path = entry.path.clone().ok_or("the citation has no path")?;
            match entry.plan_hash {
                Some(plan) => self.citations.insert(path, plan),
                None => self.citations.remove(&path),
            };
            return Ok(());
        }

        let (id, act) = self.authenticate(entry, signatures)?;
        self.newest = Some(id);
        match act {
            Act::Bootstrap { approver, device, plan, policy, .. } => {
                self.trust = Some(Trust { workspace: id, since: entry.timestamp });
                self.approvers.insert(approver);
                self.devices.insert(device);
                self.set_policy(id, policy, documents)?;
                self.approve(entry, plan, (None, None), documents)?;
            }
            Act::Approve { plan, proposal, proposer } => {
                self.approve(entry, plan, (proposal, proposer), documents)?;
            }
            Act::Close { plan } => self.end(plan, Ending::Closed)?,
            Act::FinishPhase { plan, phase, checkpoint } => {
                self.finish_phase(plan, &phase, checkpoint)?;
            }
            Act::Revoke { plan, .. } => self.end(plan, Ending::Revoked)?,
            Act::SetPolicy { policy } => self.set_policy(id, policy, documents)?,
            Act::AddApprover { key } => _ = self.approvers.insert(key),
            Act::AddDevice { key } => _ = self.devices.insert(key),
            Act::RemoveKey { key, .. } => {
                self.approvers.remove(&key);
                self.devices.remove(&key);
                if self.approvers.is_empty() {
                    return Err("it removes the last approver".into());
                }
            }
            Act::RotateSecret {} => {}
            Act::Accept { entry, path, marks } => {
                self.reviewed.insert(entry);
                self.accepted.extend(marks.into_iter().map(|mark| (path.clone(), mark)));
            }
            Act::Reject { entry } => _ = self.reviewed.insert(entry),
            Act::Undo { .. } => {}
            Act::Adopt { changes } => self.adoptions.push(changes),
            Act::Continue { ended, .. } => {
                ended.into_iter().try_for_each(|plan| self.end(plan, Ending::Revoked))?;
                self.continuations += 1;
            }
        }
        Ok(())
    }

    /// The statement's id and act, if an approver signed it for this workspace at this point.
    fn authenticate(&self, entry: &Entry, signatures: Signatures) -> Result<(Digest, Act), String> {
        let (Some(text), Some(signer), Some(signature)) =
            (&entry.statement, &entry.signer, &entry.signature)
        else {
            return Err("the statement is not signed".into());
        };
        let statement: Statement = serde_json::from_str(text)
            .map_err(|cause| format!("the statement cannot be read: {cause}"))?;
        let entitled = match &statement.act {
            Act::Bootstrap { approver, .. } => self.trust.is_none() && approver == signer,
            Act::Close { plan } if self.devices.contains(signer) => {
                self.plans.get(plan).is_some_and(Standing::device_may_close)
            }
            Act::FinishPhase { .. } if self.devices.contains(signer) => true,
            _ => self.approvers.contains(signer),
        };
        let valid = || signer.verify(Namespace::Statement, text.as_bytes(), signature);
        let fault = if signatures == Signatures::Unchecked && !valid() {
            "the statement's signature is not valid"
        } else if !entitled {
            "the statement's signer is not an approver"
        } else if statement.workspace != self.trust.map(|trust| trust.workspace) {
            "the statement is for another workspace"
        } else if statement.parents != self.newest.as_slice() {
            "the statement does not follow the one before it"
        } else if statement.act.tool() != entry.tool || statement.act.plan() != entry.plan_hash {
            "the entry does not say what its statement says"
        } else {
            return Ok((Digest::of(text), statement.act));
        };
        Err(fault.into())
    }

    fn set_policy(
        &mut self,
        statement: Digest,
        document: Digest,
        documents: Documents,
    ) -> Result<(), String> {
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("the store's copy of policy {} cannot be used: {cause}", document.short())
        };
        let bytes = documents(&document).map_err(|cause| unusable(&cause))?;
        self.policy = Arc::new(Policy::parse(&bytes).map_err(|cause| unusable(&cause))?);
        self.policy_source = Some(PolicySource { statement, document });
        self.set_levels();
        Ok(())
    }

    fn approve(
        &mut self,
        entry: &Entry,
        id: PlanId,
        (proposal, proposer): (Option<Digest>, Option<String>),
        documents: Documents,
    ) -> Result<(), String> {
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("the store's copy of plan {} cannot be used: {cause}", id.short())
        };
        let (Some(statement), Some(approver), Some(signature)) =
            (entry.statement.clone(), entry.signer.clone(), entry.signature.clone())
        else {
            return Err("the approval is not signed".into());
        };
        if self.plans.contains_key(&id) {
            return Ok(());
        }
        let bytes = documents(&id.0).map_err(|cause| unusable(&cause))?;
        let plan = Plan::parse(&bytes).map_err(|cause| unusable(&cause))?;
        let compile = |entries: &[String]| {
            Scope::compile(entries, &self.policy.domains).map_err(|cause| unusable(&cause))
        };
        let scope = compile(&plan.scope)?;
        let phases = plan.phases.iter().map(|it| compile(&it.scope)).collect::<Result<_, _>>()?;
        let replaced = plan.supersedes.and_then(|earlier| self.plans.get(&earlier));
        let task = replaced.map_or(id, Standing::task);
        let finished = replaced.map(|it| it.finished.clone()).unwrap_or_default();
        if let Some(earlier) = plan.supersedes {
            // Otherwise a plan could revive the sessions and citations of a revoked one.
            if self.plans.get(&earlier).is_some_and(|earlier| earlier.ending.is_some()) {
                return Err(format!("plan {} has ended already", earlier.short()));
            }
            self.end(earlier, Ending::SupersededBy(id))?;
        }
        let approval = Approval {
            plan,
            scope,
            phases,
            task,
            id: Digest::of(&statement),
            statement,
            signature,
            approver,
            time: entry.timestamp,
            proposal,
            proposer,
        };
        let (level, approval) = (approval.level_under(&self.policy), Arc::new(approval));
        self.plans.insert(id, Standing { approval, ending: None, level, finished });
        Ok(())
    }

    fn end(&mut self, id: PlanId, ending: Ending) -> Result<(), String> {
        let standing = self.plans.get_mut(&id);
        standing.ok_or_else(|| format!("plan {} was never approved", id.short()))?.ending =
            Some(ending);
        Ok(())
    }
}
