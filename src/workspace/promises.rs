//! Saves that `close` has accepted and that have not landed, as the end of a phase must know them.
//!
//! A promise is made under the ledger's lock, and so is the statement that ends a phase or a task.
//! So either the statement finds the promise in a journal, or the save is judged after it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::journal::{self, Accepted, Note, Record, Slot};
use super::land::outdated;
use super::{Locked, Workspace};
use crate::gate::Permit;
use crate::types::{PlanId, RelPath, Result};

impl Workspace {
    /// Journals a verdict. `permit` is as the gates gave it.
    pub(super) fn promise(
        &self,
        slot: &mut Slot,
        permit: &Permit,
        accepted: Accepted,
    ) -> Result<()> {
        let is_bound = permit.bound_to(&self.law.read()).is_some();
        let locked = is_bound.then(|| self.lock()).transpose()?;
        if locked.as_ref().is_some_and(|locked| !permit.is_current(&locked.law())) {
            return Err(outdated());
        }
        Ok(slot.note(&Note::Accepted(accepted.into()))?)
    }
}

/// A session may end at any moment, and its directory with it.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn children(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect();
    Ok(unless_gone(list())?.unwrap_or_default())
}

impl Locked<'_> {
    /// A path with such a save under the task, in any session, running or crashed.
    pub fn promised_under(&self, task: PlanId) -> io::Result<Option<RelPath>> {
        let law = self.law();
        let is_slot = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(journal::PREFIX.as_bytes())
        };
        for session in children(&self.workspace.store().path("sessions"))? {
            for slot in children(&session)?.into_iter().filter(is_slot) {
                for record in unless_gone(journal::records(&slot))?.into_iter().flatten() {
                    if let Record::Note(Note::Accepted(accepted)) = record?
                        && !accepted.is_unwritten
                        && accepted.permit.bound_to(&law).is_some_and(|it| it.task() == task)
                    {
                        return Ok(Some(accepted.permit.path().clone()));
                    }
                }
            }
        }
        Ok(None)
    }
}
