//! Linked git worktrees inside the workspace. In one, zones and scopes count from its own root.
//!
//! That makes its `.git` file a grant of authority over the directory around it. So one can be made
//! without a plan only in a directory that holds nothing else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::FileType;

use super::Session;
use super::draft::Author;
use crate::gate::{self, Admission};
use crate::git;
use crate::policy::{Policy, Zone};
use crate::types::{Content, RelPath, Result};
use crate::workspace::{Body, Snapshot, body};

const RECORDS: &str = ".git/worktrees";
/// Git makes a worktree's record before its `.git` file.
const RECHECK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Worktrees {
    /// One stays after its `.git` file has gone, since git removes the files in any order.
    roots: BTreeSet<RelPath>,
    /// The stamp of git's records when they were read, and when, if one was unfinished.
    read: Option<(u64, Option<Instant>)>,
}

impl Worktrees {
    /// A worktree at `.github` does not make its `workflows/` an ordinary directory.
    pub fn split(&self, policy: &Policy, path: &RelPath) -> (RelPath, RelPath) {
        let root = self.roots.iter().rfind(|root| *root != path && path.is_within(root));
        let split = root.and_then(|root| Some((root.clone(), path.relative_to(root)?)));
        let is_as_guarded = |inner: &RelPath, is_dir| {
            let zone = policy.zone(path, is_dir);
            matches!(zone, Zone::Governed | Zone::Free) || zone == policy.zone(inner, is_dir)
        };
        let split =
            split.filter(|(_, inner)| is_as_guarded(inner, false) && is_as_guarded(inner, true));
        split.unwrap_or_else(|| (RelPath::ROOT, path.clone()))
    }
}

/// The name of the worktree that a `.git` file with this text stands for.
fn worktree_name(text: &[u8]) -> Option<&[u8]> {
    let record = Path::new(OsStr::from_bytes(text.strip_prefix(b"gitdir:")?.trim_ascii()));
    record
        .file_name()
        .filter(|_| record.parent().is_some_and(|dir| dir.ends_with(RECORDS)))
        .map(OsStr::as_bytes)
}

impl Session {
    /// The root of the nested worktree that a path lies in, and the path from there.
    pub(super) fn split_at_worktree(&self, path: &RelPath) -> (RelPath, RelPath) {
        if !path.is_within(".git") && path.names().nth(1).is_some() {
            self.find_worktrees();
        }
        let policy = self.workspace.law.read().state.policy.clone();
        self.worktrees.lock().split(&policy, path)
    }

    pub(super) fn find_worktrees(&self) {
        let Ok(Some(records)) = self.workspace.tree.find_quickly(RECORDS) else {
            return self.worktrees.lock().roots.clear();
        };
        let mut known = self.worktrees.lock();
        let is_fresh = |(stamp, unfinished): (u64, Option<Instant>)| {
            stamp == records.stamp() && unfinished.is_none_or(|since| since.elapsed() < RECHECK)
        };
        if !known.read.is_some_and(is_fresh) {
            let complete = self.read_worktrees(&mut known.roots);
            known.read = Some((records.stamp(), (!complete).then(Instant::now)));
        }
    }

    /// False if some record has no worktree yet.
    fn read_worktrees(&self, roots: &mut BTreeSet<RelPath>) -> bool {
        let (tree, records) = (&self.workspace.tree, RelPath::ROOT.join(RECORDS));
        let policy = self.workspace.law.read().state.policy.clone();
        let read = |path: &RelPath| tree.read(path, libc::PATH_MAX as u64).ok().flatten();
        let mut found = BTreeSet::new();
        let mut complete = true;
        for name in tree.list(&records).unwrap_or_default() {
            let Some(text) = read(&records.join(&name).join("gitdir")) else {
                complete = false;
                continue;
            };
            let file = Path::new(OsStr::from_bytes(text.trim_ascii()));
            let inside = match file.is_absolute() {
                true => self.roots.iter().find_map(|root| {
                    RelPath::new(file.strip_prefix(root).ok()?.as_os_str().as_bytes()).ok()
                }),
                false => Some(records.join(&name).join(file.as_os_str().as_bytes())),
            };
            let Some(root) = inside
                .map(|file| file.parent())
                .filter(|root| policy.zone(root, true) == Zone::Governed && !root.is_root())
            else {
                continue;
            };
            // Anyone can write the record. The `.git` file is what has been through the gates.
            let confirmed = match read(&root.join(".git")) {
                Some(text) => worktree_name(&text) == Some(&name),
                None => roots.contains(&root),
            };
            complete &= confirmed;
            found.extend(confirmed.then_some(root));
        }
        *roots = found;
        complete
    }

    /// Comes after each change to a governed path.
    pub(super) fn note_worktree_change(&self, path: &RelPath, exists: bool) {
        let mut known = self.worktrees.lock();
        if !exists {
            known.roots.remove(path);
        } else if path.name() == b".git" {
            known.read = None;
        }
    }

    /// Whether writing this would make a worktree of a directory that has files of its own.
    pub(super) fn claims_a_directory(
        &self,
        path: &RelPath,
        old: &[u8],
        new: &[u8],
    ) -> Result<bool> {
        let claims =
            path.name() == b".git" && worktree_name(new).is_some() && worktree_name(old).is_none();
        Ok(claims && self.workspace.tree.list(&path.parent())?.iter().any(|name| name != b".git"))
    }

    /// Whether git could be checking this path out in a nested worktree, or clearing it away.
    pub(super) fn may_be_checkout(&self, author: &Author, path: &RelPath) -> bool {
        author.git_command.is_some() && !self.split_at_worktree(path).0.is_root()
    }

    /// Admits git's making or removing of something in a nested worktree that is as the current
    /// commit has it, and of the directories that a worktree needs. That takes no plan.
    pub(super) fn admit_checkout(
        &self,
        author: &Author,
        path: &RelPath,
        kind: FileType,
        content: &Body,
    ) -> Result<Option<Admission>> {
        let (tree, (root, inner)) = (&self.workspace.tree, self.split_at_worktree(path));
        let zone = self.zone(path, kind)?;
        let is_copy = || {
            let original =
                Snapshot::take(tree, &inner)?.filter(|original| original.stat.kind() == kind);
            if original.map_or(Ok(false), |original| body::same(&original.body, content))? {
                return Ok(true);
            }
            // A commit is made in a free zone, so only the main worktree can vouch for a hook,
            // or for text that needs review.
            let committed =
                (zone == Zone::Governed).then(|| git::committed(&tree.via(), &inner)).flatten();
            committed.map_or(Ok(false), |committed| body::same(&committed, content as &dyn Content))
        };
        let passes = match author.git_command {
            None => false,
            Some(_) if kind.is_dir() && !root.is_root() => true,
            Some(command) if kind.is_dir() => {
                let is_a_root = self.worktrees.lock().roots.contains(path);
                zone == Zone::Governed && (is_a_root || self.has_made_below(command, RECORDS))
            }
            Some(_) => !root.is_root() && is_copy()?,
        };
        let law = self.workspace.law()?;
        Ok(passes.then(|| gate::admit_checkout(&law, &self.writer, (&root, path))).flatten())
    }
}
