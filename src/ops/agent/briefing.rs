//! What an agent should hear at each moment of its conversation, and has not heard yet.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::edit::Edit;
use crate::gate::{self, GateContext};
use crate::history::{Task, own_work};
use crate::inspect;
use crate::ledger::{Act, Entry, Filter, Outcome, Rejection, Signed, Tool};
use crate::ops::plans::proposal;
use crate::ops::{Asked, Request};
use crate::plan::Phase;
use crate::policy::task_of_note;
use crate::sandbox::hosts::AGENTS_OWN;
use crate::types::reach::{HostPattern, Reach};
use crate::types::{Digest, Error, Level, PlanId, Refusal, RelPath, Result, Role};
use crate::workspace::{Conversation, LeftOut, Session, Workspace};

/// How many conversations a session remembers.
const MOST_CONVERSATIONS: usize = 1024;
/// How many of the newest entries are read for refusals.
const RECENT_ENTRIES: usize = 100;
/// How many are read for warnings and for the plan's own work, which few of a pull's changes are.
const RECENT_CHANGES: usize = 2000;
/// How many warnings are told at once.
const MOST_WARNINGS: usize = 8;

/// Asks for the session's role.
#[derive(Serialize, Deserialize)]
pub struct Who;

impl Request for Who {
    const NAME: &'static str = "role";
    type Answer = Role;

    fn answer(self, asked: &Asked) -> Result<Role> {
        Ok(asked.writer().role)
    }
}

/// Asks what a conversation should be told now.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub conversation: Digest,
    pub moment: Moment,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// A conversation starts, or starts over, and the agent remembers nothing.
    Start,
    /// The agent is about to forget, and cannot be told anything until its next moment.
    Compacting,
    /// The person has sent a message.
    Prompt,
    /// A tool is about to make these edits. If one is refused the tool does not run, so the refusal
    /// is recorded now.
    BeforeEdits(Vec<(RelPath, Edit)>),
    AfterTool,
}

/// What to tell an agent. The parts that it has heard already are left out.
#[derive(Default, Serialize, Deserialize)]
pub struct Briefing {
    pub terms: Option<Terms>,
    pub progress: Option<WorkSoFar>,
    /// Oldest first, each once.
    pub refusals: Vec<Refusal>,
    /// There were older ones too.
    pub more_refusals: bool,
    /// What a content rule objected to in changes that were saved, newest first, each once.
    pub warnings: Vec<Warned>,
    /// What an approver has said no to, oldest first.
    pub rejections: Vec<Rejection>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Warned {
    pub path: RelPath,
    pub line: Option<u64>,
    pub rule: String,
    /// The rule's reason and hint, if it is built in.
    pub advice: Option<String>,
}

/// What the session works under.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub role: Role,
    pub mounted: bool,
    /// Those that apply come first, and then the newest.
    pub plans: Vec<UsablePlan>,
    pub rules: Vec<String>,
    /// The hosts that need no plan, if the network is limited.
    pub hosts: Option<Vec<HostPattern>>,
    /// The files whose secrets are masked.
    pub masked: Vec<RelPath>,
    /// The secret variables that are left out, and the registries' tokens that are.
    pub left_out: LeftOut,
    /// Why nothing can be written.
    pub fault: Option<Refusal>,
}

#[derive(Serialize, Deserialize)]
pub struct UsablePlan {
    pub id: PlanId,
    pub purpose: String,
    pub scope: Vec<String>,
    pub reach: Reach,
    pub checks: Vec<String>,
    pub expires: Option<Timestamp>,
    pub level: Level,
    /// The phase that is open.
    pub phase: Option<Phase>,
    /// How many phases are done, and how many there are.
    pub phases: (usize, usize),
    /// It is the session's own, or is cited somewhere.
    pub applies: bool,
}

/// What an agent that has lost its memory needs in order to go on.
#[derive(Serialize, Deserialize)]
pub struct WorkSoFar {
    /// The tasks of the plans that apply.
    pub tasks: Vec<Task>,
    /// The files changed under those plans, in any session, newest first.
    pub changed: Vec<RelPath>,
    /// There were older changes too.
    pub more: bool,
    /// The proposals that wait for an approver.
    pub waiting: Vec<RelPath>,
}

impl Request for Brief {
    const NAME: &'static str = "brief";
    type Answer = Briefing;

