//! Finishing a phase or a whole task: runs its checks, records their results in a checkpoint, and
//! signs the statement that ends it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::check_runner::{self, CheckReport};
use crate::gate;
use crate::history::Task;
use crate::ledger::{Act, Occasion, open_private};
use crate::policy::task_of_note;
use crate::sign::Signer;
use crate::state::Standing;
use crate::types::{
    Code, Digest, Error, InputError, Level, PlanId, Refusal, RelPath, Result, SessionId,
};
use crate::workspace::{Locked, Workspace, promised_under};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Goal {
    /// End the open phase. If it is named, asking twice cannot end the next one too.
    Phase(Option<String>),
    /// Close the task.
    Close,
}

/// A request to finish. Without an id it is about the only open task.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finish {
    pub id: Option<String>,
    pub goal: Goal,
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// The task as it stands afterwards.
    pub task: Task,
    /// The checkpoint that has the checks' results.
    pub checkpoint: Option<Digest>,
    pub checks: Vec<CheckReport>,
    /// Why it has not ended, though its checks were run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Refusal>,
    /// Absent if no check was run.
    #[serde(skip)]
    pub(crate) seen: Option<Checked>,
}

/// What a task's checks ran on: the ledger up to a line, and what their own sessions changed.
pub struct Checked {
    seq: u64,
    sessions: Vec<SessionId>,
}

impl Checked {
    /// One of the task's files that something other than the checks has changed since, if any.
    pub fn missed(
        &self,
        workspace: &Workspace,
        locked: &Locked,
        task: PlanId,
    ) -> Result<Option<RelPath>> {
        let changes = workspace.checkpoints.task_changes_under(locked, task, self.seq)?.into_iter();
        let others = changes.filter(|it| !self.sessions.contains(&it.session) && !it.is_output());
        Ok(others.filter_map(|it| it.path).find(|path| task_of_note(path).is_none()))
    }
}

/// The checks that are due: the open phase's, and at the end the plan's own. Nothing is writable
/// after the last phase, so that phase has to pass the plan's checks too.
pub fn commands<'a>(standing: &'a Standing, goal: &Goal) -> Vec<&'a String> {
    let mut commands: Vec<_> = standing.phase().iter().flat_map(|phase| &phase.checks).collect();
    if *goal == Goal::Close || standing.phases_left().count() == 1 {
        let more: Vec<_> =
            standing.plan().checks.iter().filter(|it| !commands.contains(it)).collect();
        commands.extend(more);
    }
    commands
}

