//! Which of git's files an undo restores as bytes. Refs, the stash and the index are among them only
//! where the session made or destroyed their directory, or the ledger lacks their meaning.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::git;
use crate::history::undo::steps::{Span, is_dir};
use crate::ledger::Version;
use crate::types::{RelPath, Result, SessionId};
use crate::workspace::git_state::{Part, Place};
use crate::workspace::{GitFileChange, Workspace};

/// The starts of the names of files that git writes anew whenever it needs them.
const SCRATCH: [&str; 10] = [
    "AUTO_MERGE",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "TAG_EDITMSG",
    "gc.",
    "info/refs",
    "packed-refs.new",
    "reftable/",
    "sharedindex.",
];

/// What a session did to the bytes of git's files in one worktree.
#[derive(Default)]
pub struct Backups {
    pub spans: BTreeMap<RelPath, Span>,
    /// The git directories that it made. They go whole.
    pub made: BTreeSet<RelPath>,
    /// The git directories that it removed, or left so that git cannot read them.
    pub destroyed: BTreeSet<RelPath>,
}

impl Backups {
    pub fn read(workspace: &Workspace, session: &SessionId) -> Result<Self> {
        let mut changes = workspace.git_backup.changes_of(session)?;
        changes.retain(|_, change| change.worktree == workspace.site.worktree_name());
        let placed = |(path, change)| Some((Place::of(&workspace.tree, &path)?, path, change));
        let changes: Vec<_> = changes.into_iter().filter_map(placed).collect();

        let mut backups = Self::default();
        let mut touched = BTreeSet::new();
        for (Place { git_dir, name }, _, change) in &changes {
            let is_vital = matches!(name.as_bytes(), b"HEAD" | b"reftable/tables.list");
            if name.as_bytes() == b"HEAD" && change.before.is_none() {
                backups.made.insert(git_dir.clone());
            } else if is_vital && change.before.and(change.removed).is_some() {
                backups.destroyed.insert(git_dir.clone());
            }
            touched.insert(git_dir);
        }
        let mut damaged = BTreeSet::new();
        for git_dir in touched.into_iter().filter(|dir| !backups.made.contains(dir)) {
            if !workspace.git.repositories.open(git_dir)?.is_intact()? {
                damaged.insert(git_dir.clone());
            }
        }
        // Where each file was removed by itself, one that is missing otherwise was not the session's doing.
        let emptied = backups.destroyed.clone();
        backups.destroyed.extend(damaged.iter().cloned());

        for (place, path, change) in changes {
            let whole = Span { first: change.before, last: change.after };
            let is_destroyed = backups.destroyed.contains(&place.git_dir);
            let is_missing = || Ok::<_, std::io::Error>(workspace.tree.find(&path)?.is_none());
            let name = place.name.as_bytes();
            let span = if !change.has_meaning
                || backups.made.contains(&place.git_dir)
                || git::range::is_object(&path)
            {
                Some(whole)
            } else if let Some(part) = place.part() {
                let is_damaged = damaged.contains(&place.git_dir)
                    && (part == Part::Table || name == b"HEAD")
                    && change.before.is_some();
                // The person may have changed it between its backup and its removal.
                let first = change.removed.or(change.before);
                let is_lost = change.removed.is_some()
                    || is_damaged
                    || !emptied.contains(&place.git_dir) && is_missing()?;
                // Left in place, it would hide the refs that come back as files.
                let is_new_list = name == b"reftable/tables.list" && first.is_none();
                (is_destroyed && (is_lost || is_new_list)).then_some(Span { first, ..whole })
            } else if place.name.is_within("logs") && !is_dir(change.before) {
                lost_log_lines(workspace, &path, &change)?
            } else if place.name.is_within("logs")
                || SCRATCH.iter().any(|start| name.starts_with(start.as_bytes()))
            {
                (is_destroyed && is_missing()?).then_some(whole)
            } else {
                Some(whole)
            };
            backups.spans.extend(span.map(|span| (path, span)));
        }
        Ok(backups)
    }
}

/// The span that gives a reflog back the lines that the session took out, and keeps all that it has.
fn lost_log_lines(
    workspace: &Workspace,
    path: &RelPath,
    change: &GitFileChange,
) -> Result<Option<Span>> {
    let Some(before) = change.before else { return Ok(None) };
    // The log of `a/b` may stand in the way of that of `a`, or the other way round.
    for name in path.ancestors() {
        if workspace.tree.find(&name)?.is_some_and(|it| it.is_dir() == (name == *path)) {
            return Ok(None);
        }
    }
    let read = |version: Option<Version>| {
        let digest = version.and_then(|version| version.content);
        digest
            .map(|digest| workspace.versions.read(&digest))
            .transpose()
            .map(Option::unwrap_or_default)
    };
    let now = workspace.tree.read(path, u64::MAX)?.unwrap_or_default();
    let left = read(change.after.flatten())?;
    let earlier = [read(change.before)?, read(change.removed)?].concat();
    let mut known: HashSet<_> = lines(&left).chain(lines(&now)).collect();
    let lost: Vec<_> = lines(&earlier).filter(|line| known.insert(line)).collect();
    if lost.is_empty() {
        return Ok(None);
    }
    let content = Some(workspace.versions.put(&[lost.concat(), now.clone()].concat())?.into());
    let last = Some(workspace.storage.version_at(path)?);
    Ok(Some(Span { first: Some(Version { content, ..before }), last }))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}