    fn answer(self, asked: &Asked) -> Result<Briefing> {
        let session = asked.in_session()?;
        let mut briefing = Briefing::default();
        if let Moment::BeforeEdits(edits) = self.moment {
            for (path, edit) in edits {
                // Whatever else is wrong, the tool will meet and report itself.
                let Err(Error::Refused(own)) =
                    session.edits.foresee(asked.caller, &path, edit, true)
                else {
                    continue;
                };
                // This marks the refusal as told, so that it is not repeated after the next tool.
                let mut conversations = session.conversations.lock();
                let conversation = conversation(&mut conversations, self.conversation);
                briefing.add_refusals(asked.workspace, conversation)?;
                briefing.refusals.retain(|other| *other != *own);
                briefing.refusals.push(*own);
                break;
            }
            return Ok(briefing);
        }
        // Without a mount the session lasts for this one request: it does not know what was said
        // before, and has refused nothing.
        if !session.has_mount() && self.moment != Moment::Start {
            return Ok(briefing);
        }

        let context = asked.workspace.context()?;
        let terms = terms(session, &context, self.moment == Moment::Start)?;
        let digest = Digest::of(serde_json::to_vec(&terms).map_err(std::io::Error::from)?);
        let interval =
            Duration::from_secs(u64::from(context.state.policy.agents.remind_minutes) * 60);
        let mut conversations = session.conversations.lock();
        let conversation = conversation(&mut conversations, self.conversation);
        match self.moment {
            Moment::Compacting => {
                conversation.briefed = None;
                return Ok(briefing);
            }
            Moment::Start => {
                *conversation =
                    Conversation { seq: asked.workspace.ledger.lock()?.head().seq, briefed: None }
            }
            _ => briefing.add_refusals(asked.workspace, conversation)?,
        }
        if conversation.briefed.is_none() {
            briefing.progress = Some(work_so_far(asked.workspace, &context, &terms)?);
        }
        let is_due = conversation.briefed.is_none_or(|(then, at)| {
            then != digest || self.moment == Moment::Prompt && at.elapsed() >= interval
        });
        if is_due {
            conversation.briefed = Some((digest, Instant::now()));
            briefing.terms = Some(terms);
        }
        Ok(briefing)
    }
}

/// What a conversation has heard. A new one, such as a subagent's, starts where the others have got
/// to.
fn conversation(
    conversations: &mut HashMap<Digest, Conversation>,
    id: Digest,
) -> &mut Conversation {
    let seq = conversations.values().map(|conversation| conversation.seq).max().unwrap_or_default();
    if conversations.len() > MOST_CONVERSATIONS {
        conversations.clear();
    }
    conversations.entry(id).or_insert(Conversation { seq, briefed: None })
}

impl Briefing {
    /// Adds the session's refusals, warnings and rejections that this listener has not heard, and
    /// marks them as heard.
    fn add_refusals(
        &mut self,
        workspace: &Workspace,
        conversation: &mut Conversation,
    ) -> Result<()> {
        let head = workspace.ledger.lock()?.head().seq;
        if head == conversation.seq {
            return Ok(());
        }
        let unheard = Filter {
            after_seq: Some(conversation.seq),
            before_seq: Some(head + 1),
            last: Some(RECENT_ENTRIES),
            ..Filter::default()
        };
        let session = Some(workspace.id().clone());
        let answers = Filter { tool: Some(Tool::Reject), ..unheard.clone() };
        for entry in workspace.query.entries(&answers)? {
            if let Some(Ok(statement)) = Signed::of(&entry).map(|signed| signed.read())
                && let Act::Reject { rejection, .. } = statement.act
                && rejection.session == session
            {
                self.rejections.push(rejection);
            }
        }
        let saved = Filter {
            session: session.clone(),
            result: Some(Outcome::Ok),
            last: Some(RECENT_CHANGES),
            ..unheard.clone()
        };
        self.add_warnings(&workspace.query.entries(&saved)?);
        let refused = Filter { session, result: Some(Outcome::Refused), ..unheard };
        let entries = workspace.query.entries(&refused)?;
        conversation.seq = head;
        self.more_refusals = entries.len() == RECENT_ENTRIES;
        for refusal in entries.iter().filter_map(|entry| workspace.query.refusal(entry)) {
            if refusal.reason != AGENTS_OWN && !self.refusals.contains(&refusal) {
                self.refusals.push(refusal);
            }
        }
        Ok(())
    }

