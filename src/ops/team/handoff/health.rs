//! What `doctor` finds wrong with the locks of the open tasks.

use super::lock::is_restored;
use crate::ledger::Handoff;
use crate::ops::diagnosis::Diagnosis;
use crate::ops::task::health::stale_days;
use crate::workspace::Workspace;

/// The first lock of an open task that needs someone to act.
pub fn fault(workspace: &Workspace) -> Option<Diagnosis> {
    let state = &workspace.context().ok()?.state;
    let now = jiff::Timestamp::now();
    state.open_tasks(now).find_map(|standing| {
        let lock = state.term.locks.get(&standing.task())?;
        let id = standing.id().short();
        let record = lock.handoff.map(|digest| workspace.store().json::<Handoff>(&digest));
        let (cause, command) = match (&lock.holder, record.transpose()) {
            (_, Err(error)) => (error.to_string(), "verify".to_owned()),
            (Some(holder), _) if !state.term.devices.contains_key(holder) => (
                format!("device {holder} holds it, and has been removed"),
                format!("resume {id} --break-lock"),
            ),
            (Some(holder), _)
                if *holder == state.device && !is_restored(workspace, standing).ok()? =>
            {
                ("its resumption did not finish".into(), format!("resume {id}"))
            }
            (None, Ok(Some(record))) => {
                let days = stale_days(state, record.time)?;
                (format!("nobody has resumed its handoff for {days} days"), format!("resume {id}"))
            }
            _ => return None,
        };
        Some(Diagnosis::new(format!("task {id}: {cause}"), format!("Run `kaizafs {command}`.")))
    })
}
