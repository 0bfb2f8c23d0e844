//! Which pushes a run may make, and their record.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::content;
use super::known::Known;
use crate::gate;
use crate::git::transport::{Listing, ObjectId, Outgoing, Push, Pushed, Update};
use crate::ledger::{Entry, Filter, RemoteRefMove, Tool, TransferFacts};
use crate::types::reach::Target;
use crate::types::{Code, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::Session;

const BY_HAND: &str = "Ask the operator to push it from outside the run.";

/// Judges and makes one push.
pub struct Pusher<'a> {
    pub session: &'a Session,
    pub known: &'a Known,
    /// What the remote has.
    pub listing: &'a Listing,
}

fn target(update: &Update) -> Target {
    Target::Branch(update.name.short().to_owned())
}

impl Pusher<'_> {
    /// Makes the updates that are allowed, and records each.
    pub fn push(&self, mut push: Push) -> Result<Pushed> {
        self.session.land_closed();
        let mut outcome = Pushed::default();
        let mut allowed = Vec::new();
        for update in &push.updates {
            match self.judge(&push, update) {
                Ok(plan) => allowed.push((update.clone(), plan)),
                Err(Error::Refused(refusal)) => {
                    outcome.rejected.insert(update.name.clone(), Code::PushNotAllowed.to_string());
                    outcome.messages.push(format!("kaizafs: {refusal}"));
                }
                Err(error) => return Err(error),
            }
        }
        if push.atomic && !outcome.rejected.is_empty() {
            let others = allowed.drain(..).map(|(it, _)| (it.name, "atomic push failed".into()));
            outcome.rejected.extend(others);
        }
        push.updates = allowed.iter().map(|(update, _)| update.clone()).collect();
        if push.dry_run {
            allowed.clear();
        }
        for (update, _) in &allowed {
            self.session.reach.record_use(target(update))?;
        }
        let pushed = self.known.link.push(&push)?;
        for (update, plan) in allowed {
            if !pushed.rejected.contains_key(&update.name) {
                self.record(update, plan)?;
            }
        }
        outcome.rejected.extend(pushed.rejected);
        outcome.messages.extend(pushed.messages);
        Ok(outcome)
    }

    /// Refuses an update, or returns the plan that allows it.
    fn judge(&self, push: &Push, update: &Update) -> Result<PlanId> {
        let refuse = |why: &str, hint: &str| {
            Error::from(self.session.reach.refuse_without_review(target(update), why, hint))
        };
        let role = self.session.writer().role;
        if !role.may_write() {
            let Refusal { reason, hint, .. } = gate::role_violation(role, "push");
            return Err(refuse(&reason, &hint));
        }
        if update.name.as_str().starts_with("refs/kaiza/") {
            return Err(refuse(
                "Only `kaizafs sync` writes this ref.",
                "Run that outside the run.",
            ));
        }
        let plan = self.plan_for(update)?;
        if !push.options.is_empty() {
            let why = "A push option can make the host do more than a plan names, such as merge.";
            return Err(refuse(why, "Push without --push-option."));
        }

        let kept = self.others_tip(update, plan)?;
        let rewrites = || {
            let why = "It would rewrite or delete commits that this task did not push.";
            refuse(why, "Fetch, and rebase on what the remote has; or push to a new branch.")
        };
        let Some(new) = &update.new else {
            return if kept.is_some() { Err(rewrites()) } else { Ok(plan) };
        };
        let Some(root) = &self.known.root else {
            return Err(refuse("The operator's own `.gitmodules` lacks this submodule.", BY_HAND));
        };
        let ends = (new, kept.as_ref());
        let outgoing = Outgoing::copy(&self.known.link, &push.shallow, ends, &self.published()?);
        let unchecked = |cause| refuse(&format!("It cannot be checked: {cause}."), BY_HAND);
        let outgoing = outgoing.map_err(unchecked)?;
        let is_tag = update.name.as_str().starts_with("refs/tags/");
        if kept.is_some_and(|kept| is_tag || !outgoing.contains(&kept)) {
            return Err(rewrites());
        }
        match content::objection(&self.session.workspace, &outgoing, root) {
            Ok(None) => Ok(plan),
            Ok(Some(objection)) => Err(refuse(&objection.why, objection.hint)),
            Err(cause) => Err(unchecked(cause)),
        }
    }

    /// The session's plan whose PUSH names the ref.
    fn plan_for(&self, update: &Update) -> Result<PlanId> {
        let context = self.session.workspace.context()?;
        gate::open_for_writes(&context)?;
        let mut plans = gate::usable_plans(&context.state, self.session.writer(), Timestamp::now());
        let plan = plans.find(|standing| standing.plan().reach.allows(&target(update)));
        let why = "No plan of this session has it in PUSH.";
        plan.map(|it| it.id()).ok_or_else(|| self.session.reach.refuse(target(update), why).into())
    }

    /// What the ref had before the task's own unbroken series of pushes to it. All of that must
    /// stay. There is nothing if the task made the ref.
    fn others_tip(&self, update: &Update, plan: PlanId) -> Result<Option<ObjectId>> {
        let workspace = &self.session.workspace;
        let plans = workspace.context()?.state.lineage(plan);
        let filter = Filter { tool: Some(Tool::Push), plans, ..Filter::default() };
        let pushes = workspace.query.entries(&filter)?;
        let pushes = pushes.iter().map(Entry::facts::<TransferFacts>);
        let moves = pushes.filter(|push| push.url == self.known.url).flat_map(|push| push.refs);
        let mut tip = update.old.as_ref().map(ObjectId::to_string);
        for own in moves.filter(|it| it.name == update.name.as_str()).rev() {
            if tip.is_none() || own.new != tip {
                break;
            }
            tip = own.old;
        }
        Ok(tip.map(|tip| tip.parse()).transpose()?)
    }

    /// The commits that need no check: those that the remote has, and, for a push to a fork, the
    /// default branches of the repository's other remotes.
    fn published(&self) -> Result<BTreeSet<ObjectId>> {
        let mut published: BTreeSet<_> = self.listing.refs.values().cloned().collect();
        let is_for_submodule = self.known.root != Some(RelPath::ROOT);
        for (url, remote) in self.session.workspace.query.fetched()? {
            if url != self.known.url && remote.name.is_some() && !is_for_submodule {
                let tip = remote.head.and_then(|head| remote.tips.get(&head));
                published.extend(tip.map(|tip| tip.parse::<ObjectId>()).transpose()?);
            }
        }
        Ok(published)
    }

    fn record(&self, Update { name, old, new }: Update, plan: PlanId) -> Result<()> {
        let text = |id: Option<ObjectId>| id.map(|id| id.to_string());
        let facts = TransferFacts {
            url: self.known.url.clone(),
            remote: self.known.remote.clone(),
            head: None,
            refs: vec![RemoteRefMove { name: name.to_string(), old: text(old), new: text(new) }],
        };
        let entry = Entry { plan_hash: Some(plan), ..Entry::new(Tool::Push) }.with(facts);
        self.session.workspace.ledger.lock()?.append(&mut [entry])
    }
}