    fn add_warnings(&mut self, entries: &[Entry]) {
        for entry in entries.iter().rev().filter(|entry| entry.landed()) {
            for warning in entry.warnings.iter().filter(|warning| !warning.waived) {
                let Some((path, rule)) = entry.path.clone().zip(warning.rule.clone()) else {
                    continue;
                };
                let warned =
                    Warned { path, line: warning.line, advice: inspect::advice(&rule), rule };
                if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warned) {
                    self.warnings.push(warned);
                }
            }
        }
    }
}

fn terms(session: &Session, context: &GateContext, is_start: bool) -> Result<Terms> {
    let state = &context.state;
    let writer = session.writer();
    let now = Timestamp::now();
    let claimed = session.citations()?.into_values().chain(writer.plans.iter().copied());
    let claimed: Vec<_> = claimed.filter_map(|id| state.current(id)).map(|it| it.id()).collect();
    let applies = |id| writer.confined || claimed.contains(&id);
    let mut usable: Vec<_> = (state.plans.values())
        .filter(|it| it.ending.is_none() && gate::usable(state, writer, it.id(), now).is_ok())
        .filter(|it| applies(it.id()) || it.plan().scope != ["BOOTSTRAP_ONLY"])
        .collect();
    usable.sort_by_key(|it| std::cmp::Reverse((applies(it.id()), it.approval.time)));
    let plans = usable.into_iter().map(|standing| {
        let plan = standing.plan();
        UsablePlan {
            level: standing.level,
            phase: standing.phase().cloned(),
            phases: (plan.phases.len() - standing.phases_left().count(), plan.phases.len()),
            id: plan.id,
            purpose: plan.purpose.clone(),
            scope: plan.scope.clone(),
            reach: plan.reach.clone(),
            checks: plan.checks.clone(),
            expires: plan.expires,
            applies: applies(plan.id),
        }
    });

    let enforced = state.policy.rules.by_id.iter().filter_map(|(id, rule)| {
        let is_on = rule.action != Some(crate::policy::rules::Level::Off);
        let forbidden = rule.forbid.as_ref().or(rule.pattern.as_ref());
        let text = rule.message.clone().or(forbidden.map(|text| format!("Do not add `{text}`")))?;
        let places = rule.paths.0.iter().map(|path| format!(", {path}")).collect::<String>();
        is_on.then(|| format!("{text} ({id}{places})"))
    });
    Ok(Terms {
        role: writer.role,
        mounted: session.has_mount(),
        plans: plans.filter(|_| writer.role.may_write()).collect(),
        rules: state.policy.agents.rules.iter().cloned().chain(enforced).collect(),
        hosts: session.reach.default_hosts(&state.policy.sandbox.network),
        masked: session.masks.list(is_start)?,
        left_out: session.masks.left_out.lock().clone(),
        fault: gate::open_for_writes(context).err(),
    })
}

fn work_so_far(workspace: &Workspace, context: &GateContext, terms: &Terms) -> Result<WorkSoFar> {
    let applying = terms.plans.iter().filter(|plan| plan.applies);
    let tasks = applying.clone().filter_map(|plan| context.state.plans.get(&plan.id));
    let tasks = tasks.filter(|it| it.is_task()).map(|it| Task::of(workspace, it));
    let tasks = tasks.collect::<Result<_>>()?;
    let plans: Vec<_> = applying.flat_map(|plan| context.state.lineage(plan.id)).collect();
    let result = Some(Outcome::Ok);
    let last = Some(RECENT_CHANGES);
    let entries = if plans.is_empty() {
        Vec::new()
    } else {
        workspace.query.entries(&Filter { plans, result, last, ..Filter::default() })?
    };
    let landed = entries.iter().filter(|entry| entry.landed());
    let is_of_a_file =
        |entry: &Entry| entry.mode.or(entry.before_mode).is_some_and(|it| !it.kind().is_dir());
    let work = own_work(&workspace.versions, landed.clone()).into_iter().filter(is_of_a_file);
    let mut unlisted: HashSet<_> = work.filter_map(|entry| entry.path).collect();
    let newest_first = landed.rev().flat_map(|entry| entry.path.iter().chain(&entry.from));
    let changed = newest_first.filter_map(|path| unlisted.take(path));
    let changed = changed.filter(|path| task_of_note(path).is_none()).collect();
    let waiting = proposal::unapproved(workspace)?;
    Ok(WorkSoFar { tasks, changed, more: entries.len() == RECENT_CHANGES, waiting })
}
