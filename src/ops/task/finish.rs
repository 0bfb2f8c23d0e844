//! Ending a phase or a task: its checks, a checkpoint with their results, and the statement.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check_runner::{self, Ran};
use crate::gate;
use crate::history::Task;
use crate::ledger::{Act, Occasion, open_private};
use crate::policy::task_of_note;
use crate::sign::Signer;
use crate::state::Standing;
use crate::types::{Code, Digest, Error, InputError, Level, PlanId, Refusal, RelPath, Result};
use crate::workspace::{Locked, Workspace};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Goal {
    /// The open one. With its name, asking twice cannot end the next too.
    Phase(Option<String>),
    Close,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finish {
    pub id: Option<String>,
    pub goal: Goal,
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// As it stands afterwards.
    pub task: Task,
    /// The one that has the results.
    pub checkpoint: Option<Digest>,
    pub checks: Vec<Ran>,
    /// Why it has not ended, though its checks were run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Refusal>,
    /// Absent if no check was run.
    #[serde(skip)]
    pub(crate) seen: Option<Seen>,
}

/// What a task's checks have seen: the ledger up to a line, and what their own sessions did.
pub(crate) struct Seen {
    seq: u64,
    sessions: Vec<String>,
}

impl Seen {
    /// One of the task's files that something else has changed since.
    pub fn missed(&self, locked: &Locked, task: PlanId) -> Result<Option<RelPath>> {
        let changes = locked.task_changes(task, self.seq)?.into_iter();
        let others = changes.filter(|it| !self.sessions.contains(&it.session));
        Ok(others.filter_map(|it| it.path).find(|path| task_of_note(path).is_none()))
    }
}

/// Nothing is writable after the last phase, so that one ends only if the plan's own checks pass too.
pub(crate) fn commands<'a>(standing: &'a Standing, goal: &Goal) -> Vec<&'a String> {
    let mut commands: Vec<_> = standing.phase().iter().flat_map(|phase| &phase.checks).collect();
    if *goal == Goal::Close || standing.phases_left().count() == 1 {
        let more: Vec<_> =
            standing.plan().checks.iter().filter(|it| !commands.contains(it)).collect();
        commands.extend(more);
    }
    commands
}

fn require_ready(standing: &Standing, goal: &Goal, has_approver: bool) -> Result<()> {
    let (id, open) = (standing.id(), standing.phase().map(|phase| &phase.name));
    let Goal::Phase(named) = goal else {
        if let Some(open) = open.filter(|_| standing.phases_left().count() > 1) {
            let reason = format!("The phase `{open}` is open, and it is not the last.");
            let hint = "End each phase with `kaizafs checkpoint --phase-done`. To give the task \
                        up, an approver runs `kaizafs plan revoke ID`.";
            return Err(Refusal::new(Code::PhaseNotDone, reason, hint).under(id).into());
        }
        if !has_approver && !standing.device_may_close() {
            let reason = format!("Closing a task at {} needs an approver.", standing.level);
            let hint =
                format!("Ask one to run `kaizafs plan close {}` in another terminal.", id.short());
            return Err(Refusal::new(Code::RoleViolation, reason, hint).under(id).into());
        }
        return Ok(());
    };
    standing.require_active(Timestamp::now())?;
    let fault = match (open, named) {
        (Some(open), Some(named)) if open != named => {
            return Err(Error::input(format!("the open phase is `{open}`, not `{named}`")));
        }
        (Some(_), _) => return Ok(()),
        (None, _) if standing.plan().phases.is_empty() => {
            format!("plan {} has no phases", id.short())
        }
        (None, _) => format!("every phase of plan {} is done", id.short()),
    };
    Err(InputError::new(fault).hint("`kaizafs plan close` ends the task.").into())
}

