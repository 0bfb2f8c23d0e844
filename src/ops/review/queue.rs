//! Finding the refusals that wait for an answer, in every worktree.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::item::{Item, Subject, batch_of, is_acceptable, is_for_its_plan, is_of_a_git_step};
use crate::gate;
use crate::ledger::{Entry, Filter, Outcome, ReachFacts, Tool, WorktreeEvent};
use crate::state::{Ending, State};
use crate::types::reach::Target;
use crate::types::{Code, Digest, InputError, PlanId, RelPath, Result, SessionId, WorktreeName};
use crate::workspace::Workspace;

/// How many of the newest refusals are looked through.
const RECALL: usize = 5000;
/// How many of the newest entries at a path are looked through for a later change.
const LATER_ENTRIES: usize = 200;

/// Of the refusals that have this in common, only one waits.
#[derive(PartialEq, Eq, Hash)]
struct Place {
    subject: Subject,
    worktree: Option<WorktreeName>,
    asker: Asker,
}

/// What tells refusals of one subject apart.
#[derive(PartialEq, Eq, Hash)]
enum Asker {
    Anyone,
    /// A save that waits until it is answered, by its content.
    Save(Digest),
    Task(PlanId),
    Session(SessionId),
}

struct Candidate {
    entry: Entry,
    line: Digest,
    former_seqs: Vec<u64>,
}

impl Candidate {
    /// Whether an answer to the earlier refusal at its place would be the same answer to this one.
    fn repeats(&self, earlier: &Entry) -> bool {
        let entry = &self.entry;
        let is_same_content = entry.after.is_some()
            && entry.steps().eq(earlier.steps())
            && entry.rule == earlier.rule;
        (entry.code, &entry.session) == (earlier.code, &earlier.session)
            && (is_same_content || !is_acceptable(entry) && !is_acceptable(earlier))
    }
}

/// The refusals that an approver could do something about and has not, oldest first.
///
/// Only a path's latest refusal counts, but for the saves that wait until they are answered. All the
/// refusals of one batch make one item.
pub fn pending(workspace: &Workspace) -> Result<Vec<Item>> {
    let context = workspace.context()?;
    let state = &context.state;
    let candidates = candidates(workspace)?;
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let peers = workspace.peers.list()?.into_iter().filter(|peer| !peer.dead);
    let running = peers.map(|peer| peer.about.id).chain([workspace.id().clone()]).collect();
    let queue = Queue { workspace, state, running };
    let sites = workspace.site.worktrees()?.into_iter();
    let sites: HashMap<_, _> = sites.map(|site| (site.worktree_name(), Arc::new(site))).collect();

    let is_answered = |candidate: &&Candidate| state.reviewed.contains(&candidate.line);
    let answered = candidates.iter().filter(is_answered);
    let answered: HashSet<_> = answered.filter_map(|it| batch_of(&it.entry)).collect();
    let replaced: HashSet<_> = candidates.iter().filter_map(|it| it.entry.replaces()).collect();
    let mut items: Vec<Item> = Vec::new();
    let mut batches = HashMap::new();
    for (subject, Candidate { entry, line, former_seqs }) in queue.one_for_each_place(candidates) {
        let batch = batch_of(&entry);
        let is_settled = state.reviewed.contains(&line)
            || replaced.contains(&line)
            || is_of_a_git_step(&entry) && batch.as_ref().is_some_and(|it| answered.contains(it));
        let Some(site) = sites.get(&entry.worktree).filter(|_| !is_settled).cloned() else {
            continue;
        };
        let needs_wider_plan = queue.needs_wider_plan(&entry, &subject);
        if !queue.still_waits(&entry, &subject, needs_wider_plan)? {
            continue;
        }
        let Some(refusal) = workspace.query.refusal(&entry) else { continue };
        let others = Vec::new();
        let item =
            Item { subject, refusal, entry, line, former_seqs, site, needs_wider_plan, others };
        let next = items.len();
        let place = batch.map_or(next, |batch| *batches.entry(batch).or_insert(next));
        match items.get_mut(place) {
            Some(first) => first.others.push(item),
            None => items.push(item),
        }
    }
    Ok(items)
}

