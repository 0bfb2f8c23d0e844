//! Which task a command is about, and how it stands.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gate;
use crate::history::Task;
use crate::ops::{Asked, Request, plans};
use crate::state::Standing;
use crate::types::{InputError, Result};
use crate::workspace::{Caller, Workspace};

const MOST_LISTED: usize = 20;

/// The open tasks that a command without an id could mean, oldest first. In a session they are
/// those that it was started with or cites; failing any, those that it may use.
fn open(asked: &Asked) -> Result<Vec<Standing>> {
    let context = asked.workspace.context()?;
    let now = Timestamp::now();
    let mut tasks: Vec<_> = context.state.open_tasks(now).cloned().collect();
    if let Some(session) = asked.session {
        let writer = session.writer();
        tasks.retain(|it| gate::usable(&context.state, writer, it.id(), now).is_ok());
        let claimed = session.citations()?.into_values().chain(writer.plans.iter().copied());
        let claimed: Vec<_> = claimed.filter_map(|id| context.state.plans.get(&id)).collect();
        let is_claimed = |it: &Standing| claimed.iter().any(|own| own.task() == it.task());
        if !writer.confined && tasks.iter().any(is_claimed) {
            tasks.retain(is_claimed);
        }
    }
    tasks.sort_by_key(|it| it.approval.time);
    Ok(tasks)
}

/// The plan that now stands for the one named, or else for the one open task. With several, the
/// error lists them and asks for an id.
pub fn pick(asked: &Asked, id: Option<&str>) -> Result<Standing> {
    if let Some(id) = id {
        return plans::current(asked.workspace, id);
    }
    let mut tasks = open(asked)?;
    if tasks.len() > 1 {
        let name = |it: &Standing| format!("{} ({})", it.id().short(), it.plan().purpose);
        let mut names: Vec<_> = tasks.iter().rev().take(MOST_LISTED).map(name).collect();
        names.extend((tasks.len() > MOST_LISTED).then(|| "and more".into()));
        let cause = format!("{} tasks are open: {}", tasks.len(), names.join(", "));
        return Err(InputError::new(cause).hint("Which one? Give its id.").into());
    }
    let none = InputError::new("no task is open here").hint("`kaizafs plan list` shows the plans.");
    Ok(tasks.pop().ok_or(none)?)
}

/// Like [`pick`], for a caller who is to record or end something, and so must be able to write
/// under the plan.
pub fn pick_own(asked: &Asked, id: Option<&str>) -> Result<Standing> {
    let standing = pick(asked, id)?;
    let context = asked.workspace.context()?;
    gate::open_for_writes(&context)?;
    if standing.ending.is_none() {
        gate::require_admitted(&context.state)?;
        gate::require_lock(&context.state, &standing)?;
    }
    if let Some(writer) = asked.session.map(|session| session.writer()) {
        if !writer.role.may_write() {
            return Err(gate::role_violation(writer.role, "record or end a task's work").into());
        }
        if standing.ending.is_none() {
            gate::usable(&context.state, writer, standing.id(), Timestamp::now())?;
        }
    }
    Ok(standing)
}

/// Asks for the tasks that [`open`] gives.
#[derive(Serialize, Deserialize)]
pub struct List;

impl Request for List {
    const NAME: &'static str = "task list";
    type Answer = Vec<Task>;

    fn answer(self, asked: &Asked) -> Result<Vec<Task>> {
        open(asked)?.iter().map(|it| Task::of(asked.workspace, it)).collect()
    }
}

/// Every open task of the workspace, oldest first.
pub fn all(workspace: &Workspace) -> Result<Vec<Task>> {
    List.answer(&Asked::directly(workspace, &Caller::this_process()))
}

/// Asks for the task that [`pick`] gives.
#[derive(Serialize, Deserialize)]
pub struct Show {
    pub id: Option<String>,
}

impl Request for Show {
    const NAME: &'static str = "task show";
    type Answer = Task;

    fn answer(self, asked: &Asked) -> Result<Task> {
        Task::of(asked.workspace, &pick(asked, self.id.as_deref())?)
    }
}
