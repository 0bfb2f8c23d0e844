//! The process in which one of a plan's checks runs. `task::check_runner` starts it.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal};

use super::sandboxed::confine;
use crate::known_agents::Started;
use crate::ledger::Launch;
use crate::ops::Invocation;
use crate::ops::invocation::tidy;
use crate::ops::task::check_runner::{Order, Outcome};
use crate::types::{Context, Error, Result};

/// Runs the check that the [`Order`] in `file` describes, and replaces the file with its
/// [`Outcome`].
pub fn carry_out(invocation: &Invocation, file: &Path) -> Result<()> {
    // Standard error is the check's output, which hooks and the ledger pass on.
    let _redirection = crate::diagnostics::log_to_file(&invocation.site()?.store.error_log());
    let workspace = invocation.workspace()?;
    let Order { parent, grant, command } =
        serde_json::from_slice(&fs::read(file)?).context("cannot read the order for a check")?;
    // It must neither take the terminal from an agent, nor outlive the one who waits for it.
    rustix::process::setsid()?;
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
    if rustix::process::getppid().map(Pid::as_raw_pid) != Some(parent) {
        return Err(Error::Failed("nobody waits for this check".into()));
    }
    let report = |status| {
        fs::write(file, serde_json::to_vec(&Outcome { session: workspace.id().clone(), status })?)
    };
    report(None)?;
    let command = ["sh", "-c", &command].map(Into::into).into();
    // An agent may have proposed the check, so it gets no agent's login, whatever it starts.
    let (status, _) = confine(invocation, grant, command, &Started::default(), Launch::Check)?;
    // Lands what other sessions have saved meanwhile. The caller looks in the ledger for changes
    // that the check did not see.
    tidy(workspace)?;
    Ok(report(Some(status))?)
}