pub fn find(workspace: &Workspace, seq: u64) -> Result<Item> {
    let item = pending(workspace)?.into_iter().find(|item| item.has_seq(seq));
    Ok(item.ok_or_else(|| {
        InputError::new(format!("entry {seq} does not wait for review"))
            .hint("See `kaizafs review --list`.")
    })?)
}

/// The refusals of the kinds that can be answered, oldest first.
fn candidates(workspace: &Workspace) -> Result<Vec<Candidate>> {
    let recent = Filter { result: Some(Outcome::Refused), last: Some(RECALL), ..Filter::default() };
    let waiting = Filter { waits_until_answered: true, ..Filter::default() };
    let mut found = BTreeMap::new();
    for line in workspace.query.find(&recent)?.chain(workspace.query.find(&waiting)?) {
        let line = line?;
        if let Some(entry) = line.entry().ok().filter(can_be_answered) {
            let former_seqs = Vec::new();
            found
                .insert(line.start, Candidate { entry, line: Digest::of(&line.text), former_seqs });
        }
    }
    // A new worktree does not inherit what waited in an earlier one of its name.
    let events = Filter { tool: Some(Tool::Worktree), ..Filter::default() };
    let mut made = workspace.query.entries(&events)?;
    made.retain(|entry| WorktreeEvent::of(entry) == Some(WorktreeEvent::Made));
    let made: HashMap<_, _> = made.into_iter().map(|it| (it.worktree, it.seq)).collect();
    found.retain(|_, it| made.get(&it.entry.worktree).is_none_or(|seq| *seq < it.entry.seq));
    Ok(found.into_values().collect())
}

fn can_be_answered(entry: &Entry) -> bool {
    match entry.code {
        _ if entry.waits_until_answered() => true,
        _ if entry.tool == Tool::Reach => entry.facts::<ReachFacts>().waits,
        Some(Code::OutOfScope | Code::ProtectedPath) => entry.plan_hash.is_some(),
        Some(
            Code::StubDetected
            | Code::SecretDetected
            | Code::RuleViolation
            | Code::ReviewRequired
            | Code::WriteConflict,
        ) => is_acceptable(entry),
        _ => false,
    }
}

/// What decides whether a refusal still waits.
struct Queue<'a> {
    workspace: &'a Workspace,
    state: &'a State,
    running: HashSet<SessionId>,
}

