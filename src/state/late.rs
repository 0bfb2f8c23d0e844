//! What was signed or done under an authority whose end its author had not yet seen. It is kept,
//! and gives no authority of its own.

use std::sync::Arc;

use super::{Standing, State};
use crate::ledger::{Act, Entry, Heads};
use crate::sign::PublicKey;
use crate::types::Digest;

impl State {
    /// Whether its signer's key has been removed by someone who did not know of it.
    pub fn is_late(&self, statement: &Digest) -> bool {
        self.graph.signer(statement).is_some_and(|key| {
            let removal = self.term.removed.get(key);
            !self.term.has_key(key) && removal.is_none_or(|it| !it.statements.contains(statement))
        })
    }

    /// Those whose approval of the plan counts.
    pub fn approvers_of<'a>(&'a self, plan: &'a Standing) -> impl Iterator<Item = &'a PublicKey> {
        plan.approvals.iter().filter(|id| !self.is_late(id)).filter_map(|id| self.graph.signer(id))
    }

    /// Whether a change relies on a plan, a key or a device that had ended. `is_after` says whether
    /// it comes after the heads that an approver had seen.
    pub fn is_late_change(&self, entry: &Entry, is_after: impl Fn(&Heads) -> bool) -> bool {
        let task = |id| self.plans.get(&id).map(Standing::task);
        let plan = entry.plan_hash.and_then(|id| self.plans.get(&id));
        let mut revocations = self.revocations.iter().map(Arc::as_ref);
        let mut removals = self.term.removed.iter();
        let is_removed = !self.term.devices.contains_key(&entry.device);
        let by_the_gates = entry.authority.len() != 1;
        (is_removed
            && removals
                .find(|(key, _)| key.device_id() == entry.device)
                .is_none_or(|(_, it)| is_after(&it.heads)))
            || !by_the_gates && entry.authority.iter().any(|id| self.is_late(id))
            || by_the_gates
                && plan.is_some_and(|plan| {
                    plan.late
                        || revocations
                            .any(|(id, heads)| task(*id) == Some(plan.task()) && is_after(heads))
                })
    }

    /// Takes in an accept or an adoption.
    pub(super) fn answer(&mut self, id: Digest, act: &Act) {
        self.answers.push(Arc::new((id, act.clone())));
        self.heed(id, act);
    }

    fn heed(&mut self, id: Digest, act: &Act) {
        match act {
            _ if self.is_late(&id) => {}
            Act::Accept { path, marks, .. } => {
                self.accepted.extend(marks.iter().map(|mark| (path.clone(), *mark)));
            }
            Act::Adopt { changes } => self.adoptions.push(*changes),
            _ => {}
        }
    }

    /// After the approvers have changed.
    pub(super) fn weigh_again(&mut self) {
        let is_late = |plan: &Standing| self.approvers_of(plan).next().is_none();
        let late: Vec<_> = self.plans.values().map(is_late).collect();
        self.plans.values_mut().zip(late).for_each(|(plan, late)| plan.late = late);
        self.accepted.clear();
        self.adoptions.clear();
        self.answers.clone().iter().for_each(|answer| self.heed(answer.0, &answer.1));
    }
}
