//! Promises: saves that `close` has accepted and that have not landed. A phase's end must see them.
//!
//! A promise is made under the ledger's lock, and so is the statement that ends a phase or a task.
//! So either the statement finds the promise in a journal, or the save is judged after it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::errors::outdated;
use crate::gate::Permit;
use crate::ledger::Store;
use crate::types::{PlanId, RelPath, Result};
use crate::workspace::recording::{Ledger, Locked};
use crate::workspace::storage::journal::{self, Accepted, Note, Record, Records, Slot};

/// Journals an accepted save, so that it lands even after a crash. Fails as outdated if the save
/// must not outlast its task and the state has moved on. `permit` must not be promised yet.
pub fn promise(
    ledger: &Ledger,
    slot: &mut Slot,
    permit: &Permit,
    accepted: Accepted,
) -> Result<()> {
    let is_bound = permit.receipt().bound_to(&ledger.known_context()).is_some();
    let locked = is_bound.then(|| ledger.lock()).transpose()?;
    if locked.as_ref().is_some_and(|locked| !permit.is_current(&locked.context())) {
        return Err(outdated());
    }
    Ok(slot.note(&Note::Accepted(accepted.into()))?)
}

/// Gives `None` for a file that a running session removes or rewrites while it is being read.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidData) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn children(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect();
    Ok(unless_gone(list())?.unwrap_or_default())
}

/// Finds a path with a promised save under the task, in any session, running or crashed.
pub fn promised_under(store: &Store, locked: &Locked, task: PlanId) -> io::Result<Option<RelPath>> {
    let context = locked.context();
    for session in children(&store.sessions_dir())? {
        for slot in children(&session)?.into_iter().filter(|file| journal::is_slot(file)) {
            for record in unless_gone(Records::open(&slot))?.into_iter().flatten() {
                let Some(record) = unless_gone(record)? else { break };
                if let Record::Note(Note::Accepted(accepted)) = record
                    && !accepted.is_unwritten
                    && accepted.permit.bound_to(&context).is_some_and(|it| it.task() == task)
                {
                    return Ok(Some(accepted.permit.path().clone()));
                }
            }
        }
    }
    Ok(None)
}
