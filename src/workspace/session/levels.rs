//! What a task's level adds to a session's work.

use jiff::Timestamp;

use super::Session;
use super::draft::Phase;
use super::overlay::Entered;
use crate::gate::{self, Admission, Law};
use crate::policy::task_of_note;
use crate::types::{Error, Level, RelPath, Result};

impl Session {
    /// At its start, those that it could write under.
    pub(super) fn verify_tasks(&self) -> Result<()> {
        let (law, now) = (self.workspace.law()?, Timestamp::now());
        self.workspace.verify_tasks(|standing| {
            standing.level >= Level::L2
                && self.writer.role.may_write()
                && gate::usable(&law.state, &self.writer, standing.id(), now).is_ok()
        })
    }

    /// A task that drift has locked can still say so in its notes.
    pub(super) fn unless_drifted(
        &self,
        law: &Law,
        admission: Admission,
        path: &RelPath,
    ) -> Result<Admission> {
        let standing = admission.plan().and_then(|plan| law.state.plans.get(&plan));
        let guarded = standing.filter(|it| it.level >= Level::L2 && task_of_note(path).is_none());
        match guarded.map(|standing| self.workspace.require_no_drift(standing)) {
            Some(Err(Error::Refused(refusal))) => Err(refusal.at(path).into()),
            Some(Err(error)) => Err(error),
            _ => Ok(admission),
        }
    }

    /// At L3 an accepted save lands before `close` returns. An unwritten one may only be beginning.
    pub(super) fn land_if_strict(&self, file: &mut Entered) -> Result<()> {
        let draft = file.draft.as_ref().filter(|it| it.has_verdict() && !it.is_unwritten());
        let Some(Phase::Accepted(Some(permit))) = draft.map(|draft| &draft.phase) else {
            return Ok(());
        };
        let law = self.workspace.law.read().clone();
        let standing = permit.plan().and_then(|plan| law.state.current(plan));
        if file.nameless || standing.is_none_or(|it| it.level < Level::L3) {
            return Ok(());
        }
        self.land(file, false)?;
        // Landing has done both, but could tell no one if the disk failed.
        self.workspace.seal_now()?;
        self.sync_landing(&file.path)
    }
}