/// Refuses a goal that the task is not at: a close with phases left or without the approver that it
/// needs, or a phase that is not open.
fn require_ready(standing: &Standing, goal: &Goal, has_approver: bool) -> Result<()> {
    let id = standing.id();
    let open = standing.phase().map(|phase| &phase.name);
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

/// Runs the checks and, if they pass, signs for the goal: with the approver's key if one is given,
/// or else with the device's. Closing a task that has ended changes nothing.
pub fn finish(
    workspace: &std::sync::Arc<Workspace>,
    standing: &Standing,
    goal: &Goal,
    approver: Option<&Signer>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Finished> {
    // One run of a task's checks at a time. This also stops a check that asks for itself.
    let lock = open_private(&workspace.store().checks_lock_file(standing.task()))?;
    if lock.try_lock().is_err() {
        let reason = "The task's checks are running already.";
        let refusal = Refusal::new(Code::SessionLocked, reason, "Wait for them to end.");
        return Err(refusal.under(standing.id()).into());
    }
    let finished = check_and_sign(workspace, standing, goal, approver, is_cancelled);
    // Closing the file would not unlock it while a child that another thread has forked shares it.
    let unlocked = lock.unlock();
    let finished = finished?;
    unlocked?;
    Ok(finished)
}

fn check_and_sign(
    workspace: &std::sync::Arc<Workspace>,
    standing: &Standing,
    goal: &Goal,
    approver: Option<&Signer>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Finished> {
    let (context, seq) =
        workspace.ledger.lock().map(|locked| (locked.context(), locked.head().seq))?;
    let now = context.state.current(standing.id()).unwrap_or(standing);
    if *goal == Goal::Close && now.ending.is_some() {
        let task = Task::of(workspace, standing)?;
        return Ok(Finished {
            task,
            checkpoint: None,
            checks: Vec::new(),
            error: None,
            seen: None,
        });
    }
    require_unmoved(standing, now)?;
    require_ready(standing, goal, approver.is_some())?;
    workspace.drift_lock.verify_task(standing)?;
    workspace.drift_lock.require_no_drift(standing)?;

    let mut results = Vec::new();
    let mut sessions = Vec::new();
    for command in commands(standing, goal) {
        let (result, session) = check_runner::run(workspace, standing, command, is_cancelled)?;
        results.push(result);
        sessions.push(session);
    }
    let checks: Vec<_> = results.iter().map(|result| CheckReport::of(workspace, result)).collect();
    let mut checkpoint = None;
    if standing.is_task() {
        let occasion = if *goal == Goal::Close { Occasion::Close } else { Occasion::Phase };
        checkpoint =
            Some(workspace.checkpoints.record(standing.task(), occasion, results, None)?.id);
    }

    let signer = approver.unwrap_or(workspace.ledger.device_signer());
    let seen = (!checks.is_empty()).then_some(Checked { seq, sessions });
    let is_unchanged =
        |locked: &Locked| require_unchanged(workspace, locked, standing, seen.as_ref());
    let ended = require_passed(workspace, standing, &checks)
        .and_then(|()| sign(workspace, signer, standing, goal, checkpoint, &is_unchanged));
    let error = match ended {
        Ok(()) => None,
        Err(Error::Refused(refusal)) => Some(*refusal),
        Err(error) => return Err(error),
    };
    Ok(Finished { task: Task::of(workspace, standing)?, checkpoint, checks, error, seen })
}

/// Refuses if a check failed, or if there was drift while they ran. At L0 checks stop nothing.
fn require_passed(
    workspace: &Workspace,
    standing: &Standing,
    checks: &[CheckReport],
) -> Result<()> {
    if standing.level == Level::L0 || checks.is_empty() {
        return Ok(());
    }
    if let Some(failed) = checks.iter().find(|check| !check.passed) {
        let reason = format!("The check `{}` {}.", failed.command, failed.verdict());
        let hint = "Mend what it reports, and ask again.";
        return Err(Refusal::new(Code::CheckFailed, reason, hint).under(standing.id()).into());
    }
    workspace.drift_lock.verify_task(standing)?;
    workspace.drift_lock.require_no_drift(standing)
}

/// Refuses if a change that the checks did not see has landed, or has been accepted and is about
/// to.
fn require_unchanged(
    workspace: &Workspace,
    locked: &Locked,
    standing: &Standing,
    seen: Option<&Checked>,
) -> Result<()> {
    if !gate::end_is_final(standing) {
        return Ok(());
    }
    let task = standing.task();
    let refuse = |path, reason: &str, hint: &str| {
        Err(Refusal::new(Code::WriteConflict, reason, hint).at(&path).under(standing.id()).into())
    };
    if let Some(path) = seen.map(|seen| seen.missed(workspace, locked, task)).transpose()?.flatten()
    {
        let reason = "It changed after the checks began, so they say nothing of it.";
        return refuse(path, reason, "Ask again, and let the files be meanwhile.");
    }
    if let Some(path) = promised_under(workspace.store(), locked, task)? {
        let reason = "A save of it has been accepted, and has not landed yet.";
        return refuse(path, reason, "Ask again once its writer has closed it.");
    }
    Ok(())
}

/// Refuses if the task's plan, phase or level is no longer what it was.
pub fn require_unmoved(then: &Standing, now: &Standing) -> Result<()> {
    if (then.id(), then.phase(), then.level) == (now.id(), now.phase(), now.level) {
        return Ok(());
    }
    let reason = "The task's plan, phase or level has changed meanwhile.";
    Err(Refusal::new(Code::WriteConflict, reason, "See `kaizafs plan show`, and ask again.")
        .under(now.id())
        .into())
}

/// Signs the end of the open phase, if there is one, and then the close if that is the goal.
/// `precondition` is checked under the ledger's lock.
fn sign(
    workspace: &Workspace,
    signer: &Signer,
    standing: &Standing,
    goal: &Goal,
    checkpoint: Option<Digest>,
    precondition: &dyn Fn(&Locked) -> Result<()>,
) -> Result<()> {
    let plan = standing.id();
    if let Some((phase, checkpoint)) = standing.phase().zip(checkpoint) {
        let decide = |context: &gate::GateContext, _| {
            require_unmoved(standing, context.state.current(plan).unwrap_or(standing))?;
            Ok(Some(Act::FinishPhase { plan, phase: phase.name.clone(), checkpoint }))
        };
        workspace.signing.sign_if(signer, None, decide, precondition)?;
    }
    if *goal == Goal::Close {
        let decide = |context: &gate::GateContext, _| {
            let now = context.state.current(plan).unwrap_or(standing);
            if now.id() != plan {
                require_unmoved(standing, now)?;
            }
            Ok(now.ending.is_none().then_some(Act::Close { plan }))
        };
        workspace.signing.sign_if(signer, None, decide, precondition)?;
    }
    Ok(())
}
