//! The checks that a session runs for those who ask it.
//!
//! Checks take long, and a request that waited for them could not be interrupted. So it is
//! answered with nothing while they run, and its sender repeats it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::finish::{Finish, Finished, commands, finish, require_unmoved};
use super::select;
use crate::ops::{Asked, Request};
use crate::state::Standing;
use crate::types::{Code, Error, Refusal, Result};
use crate::workspace::{ExitWatch, Workspace};

#[derive(Serialize, Deserialize)]
pub(crate) struct Poll {
    pub finish: Finish,
    /// Its sender begins to wait, or to wait again.
    pub is_first: bool,
}

struct Job {
    thread: JoinHandle<Result<Finished>>,
    sender: Arc<Option<ExitWatch>>,
    standing: Standing,
    /// Its sender gave up waiting, and has asked anew.
    is_taken_up: bool,
}

/// By the process that asked, and what it asked for.
static JOBS: LazyLock<Mutex<HashMap<(u32, Finish), Job>>> = LazyLock::new(Mutex::default);

fn has_gone(sender: &Option<ExitWatch>) -> bool {
    sender.as_ref().is_some_and(ExitWatch::has_ended)
}

impl Request for Poll {
    const NAME: &'static str = "finish";
    type Answer = Option<Finished>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let key = (asked.caller.process().pid, self.finish.clone());
        let mut jobs = JOBS.lock();
        jobs.retain(|_, job| !has_gone(&job.sender));
        if let Some(mut job) = jobs.remove(&key) {
            job.is_taken_up |= self.is_first;
            if !job.thread.is_finished() {
                jobs.insert(key, job);
                return Ok(None);
            }
            let failed = |_| Error::Failed("the thread that ran the checks failed".into());
            let result = job.thread.join().map_err(failed)?;
            if !(job.is_taken_up && is_stale(asked.workspace, &job.standing, &result)?) {
                return result.map(Some);
            }
        }
        jobs.insert(key, start(asked, self.finish)?);
        Ok(None)
    }
}

/// Whether it is a refusal that may no longer hold. What has been signed is never done twice.
fn is_stale(workspace: &Workspace, then: &Standing, result: &Result<Finished>) -> Result<bool> {
    let (refusal, seen) = match result {
        Ok(Finished { error: Some(refusal), seen, .. }) => (refusal, seen),
        other => return Ok(matches!(other, Err(Error::Refused(_)))),
    };
    let Some(seen) = seen.as_ref().filter(|_| refusal.code == Code::CheckFailed) else {
        return Ok(true);
    };
    let locked = workspace.ledger.lock()?;
    let has_moved = locked
        .context()
        .state
        .current(then.id())
        .is_some_and(|now| require_unmoved(then, now).is_err());
    Ok(has_moved || seen.missed(workspace, &locked, then.task())?.is_some())
}

fn start(asked: &Asked, Finish { id, goal }: Finish) -> Result<Job> {
    let standing = select::pick_own(asked, id.as_deref())?;
    // They would run as the mount's owner, who may be root.
    if !asked.is_by_owner() && !commands(&standing, &goal).is_empty() {
        let reason = "Only the user who made this mount can have it run checks.";
        let hint = "Ask that user to run the command.";
        return Err(Refusal::new(Code::RoleViolation, reason, hint).under(standing.id()).into());
    }
    let session = asked.in_session()?;
    session.land_for_checks();
    let workspace = session.workspace.clone();
    let sender = Arc::new(asked.caller.process().watch_exit());
    let watched = sender.clone();
    let task = standing.clone();
    let work = move || finish(&workspace, &task, &goal, None, &|| has_gone(&watched));
    let thread = thread::Builder::new().name("finish".into()).spawn(work)?;
    Ok(Job { thread, sender, standing, is_taken_up: false })
}
