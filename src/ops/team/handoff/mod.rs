//! Passing a task, its lock and its uncommitted work from one device to another.

mod gather;
mod give;
mod take;
mod work;

use std::fmt::Write;

pub use give::{HandedOff, hand_off};
pub use take::{Resumed, resume};

use crate::ledger::Handoff;
use crate::ops::{Asked, Invocation, task};
use crate::state::{Standing, TaskLock};
use crate::types::{Result, printable};
use crate::workspace::{Caller, Workspace};

fn pick(invocation: &Invocation, id: Option<&str>) -> Result<Standing> {
    let asked = Asked {
        workspace: invocation.workspace()?,
        session: None,
        caller: &Caller::this_process(),
    };
    task::pick(&asked, id)
}

/// The task as it stands now, which a sync may have changed, and its lock.
fn current(workspace: &Workspace, standing: &Standing) -> Result<(Standing, TaskLock)> {
    let state = &workspace.law()?.state;
    crate::gate::require_admitted(state)?;
    let standing = state.current(standing.id()).unwrap_or(standing);
    standing.require_active(jiff::Timestamp::now())?;
    Ok((standing.clone(), state.term.locks.get(&standing.task()).cloned().unwrap_or_default()))
}

/// The record in Markdown, safe for a terminal.
pub fn readable(record: &Handoff) -> String {
    let Handoff { plan, device, time, checkpoint, base, .. } = record;
    let or_none = |text: Option<String>| text.map_or("none".into(), printable);
    let mut text = format!(
        "# Handoff: {}\n\n- Plan: {plan}\n- From device: {}, at {time:.0}\n- Checkpoint: {checkpoint}\n- Predecessor: {}\n- Base commit: {}\n- Open phase: {}\n",
        printable(&record.purpose),
        printable(device),
        or_none(record.predecessor.map(|it| it.to_string())),
        printable(base),
        or_none(record.phase.clone()),
    );
    let files = record.files.iter().filter(|(_, version)| !version.is_some_and(|it| it.is_dir()));
    let file = |(path, version): (_, &Option<_>)| {
        format!("{path}{}", if version.is_some() { "" } else { " (removed)" })
    };
    let sections: [(_, Vec<_>); 4] = [
        ("Message", record.message.iter().flat_map(|it| it.lines()).map(printable).collect()),
        ("Outstanding", record.outstanding.iter().map(printable).collect()),
        ("Uncommitted", files.map(file).collect()),
        (
            "Left on that device",
            record
                .withheld
                .iter()
                .map(|(path, why)| format!("{path}: {}", printable(why)))
                .collect(),
        ),
    ];
    for (title, items) in sections.iter().filter(|(_, items)| !items.is_empty()) {
        let _ = write!(text, "\n## {title}\n\n- {}\n", items.join("\n- "));
    }
    text
}

/// What `doctor` finds wrong with the locks of the open tasks: a cause, and its mend.
pub(crate) fn fault(workspace: &Workspace) -> Option<(String, String)> {
    let (state, now) = (&workspace.law().ok()?.state, jiff::Timestamp::now());
    state.open_tasks(now).find_map(|standing| {
        let (lock, id) = (state.term.locks.get(&standing.task())?, standing.id().short());
        let record =
            lock.handoff.map(|digest| workspace.store().json::<Handoff>(&digest)).transpose();
        let days = |record: &Handoff| (now.as_second() - record.time.as_second()) / 86_400;
        let (cause, command) = match (&lock.holder, record) {
            (_, Err(error)) => (error.to_string(), "verify".to_owned()),
            (Some(holder), _) if !state.term.devices.contains_key(holder) => (
                format!("device {holder} holds it, and has been removed"),
                format!("resume {id} --break-lock"),
            ),
            (Some(holder), _)
                if *holder == state.device && !take::is_restored(workspace, standing).ok()? =>
            {
                ("its resumption did not finish".into(), format!("resume {id}"))
            }
            (None, Ok(Some(record)))
                if days(&record) >= i64::from(state.policy.stale_task_days) =>
            {
                (
                    format!("nobody has resumed its handoff for {} days", days(&record)),
                    format!("resume {id}"),
                )
            }
            _ => return None,
        };
        Some((format!("task {id}: {cause}"), format!("Run `kaizafs {command}`.")))
    })
}
