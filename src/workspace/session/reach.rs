//! The hosts, secrets and branches that a session's plans allow, and the record of those it asked for.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::gate::{self, Writer};
use crate::ledger::{Entry, ReachFacts, Tool};
use crate::policy::Network;
use crate::sandbox::hosts::Defaults;
use crate::types::reach::{HostPattern, Reach, Target};
use crate::types::{Code, PlanId, Refusal, Result};
use crate::workspace::Workspace;

/// How many targets a session records by name. Any further ones are counted together.
const MOST_USED: usize = 5000;
const MOST_REFUSED: usize = 200;

pub struct SessionReach {
    /// What a run reaches with no plan. It is set only where the network is limited.
    pub defaults: OnceLock<Arc<Defaults>>,
    workspace: Arc<Workspace>,
    writer: Writer,
    used: Mutex<Counts>,
    refused: Mutex<Counts>,
}

/// By target, plan and whether it waits for review, the attempts since the one that was recorded.
type Counts = BTreeMap<(Option<Target>, Option<PlanId>, bool), Repeats>;

struct Repeats {
    entry: Entry,
    refusal: Option<Refusal>,
    count: u64,
}

impl SessionReach {
    pub(super) fn new(workspace: Arc<Workspace>, writer: Writer) -> Self {
        Self {
            defaults: OnceLock::new(),
            workspace,
            writer,
            used: Mutex::default(),
            refused: Mutex::default(),
        }
    }

    /// The session's active plans, each with its reach. Fails if the ledger cannot be trusted.
    fn plans(&self) -> Result<Vec<(PlanId, Reach)>> {
        let context = self.workspace.context()?;
        gate::open_for_writes(&context)?;
        let plans = gate::usable_plans(&context.state, &self.writer, Timestamp::now());
        Ok(plans.map(|standing| (standing.id(), standing.plan().reach.clone())).collect())
    }

    /// All that the session's plans allow now. An extension counts as soon as it is signed.
    pub fn granted(&self) -> Result<Reach> {
        let mut all = Reach::default();
        self.plans()?.iter().for_each(|(_, reach)| all.add(reach));
        Ok(all)
    }

    /// The hosts that need no plan under this policy, each once, or `None` if nothing limits them.
    pub fn default_hosts(&self, policy: &Network) -> Option<Vec<HostPattern>> {
        let defaults = self.defaults.get()?;
        let mut all = Reach::default();
        if !matches!(policy, Network::Closed) {
            all.add(&Reach { network: defaults.hosts(policy), ..Reach::default() });
        }
        Some(all.network)
    }

    /// The plan that allows a target, or else the session's first.
    fn plan_for(&self, target: &Target) -> Option<PlanId> {
        let plans = self.plans().inspect_err(|cause| log::debug!("no plan is usable: {cause}"));
        let plans = plans.unwrap_or_default();
        let allowing = plans.iter().find(|(_, reach)| reach.allows(target));
        allowing.or(plans.first()).map(|(id, _)| *id)
    }

    /// Records that a target is reached. If that fails, the caller must not go on.
    pub fn record_use(&self, target: Target) -> Result<()> {
        let plan = self.plan_for(&target);
        let facts = ReachFacts { target: Some(target), waits: false };
        self.record(&self.used, MOST_USED, facts, plan, None)
    }

    /// Records and returns the refusal of a target that a wider plan would allow. It waits for review.
    pub fn refuse(&self, target: Target, why: &str) -> Refusal {
        let flags = Reach::of(&target).map(|reach| reach.flags().join(" "));
        let hint = match (&flags, self.plan_for(&target)) {
            (Ok(flags), Some(plan)) => format!(
                "It waits in `kaizafs review`. To ask for it: kaizafs plan extend {} {flags}",
                plan.short()
            ),
            (Ok(flags), None) => format!(
                "It waits in `kaizafs review`. To ask for it: kaizafs plan new --purpose TEXT {flags}"
            ),
            (Err(bad), _) => format!("No plan can allow it: {}.", bad.cause),
        };
        self.record_refusal(target, why, &hint, flags.is_ok())
    }

    /// Records and returns a refusal that does not wait for review: a wider plan would not help, or
    /// nobody should be asked.
    pub fn refuse_without_review(&self, target: Target, why: &str, hint: &str) -> Refusal {
        self.record_refusal(target, why, hint, false)
    }

    fn record_refusal(&self, target: Target, why: &str, hint: &str, waits: bool) -> Refusal {
        let plan = self.plan_for(&target);
        let refusal = Refusal {
            plan,
            target: Some(Box::new(target.clone())),
            ..Refusal::new(Code::of(&target), why, hint)
        };
        let facts = ReachFacts { target: Some(target), waits };
        let recorded = self.record(&self.refused, MOST_REFUSED, facts, plan, Some(&refusal));
        self.workspace.health.check("record a refusal", recorded);
        refusal
    }

    /// Records a target's first attempt under a plan, and counts the later ones.
    fn record(
        &self,
        counts: &Mutex<Counts>,
        most: usize,
        mut facts: ReachFacts,
        plan_hash: Option<PlanId>,
        refusal: Option<&Refusal>,
    ) -> Result<()> {
        let mut counts = counts.lock();
        if counts.len() >= most
            && !counts.contains_key(&(facts.target.clone(), plan_hash, facts.waits))
        {
            facts = ReachFacts::default();
        }
        let key = (facts.target.clone(), plan_hash, facts.waits);
        if let Some(repeats) = counts.get_mut(&key) {
            repeats.count += 1;
            return Ok(());
        }
        let entry = Entry { plan_hash, ..Entry::new(Tool::Reach) }.with(&facts);
        self.append(entry.clone(), refusal)?;
        // Only the first attempt waits, so that an answer to it is the last word.
        let entry = entry.with(ReachFacts { waits: false, ..facts });
        counts.insert(key, Repeats { entry, refusal: refusal.cloned(), count: 0 });
        Ok(())
    }

    fn append(&self, entry: Entry, refusal: Option<&Refusal>) -> Result<()> {
        match refusal {
            Some(refusal) => self.workspace.recorder.record_refusal(entry, refusal).map(drop),
            None => self.workspace.ledger.lock()?.append(&mut [entry]),
        }
    }

    /// Records how often each target was asked for again.
    pub(super) fn record_repeats(&self) -> Result<()> {
        let all = [&self.used, &self.refused].map(|counts| std::mem::take(&mut *counts.lock()));
        for Repeats { entry, refusal, count } in all.into_iter().flat_map(Counts::into_values) {
            if count > 0 {
                self.append(Entry { count: Some(count), ..entry }, refusal.as_ref())?;
            }
        }
        Ok(())
    }
}