/// The device signs, unless an approver is given. Closing what has ended changes nothing.
pub fn finish(
    workspace: &Workspace,
    standing: &Standing,
    goal: &Goal,
    approver: Option<&Signer>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Finished> {
    // It also keeps a check from asking for itself without end.
    let turn = open_private(&workspace.store().path(format!("locks/checks-{}", standing.task())))?;
    if turn.try_lock().is_err() {
        let (reason, hint) = ("The task's checks are running already.", "Wait for them to end.");
        return Err(Refusal::new(Code::SessionLocked, reason, hint).under(standing.id()).into());
    }
    let (mut checkpoint, mut checks, mut error, mut seen) = (None, Vec::new(), None, None);
    let mut work = || {
        let (law, seq) = workspace.lock().map(|locked| (locked.law(), locked.head().seq))?;
        let now = law.state.current(standing.id()).unwrap_or(standing);
        if *goal == Goal::Close && now.ending.is_some() {
            return Ok(());
        }
        require_unmoved(standing, now)?;
        require_ready(standing, goal, approver.is_some())?;
        workspace.verify_task(standing)?;
        workspace.require_no_drift(standing)?;

        let ran = commands(standing, goal).into_iter();
        let ran = ran.map(|command| check_runner::run(workspace, standing, command, is_cancelled));
        let (results, sessions): (Vec<_>, Vec<_>) =
            ran.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        checks.extend(results.iter().map(|result| Ran::of(workspace, result)));
        if standing.is_task() {
            let occasion = if *goal == Goal::Close { Occasion::Close } else { Occasion::Phase };
            checkpoint = Some(workspace.checkpoint(standing.task(), occasion, results, None)?.id);
        }
        let signer = approver.unwrap_or(workspace.device_signer());
        seen = (!checks.is_empty()).then_some(Seen { seq, sessions });
        let is_unchanged = |locked: &Locked| require_unchanged(locked, standing, seen.as_ref());
        let ended = require_passed(workspace, standing, &checks)
            .and_then(|()| sign(workspace, signer, standing, goal, checkpoint, &is_unchanged));
        match ended {
            Err(Error::Refused(refusal)) => error = Some(*refusal),
            other => other?,
        }
        Ok::<_, Error>(())
    };
    // Closing it would not do while a child that another thread has forked still shares it.
    work().and(turn.unlock().map_err(Error::from))?;
    Ok(Finished { task: Task::of(workspace, standing)?, checkpoint, checks, error, seen })
}

fn require_passed(workspace: &Workspace, standing: &Standing, checks: &[Ran]) -> Result<()> {
    if standing.level == Level::L0 || checks.is_empty() {
        return Ok(());
    }
    if let Some(failed) = checks.iter().find(|check| !check.passed) {
        let reason = format!("The check `{}` {}.", failed.command, failed.verdict());
        let hint = "Mend what it reports, and ask again.";
        return Err(Refusal::new(Code::CheckFailed, reason, hint).under(standing.id()).into());
    }
    workspace.verify_task(standing)?;
    workspace.require_no_drift(standing)
}

/// No change that the checks have not seen may have landed, or have been promised that it will.
fn require_unchanged(locked: &Locked, standing: &Standing, seen: Option<&Seen>) -> Result<()> {
    if !gate::end_is_final(standing) {
        return Ok(());
    }
    let task = standing.task();
    let refuse = |path, reason: &str, hint: &str| {
        Err(Refusal::new(Code::WriteConflict, reason, hint).at(&path).under(standing.id()).into())
    };
    if let Some(path) = seen.map(|seen| seen.missed(locked, task)).transpose()?.flatten() {
        let reason = "It changed after the checks began, so they say nothing of it.";
        return refuse(path, reason, "Ask again, and let the files be meanwhile.");
    }
    if let Some(path) = locked.promised_under(task)? {
        let reason = "A save of it has been accepted, and has not landed yet.";
        return refuse(path, reason, "Ask again once its writer has closed it.");
    }
    Ok(())
}

pub(crate) fn require_unmoved(then: &Standing, now: &Standing) -> Result<()> {
    if (then.id(), then.phase(), then.level) == (now.id(), now.phase(), now.level) {
        return Ok(());
    }
    let reason = "The task's plan, phase or level has changed meanwhile.";
    Err(Refusal::new(Code::WriteConflict, reason, "See `kaizafs plan show`, and ask again.")
        .under(now.id())
        .into())
}

/// Closing a task in its last phase ends that too.
fn sign(
    workspace: &Workspace,
    signer: &Signer,
    standing: &Standing,
    goal: &Goal,
    checkpoint: Option<Digest>,
    holds: &dyn Fn(&Locked) -> Result<()>,
) -> Result<()> {
    let plan = standing.id();
    if let Some((phase, checkpoint)) = standing.phase().zip(checkpoint) {
        let decide = |law: &gate::Law, _| {
            require_unmoved(standing, law.state.current(plan).unwrap_or(standing))?;
            Ok(Some(Act::FinishPhase { plan, phase: phase.name.clone(), checkpoint }))
        };
        workspace.sign_if(signer, None, decide, holds)?;
    }
    if *goal == Goal::Close {
        let decide = |law: &gate::Law, _| {
            let now = law.state.current(plan).unwrap_or(standing);
            if now.id() != plan {
                require_unmoved(standing, now)?;
            }
            Ok(now.ending.is_none().then_some(Act::Close { plan }))
        };
        workspace.sign_if(signer, None, decide, holds)?;
    }
    Ok(())
}
