//! What `doctor` finds wrong with the locks of the open tasks.

use super::lock::is_restored;
use crate::ledger::Handoff;
use crate::workspace::Workspace;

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
                if *holder == state.device && !is_restored(workspace, standing).ok()? =>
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
