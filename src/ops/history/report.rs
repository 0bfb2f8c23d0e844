//! `report`: sums up a plan or a range of commits, against a ledger that has just been verified.

use crate::history::{self, Progress, Report};
use crate::types::{PlanId, Result};
use crate::workspace::Workspace;

/// What a report is about.
pub enum Subject {
    Plan(PlanId),
    /// A range of commits, as git writes it.
    Commits(String),
}

pub fn report(workspace: &Workspace, subject: &Subject, progress: Progress) -> Result<Report> {
    let verified = history::verify_with(workspace, false, progress)?.ok;
    // Drift is recorded in the ledger, so a damaged one is left alone.
    if verified {
        workspace.signing.scan_for_drift(None)?;
    }
    let report = match subject {
        Subject::Plan(id) => history::report_plan(workspace, *id)?,
        Subject::Commits(range) => {
            history::report_range(workspace, &history::explain(workspace, range, progress)?)?
        }
    };
    Ok(Report { verified, ..report })
}
