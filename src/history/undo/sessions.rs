//! Finds what sessions have changed in this worktree, git's own files included.

use std::collections::BTreeMap;

use super::steps::is_alike;
use crate::ledger::{Entry, Filter, Outcome};
use crate::types::{Error, RelPath, Result, SessionId};
use crate::workspace::{GitFileChange, Workspace};

/// The matching entries that changed a file in this worktree.
pub fn changes(workspace: &Workspace, filter: Filter) -> Result<Vec<Entry>> {
    let mut entries = workspace.query.entries(&Filter { result: Some(Outcome::Ok), ..filter })?;
    let worktree = workspace.site.worktree_name();
    entries.retain(|it| it.landed() && it.worktree == worktree && it.steps().next().is_some());
    Ok(entries)
}

/// The newest such entry, at or below `path` if that is given.
pub fn newest_change(workspace: &Workspace, path: Option<&RelPath>) -> Result<Option<Entry>> {
    const PAGE: usize = 256;
    let mut filter = Filter { path: path.cloned(), last: Some(PAGE), ..Filter::default() };
    loop {
        let oldest = workspace.query.entries(&filter)?.first().map(|entry| entry.seq);
        let page = Filter { after_seq: oldest.map(|seq| seq - 1), ..filter.clone() };
        match changes(workspace, page)?.pop() {
            None if oldest.is_some() => filter.before_seq = oldest,
            found => return Ok(found),
        }
    }
}

/// The backups of git's own files that a session made in this worktree.
pub fn git_backups(
    workspace: &Workspace,
    session: &SessionId,
) -> Result<BTreeMap<RelPath, GitFileChange>> {
    let mut backups = workspace.git_backup.changes_of(session)?;
    backups.retain(|_, backup| backup.worktree == workspace.site.worktree_name());
    Ok(backups)
}

/// Whether a session's changes to git's own files amount to anything.
pub fn changed_git(workspace: &Workspace, session: &SessionId) -> Result<bool> {
    for (path, backup) in git_backups(workspace, session)? {
        // For an object only its presence counts, and that was not recorded, so it is looked up.
        let after = if backup.after == Some(backup.before) {
            workspace.storage.version_at(&path)?.is_some().then_some(backup.before).flatten()
        } else {
            backup.after.flatten()
        };
        if !is_alike(workspace, &path, backup.before, after)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The newest session that changed a file or the repository.
pub fn last_session(workspace: &Workspace) -> Result<SessionId> {
    let change = newest_change(workspace, None)?;
    for (time, session) in workspace.git_backup.sessions()? {
        if change.as_ref().is_some_and(|it| it.timestamp > time) {
            break;
        }
        if changed_git(workspace, &session)? {
            return Ok(session);
        }
    }
    change.map(|it| it.session).ok_or_else(|| Error::input("no session has changed anything"))
}
