//! What each entry does to the state. Statements from several devices give the same state in any
//! order that has each after its parents.

use std::sync::Arc;

use super::authenticate::{AuthenticStatement, Signatures};
use super::term::Removal;
use super::{Approval, Ending, PolicySource, Standing, State, Term, Trust};
use crate::ledger::{Act, Documents, Entry, Tool};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::types::{Digest, PlanId, Scope};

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

        let statement = self.authenticate(entry, signatures, documents)?;
        let knew_all = statement.parents == self.graph.tips();
        let AuthenticStatement { id, act, parents, signed, .. } = &statement;
        let term = self.next_term(&statement, documents)?.map_or(statement.term.clone(), Arc::new);
        let lost = if let Act::Rejoin { lost, .. } = act { Some(*lost) } else { None };
        self.graph.add(*id, parents.clone(), signed.signer.clone(), term.clone(), lost);
        self.newest = Some(*id);
        if term.id == *id
            && (self.trust.is_none() || [term.after, lost].contains(&Some(self.term.id)))
        {
            self.enter_term(term.clone());
        }

        match act {
            Act::Bootstrap { plan, .. } => {
                self.trust = Some(Trust { workspace: *id, since: entry.timestamp });
                self.device.clone_from(&entry.device);
                self.approve(*plan, &statement, &term, documents)?;
                self.register(*plan, entry);
            }
            Act::Approve { plan, .. } => {
                if let Some(earlier) = self.approve(*plan, &statement, &term, documents)? {
                    // Otherwise a plan could revive the sessions and citations of a revoked one.
                    let standing =
                        self.plans.get(&earlier).ok_or_else(|| never_approved(earlier))?;
                    if knew_all && standing.ending.is_some() {
                        return Err(format!("plan {} has ended already", earlier.short()));
                    }
                    self.extend_task(*plan);
                }
                self.register(*plan, entry);
            }
            Act::Close { plan } => self.end_plan(*plan, Ending::Closed)?,
            Act::FinishPhase { plan, phase, checkpoint } => {
                self.finish_phase(*plan, phase, *checkpoint)?;
            }
            Act::Revoke { plan, heads } => {
                self.end_plan(*plan, Ending::Revoked)?;
                let task = self.task_of(*plan)?;
                self.revocations.entry(task).or_default().push(Arc::new(heads.clone()));
            }
            Act::Accept { entry, .. } => {
                self.reviewed.insert(*entry);
                self.add_answer(*id, act);
            }
            Act::Reject { entry, others, rejection } => {
                let rejection = Arc::new(rejection.clone());
                for rejected in others.iter().chain([entry]) {
                    self.reviewed.insert(*rejected);
                    self.rejections.insert(*rejected, rejection.clone());
                }
            }
            Act::Adopt { .. } | Act::Undo { .. } | Act::Merge { .. } => self.add_answer(*id, act),
            Act::Continue { device, ended, .. } => {
                ended.iter().try_for_each(|plan| self.end_plan(*plan, Ending::Revoked))?;
                *self.continuations.entry(device.clone()).or_default() += 1;
            }
            _ => {}
        }
        Ok(())
    }

    /// The term that the statement begins, if it changes keys, policy or task locks.
    fn next_term(
        &self,
        statement: &AuthenticStatement,
        documents: Documents,
    ) -> Result<Option<Term>, String> {
        let AuthenticStatement { id, act, parents, signed, term: known } = statement;
        if !act.is_in_line() {
            return Ok(None);
        }
        let before = match act {
            Act::Rejoin { after, lost } if after != lost => self.graph.term(after),
            Act::Rejoin { .. } => None,
            _ => Some(known),
        };
        let before = before.ok_or("it does not name two lines")?;
        let after = self.trust.map(|_| before.id);
        let mut term = Term { id: *id, after, rank: known.rank + 1, ..Term::clone(before) };
        match act.clone() {
            Act::Bootstrap { approver, device, policy, .. } => {
                term.approvers.insert(approver.clone());
                term.add_device(device, approver);
                set_policy(&mut term, policy, documents)?;
            }
            Act::SetPolicy { policy } => set_policy(&mut term, policy, documents)?,
            Act::AddApprover { key } => {
                term.removed.remove(&key);
                term.approvers.insert(key);
            }
            Act::AddDevice { key, owner } => {
                term.add_device(key, owner.unwrap_or(signed.signer.clone()));
            }
            Act::RemoveKey { key, heads } => {
                let mut statements = self.graph.known_by(parents, &key);
                statements.insert(*id);
                term.remove_key(key, Removal { statements, heads });
            }
            Act::HandOff { plan, device, record } => {
                term.change_lock(self.task_of(plan)?, Some(&device), |lock| {
                    lock.holder = None;
                    lock.handoff = Some(record);
                })?;
            }
            Act::Resume { plan, device } => {
                term.change_lock(self.task_of(plan)?, Some(&device), |lock| {
                    lock.holder = Some(device.clone())
                })?;
            }
            Act::BreakLock { plan } => {
                term.change_lock(self.task_of(plan)?, None, |lock| lock.holder = None)?
            }
            _ => {}
        }
        if !term.approvers.iter().any(|key| term.governs(key)) {
            return Err("it leaves no approver who may sign a policy".into());
        }
        Ok(Some(term))
    }

    fn task_of(&self, plan: PlanId) -> Result<PlanId, String> {
        self.plans.get(&plan).map(Standing::task).ok_or_else(|| never_approved(plan))
    }

    /// Puts a term in force, and updates what depends on its policy and its approvers.
    fn enter_term(&mut self, term: Arc<Term>) {
        let before = std::mem::replace(&mut self.term, term);
        self.policy = self.term.policy.clone();
        if before.policy_source != self.term.policy_source {
            self.update_levels();
        }
        if before.approvers != self.term.approvers || self.term.after != Some(before.id) {
            self.recheck_lateness();
        }
    }

    /// Records a plan's approval. Returns the plan that it supersedes, unless it was approved
    /// before.
    fn approve(
        &mut self,
        id: PlanId,
        statement: &AuthenticStatement,
        term: &Term,
        documents: Documents,
    ) -> Result<Option<PlanId>, String> {
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("the store's copy of plan {} cannot be used: {cause}", id.short())
        };
        let late = self.is_late(&statement.id);
        if let Some(standing) = self.plans.get_mut(&id) {
            standing.approvals.push(statement.id);
            standing.late &= late;
            return Ok(None);
        }
        let bytes = documents(&id.0).map_err(|cause| unusable(&cause))?;
        let plan = match statement.act {
            Act::Approve { reach: true, .. } => Plan::parse(&bytes),
            _ => Plan::parse_without_reach(&bytes),
        };
        let plan = plan.map_err(|cause| unusable(&cause))?;
        let compile = |entries: &[String]| {
            Scope::compile(entries, &term.policy.domains).map_err(|cause| unusable(&cause))
        };
        let scope = compile(&plan.scope)?;
        let phases = plan.phases.iter().map(|it| compile(&it.scope)).collect::<Result<_, _>>()?;
        let earlier = plan.supersedes;
        let replaced = earlier.and_then(|earlier| self.plans.get(&earlier));
        let (proposal, proposer) = match &statement.act {
            Act::Approve { proposal, proposer, .. } => (*proposal, proposer.clone()),
            _ => (None, None),
        };
        let signed = statement.signed.clone();
        let approval = Approval {
            plan,
            scope,
            phases,
            task: replaced.map_or(id, Standing::task),
            depth: replaced.map_or(0, |it| it.approval.depth + 1),
            id: statement.id,
            statement: signed.statement,
            signature: signed.signature,
            approver: signed.signer,
            time: signed.time,
            proposal,
            proposer,
        };
        let standing = Standing {
            level: approval.level_under(&self.policy),
            approval: Arc::new(approval),
            approvals: vec![statement.id],
            registered: false,
            late,
            ended: None,
            ending: None,
            finished: Default::default(),
        };
        self.plans.insert(id, standing);
        Ok(earlier)
    }

    /// Notes that the plan was approved on this device, unless the entry came from a remote.
    fn register(&mut self, id: PlanId, entry: &Entry) {
        if let Some(standing) = self.plans.get_mut(&id) {
            standing.registered |= !entry.is_synced();
        }
    }

    /// Ends a plan. Of two endings the stronger stands.
    fn end_plan(&mut self, id: PlanId, ending: Ending) -> Result<(), String> {
        let standing = self.plans.get_mut(&id).ok_or_else(|| never_approved(id))?;
        standing.ended = standing.ended.max(Some(ending));
        self.update_task(id);
        Ok(())
    }
}

fn never_approved(id: PlanId) -> String {
    format!("plan {} was never approved", id.short())
}

fn set_policy(term: &mut Term, document: Digest, documents: Documents) -> Result<(), String> {
    let unusable = |cause: &dyn std::fmt::Display| {
        format!("the store's copy of policy {} cannot be used: {cause}", document.short())
    };
    let bytes = documents(&document).map_err(|cause| unusable(&cause))?;
    term.policy = Arc::new(Policy::parse(&bytes).map_err(|cause| unusable(&cause))?);
    term.policy_source = Some(PolicySource { statement: term.id, document });
    Ok(())
}
