//! Asking for a phase or a task to be finished, and waiting for its checks.

use std::thread;
use std::time::{Duration, Instant};

use super::finish::{Finish, Finished, Goal, finish};
use super::jobs::Poll;
use super::select;
use crate::ops::{Asked, Grant, Invocation};
use crate::types::{Error, Level, Result};
use crate::workspace::Caller;

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Finish {
    /// Finishes for an agent: in its session, and with no approver's key. Returns `None` if
    /// `gives_up` says so first. The checks then go on, and the same request takes up the wait.
    pub fn in_session(
        self,
        invocation: &Invocation,
        grant: &Grant,
        gives_up: &dyn Fn() -> bool,
    ) -> Result<Option<Finished>> {
        let began = Instant::now();
        let mut is_first = true;
        loop {
            let poll = Poll { finish: self.clone(), is_first: std::mem::take(&mut is_first) };
            match invocation.ask_with(grant, poll)? {
                None if !gives_up() => thread::sleep(LONGEST_PAUSE.min(began.elapsed() / 8)),
                answer => return Ok(answer),
            }
        }
    }

    /// Finishes for a command. Outside a sandbox it signs with an approver's key, where the task's
    /// level calls for one.
    pub fn for_command(self, invocation: &Invocation) -> Result<Finished> {
        let is_for_approver = || {
            let task = invocation.ask(select::Show { id: self.id.clone() })?;
            Ok::<_, Error>(
                self.goal == Goal::Close && task.level >= Level::L2 && invocation.site().is_ok(),
            )
        };
        if invocation.is_mounted() && !is_for_approver()? {
            let finished = self.in_session(invocation, &Grant::default(), &|| false)?;
            return finished.ok_or_else(|| Error::Failed("the session gave no answer".into()));
        }
        let workspace = invocation.workspace()?;
        let caller = &Caller::this_process();
        let id = invocation.ask(select::Show { id: self.id })?.plan.to_string();
        let standing = select::pick_own(&Asked::directly(workspace, caller), Some(&id))?;
        let needs_approver =
            self.goal == Goal::Close && (!standing.device_may_close() || invocation.key.is_some());
        let approver = needs_approver.then(|| invocation.signer()).transpose()?;
        finish(workspace, &standing, &self.goal, approver.as_ref(), &|| false)
    }
}