impl Queue<'_> {
    fn place(&self, entry: &Entry, subject: Subject) -> Place {
        let plan = entry.plan_hash.and_then(|id| self.state.current(id));
        let asker = match plan.filter(|plan| plan.ending.is_none()) {
            _ if entry.waits_until_answered() => Asker::Save(gate::review_mark(entry)),
            Some(plan) if is_for_its_plan(entry) => Asker::Task(plan.task()),
            None if entry.tool == Tool::Reach && self.running.contains(&entry.session) => {
                Asker::Session(entry.session.clone())
            }
            _ => Asker::Anyone,
        };
        let worktree = entry.worktree.clone().filter(|_| subject.path().is_some());
        Place { subject, worktree, asker }
    }

    /// Picks each place's newest refusal, and returns those oldest first. One that has no content
    /// neither hides one that has, nor asks again after a rejection.
    fn one_for_each_place(&self, candidates: Vec<Candidate>) -> Vec<(Subject, Candidate)> {
        let mut places = HashMap::<Place, Candidate>::new();
        for mut candidate in candidates {
            let entry = &candidate.entry;
            let Some(subject) = Subject::of(entry, || self.workspace.query.refusal(entry)) else {
                continue;
            };
            let place = self.place(entry, subject);
            let stays = |earlier: &Candidate| {
                let is_rejected = self.state.rejections.contains_key(&earlier.line);
                let is_open = !self.state.reviewed.contains(&earlier.line);
                let is_same_asker =
                    place.asker != Asker::Anyone || earlier.entry.session == entry.session;
                is_rejected && is_same_asker || is_open && self.keeps_work(&earlier.entry)
            };
            if is_acceptable(entry) || !places.get(&place).is_some_and(stays) {
                let earlier = places.remove(&place).filter(|it| candidate.repeats(&it.entry));
                if let Some(earlier) = earlier.filter(|it| !self.state.reviewed.contains(&it.line))
                {
                    candidate.former_seqs = earlier.former_seqs;
                    candidate.former_seqs.push(earlier.entry.seq);
                }
                places.insert(place, candidate);
            }
        }
        let mut chosen: Vec<_> = places.into_iter().map(|(at, it)| (at.subject, it)).collect();
        chosen.sort_by_key(|(_, candidate)| candidate.entry.seq);
        chosen
    }

    /// Whether a refused change could still land.
    fn keeps_work(&self, entry: &Entry) -> bool {
        let is_newest = |path| self.is_overtaken(entry, path).is_ok_and(|is| !is);
        is_acceptable(entry) && entry.path.as_ref().is_some_and(is_newest)
    }

    fn needs_wider_plan(&self, entry: &Entry, subject: &Subject) -> bool {
        let plan = entry.plan_hash.and_then(|plan| self.state.current(plan));
        match subject {
            Subject::Target(target) => {
                plan.is_none_or(|plan| plan.ending != Some(Ending::Revoked))
                    && !is_allowed_now(self.state, entry, target)
            }
            Subject::Path(path) => {
                is_for_its_plan(entry)
                    && plan.is_some_and(|plan| plan.ending.is_none())
                    && !is_covered_now(self.state, entry, path)
            }
        }
    }

    fn still_waits(&self, entry: &Entry, subject: &Subject, needs_wider: bool) -> Result<bool> {
        let is_running = self.running.contains(&entry.session);
        let path = match subject {
            Subject::Path(path) => path,
            Subject::Target(target) => {
                return Ok(needs_wider && (is_running || !self.was_reached_since(entry, target)?));
            }
        };
        if entry.waits_until_answered() {
            return Ok(true);
        }
        // Once its plan covers the path, a session that still runs makes the change again itself.
        let is_retried =
            is_for_its_plan(entry) && is_running && is_covered_now(self.state, entry, path);
        let waits = needs_wider || is_acceptable(entry) && !is_retried;
        Ok(waits && !self.is_overtaken(entry, path)?)
    }

    /// Whether another change has landed at a path since this one was refused.
    fn is_overtaken(&self, refused: &Entry, path: &RelPath) -> Result<bool> {
        let later = Filter {
            path: Some(path.clone()),
            result: Some(Outcome::Ok),
            after_seq: Some(refused.seq),
            last: Some(LATER_ENTRIES),
            ..Filter::default()
        };
        let overtakes =
            |it: &Entry| it.landed() && it.tool != Tool::Restore && it.worktree == refused.worktree;
        Ok(self.workspace.query.entries(&later)?.iter().any(overtakes))
    }

    /// Whether a later run has been given what this one was refused.
    fn was_reached_since(&self, refused: &Entry, target: &Target) -> Result<bool> {
        let later = Filter {
            tool: Some(Tool::Reach),
            result: Some(Outcome::Ok),
            after_seq: Some(refused.seq),
            last: Some(LATER_ENTRIES),
            ..Filter::default()
        };
        let is_it = |it: &Entry| it.facts::<ReachFacts>().target.as_ref() == Some(target);
        Ok(self.workspace.query.entries(&later)?.iter().any(is_it))
    }
}

/// Whether a path that was refused for its plan's scope is covered by that plan now.
pub(super) fn is_covered_now(state: &State, refused: &Entry, path: &RelPath) -> bool {
    let Some(plan) = refused.plan_hash.and_then(|plan| state.current(plan)) else { return false };
    let scope = &plan.approval.scope;
    let path = &refused.in_worktree(path);
    if refused.code == Some(Code::ProtectedPath) {
        return gate::names_protected(&state.policy, scope, path);
    }
    let has_opened = plan.phases_left().next().is_some_and(|(_, open)| open.covers(path))
        && state.policy.levels.minimum(path) <= plan.level;
    scope.covers(path) && (Some(plan.id()) != refused.plan_hash || has_opened)
}

/// Whether a refused target is allowed by its plan now, or by another that its session proposed.
pub(super) fn is_allowed_now(state: &State, refused: &Entry, target: &Target) -> bool {
    let plans = state.plans.values();
    let proposed = plans.filter(|it| it.approval.proposer.as_ref() == Some(&refused.session));
    let own = refused.plan_hash.and_then(|plan| state.current(plan));
    own.into_iter().chain(proposed).any(|plan| plan.plan().reach.allows(target))
}
