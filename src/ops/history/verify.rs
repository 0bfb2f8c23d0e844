//! `verify`: checks the ledger, and then a range of commits against it.

use serde::Serialize;

use crate::history::{self, Progress, Range, Verification};
use crate::types::{Digest, Result};
use crate::workspace::Workspace;

pub struct Options {
    /// A range of commits that recorded changes must explain.
    pub git: Option<String>,
    /// The id that the workspace must have.
    pub trust: Option<Digest>,
    /// Check each stored version by its hash, not only by its checksum.
    pub rehash: bool,
}

#[derive(Serialize)]
pub struct Verified {
    /// Its `ok` is the verdict on the commits too.
    #[serde(flatten)]
    pub ledger: Verification,
    /// Absent if no range was given, or if the ledger failed and so explains nothing.
    pub git: Option<Range>,
}

/// Makes the checks. `verifying` is told of progress in the ledger, and `explaining` in the
/// commits.
pub fn verify(
    workspace: &Workspace,
    options: &Options,
    verifying: Progress,
    explaining: Progress,
) -> Result<Verified> {
    let mut ledger = history::verify_with(workspace, options.rehash, verifying)?;
    if let Some(trust) = options.trust {
        ledger.require_trust(trust);
    }
    let Some(range) = options.git.as_ref().filter(|_| ledger.ok) else {
        return Ok(Verified { ledger, git: None });
    };
    let range = history::explain(workspace, range, explaining)?;
    ledger.ok = range.paths.iter().all(|path| path.class.passes());
    Ok(Verified { ledger, git: Some(range) })
}
