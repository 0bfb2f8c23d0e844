//! `deinit`: takes kaizafs's own files out of the tree. The store stays.

use crate::git;
use crate::state::plan_path;
use crate::types::{InputError, RelPath, Result};
use crate::workspace::{GOVERNANCE, SECRET_FILE, Workspace};

/// Removes the files, and returns their paths. Refused while a session runs.
pub fn deinit(workspace: &Workspace) -> Result<Vec<RelPath>> {
    if let Some(peer) =
        workspace.peers.list()?.iter().find(|peer| !peer.dead && peer.about.mounted.is_some())
    {
        let cause =
            format!("session {} (process {}) is still running", peer.about.id, peer.about.pid);
        return Err(InputError::new(cause)
            .hint("End it first; `kaizafs status` lists the sessions.")
            .into());
    }
    let locked = workspace.ledger.lock()?;
    let context = locked.context();
    let own = [GOVERNANCE, SECRET_FILE, ".kaiza/ROOT"].map(|file| RelPath::ROOT.join(file));
    let mut removed = Vec::new();
    for path in context.state.plans.keys().map(|id| plan_path(*id)).chain(own) {
        removed.extend(workspace.managed.take_out(&locked, &path)?.map(|_| path));
    }
    // The notes are in the store too, and `init` brings back those of open tasks.
    for path in workspace.managed.notes.paths() {
        workspace.managed.take_out(&locked, &path)?;
    }
    for dir in [crate::policy::TASKS_DIRECTORY, ".kaiza", "docs/plans", "docs"]
        .map(|dir| RelPath::ROOT.join(dir))
    {
        match workspace.managed.take_out(&locked, &dir) {
            Ok(was_there) => removed.extend(was_there.map(|_| dir)),
            // A directory with the project's own files in it stays.
            Err(cause) => log::debug!("{dir} stays: {cause}"),
        }
    }
    git::unexclude(&workspace.site.via)?;
    workspace.managed.retire(&locked)?;
    Ok(removed)
}
