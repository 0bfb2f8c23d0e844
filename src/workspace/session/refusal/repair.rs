//! The one rule of repair: if a write is refused, and this session had removed that path or moved
//! it away, the file comes back. Repair only gives. It never reverses a move, and never replaces
//! anything.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::gate::Permit;
use crate::ledger::{Entry, Tool, Version};
use crate::tree::{Stat, Time, Xattrs};
use crate::types::{AnyDigest, Code, Content, Refusal, RelPath, Result};
use crate::workspace::session::git_dir::GitDir;
use crate::workspace::session::quirks::{
    MOVES_BY_COPYING, REMOVES_ALL_THEN_WRITES, REMOVES_FAILED_TARGET, is_git,
};
use crate::workspace::session::view::View;
use crate::workspace::session::zones::Zones;
use crate::workspace::storage::Metadata;
use crate::workspace::{Caller, Process, Snapshot, Workspace};

/// How many of the latest removals a new file may be judged as a move of.
const RECENT: usize = 32;

/// Remembers a session's removals and refused writes, and restores files by the rule above.
pub struct Repair {
    workspace: Arc<Workspace>,
    view: Arc<View>,
    zones: Arc<Zones>,
    removed: Mutex<BTreeMap<RelPath, Arc<Removed>>>,
    /// The latest removals' paths and content, the newest first.
    recent: Mutex<VecDeque<(RelPath, AnyDigest)>>,
    refused: Mutex<VecDeque<RefusedWrite>>,
}

struct Removed {
    version: Version,
    metadata: Metadata,
    permit: Permit,
    /// If HEAD has moved since, git may want the path for a file of its own.
    at: Time,
    pid: u32,
}

#[derive(Clone)]
struct RefusedWrite {
    at: Instant,
    path: RelPath,
    /// The process, then its nearest ancestors.
    ancestry: Vec<u32>,
    /// The content, if it was a new file's.
    new_content: Option<AnyDigest>,
    refusal: Refusal,
}

impl Repair {
    pub fn new(workspace: Arc<Workspace>, view: Arc<View>, zones: Arc<Zones>) -> Self {
        let (removed, recent, refused) = Default::default();
        Self { workspace, view, zones, removed, recent, refused }
    }

    /// Where the work is, if a refused caller is part of a `git stash`. Repair leaves that to git.
    pub(super) fn stash_advice(&self, caller: &Caller, path: &RelPath) -> Option<String> {
        let git = is_git(caller.process())
            .then(|| GitDir::above(&self.workspace, &self.zones, path))??;
        super::stash::advice(caller.process(), &git)
    }

    /// Remembers a file that has left the permit's path just now.
    pub fn note_removed(
        &self,
        author: &Caller,
        permit: &Permit,
        (stat, version, xattrs): (&Stat, Version, &Xattrs),
    ) {
        if permit.is_free() || permit.is_output() {
            return;
        }
        let path = permit.path();
        let pid = author.process().pid;
        let metadata = Metadata::of(stat, xattrs);
        let at = Time::now();
        let removed = Removed { version, metadata, permit: permit.for_repair(), at, pid };
        self.removed.lock().insert(path.clone(), Arc::new(removed));
        if let Some(content) = version.content {
            let mut recent = self.recent.lock();
            recent.truncate(RECENT - 1);
            recent.push_front((path.clone(), content));
        }
    }

    /// Forgets a path's removal and its refusal, now that something else has landed there.
    pub fn forget(&self, path: &RelPath) {
        self.removed.lock().remove(path);
        self.refused.lock().retain(|refused| refused.path != *path);
    }

    pub fn recently_removed(&self) -> Vec<(RelPath, AnyDigest)> {
        self.recent.lock().iter().cloned().collect()
    }

    /// The xattrs of the file that this very process has removed from a path, to write it anew.
    pub fn xattrs_removed_by(&self, caller: &Caller, path: &RelPath) -> Xattrs {
        let removed = self.removed.lock().get(path).cloned();
        let own =
            removed.filter(|it| !it.metadata.xattrs.is_empty() && it.pid == caller.process().pid);
        own.map(|removed| removed.metadata.xattrs.iter().cloned().collect()).unwrap_or_default()
    }

    /// Remembers for a moment that a write was refused, or waits for review.
    pub fn note_refused(&self, author: &Caller, tried: &Entry, refusal: &Refusal) {
        let Some(path) = &tried.path else { return };
        let refused = RefusedWrite {
            at: self.workspace.schedule.now(),
            path: path.clone(),
            ancestry: author.process().ancestry().take(4).map(|process| process.pid).collect(),
            new_content: tried.after.filter(|_| tried.before.is_none()),
            refusal: refusal.clone(),
        };
        let mut latest = self.refused.lock();
        latest.retain(|earlier| earlier.path != *path);
        latest.truncate(255);
        latest.push_front(refused);
    }

    /// Whether this process, or one that it started, has just had a write to the path refused.
    pub fn has_just_refused(&self, caller: &Caller, path: &RelPath) -> bool {
        let is_it = |it: &RefusedWrite| it.path == *path && it.is_cleared_away_by(caller.process());
        self.latest_refused().iter().any(is_it)
    }

    fn latest_refused(&self) -> Vec<RefusedWrite> {
        let now = self.workspace.schedule.now();
        let longest = REMOVES_FAILED_TARGET.time.max(MOVES_BY_COPYING.time);
        let mut latest = self.refused.lock();
        latest.retain(|refused| now < refused.at + longest);
        latest.iter().cloned().collect()
    }

    /// Restores what the session had removed at a refused write's path, and returns the paths that
    /// are back. If a directory above it is missing too, all that was removed there comes back.
    pub(super) fn after_refused_write(&self, author: &Caller, path: &RelPath) -> Vec<RelPath> {
        let is_missing = |it: &RelPath| self.workspace.tree.find(it).is_ok_and(|it| it.is_none());
        let Some(top) = path.ancestors().take_while(is_missing).last() else { return Vec::new() };
        let removed = self.removed.lock();
        let within = removed.get_key_value(&top).into_iter().chain(top.entries_below(&removed));
        let due = owned(within);
        drop(removed);
        self.give_all_back(author, due)
    }

    /// Gives back all that `git apply` has removed, if that is what was refused.
    pub(super) fn after_refused_patch(&self, author: &Caller) -> Vec<RelPath> {
        let process = author.process();
        if !(REMOVES_ALL_THEN_WRITES.applies_to(process) && process.has_argument("apply")) {
            return Vec::new();
        }
        let due = owned(self.removed.lock().iter().filter(|(_, it)| it.pid == process.pid));
        self.give_all_back(author, due)
    }

    fn give_all_back(&self, author: &Caller, due: Vec<(RelPath, Arc<Removed>)>) -> Vec<RelPath> {
        let back = due.into_iter().filter(|(path, removed)| self.give_back(author, path, removed));
        back.map(|(path, _)| path).collect()
    }

    /// Calls `vacate`, which moves a file away from a path, and restores what it replaced.
    pub fn give_back_after(
        &self,
        author: &Caller,
        path: &RelPath,
        vacate: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let replaced = self.removed.lock().get(path).cloned();
        vacate()?;
        self.removed.lock().remove(path);
        if let Some(replaced) = replaced {
            self.give_back(author, path, &replaced);
        }
        Ok(())
    }

    /// Puts back what this session took from a path, if the path is still empty and HEAD has not
    /// moved. Returns whether it did. The caller must hold no file guard.
    fn give_back(&self, author: &Caller, path: &RelPath, removed: &Removed) -> bool {
        let file = self.view.files.enter(path);
        let restore = || -> Result<bool> {
            let has_home = self.workspace.tree.has_dir(&path.parent())?;
            let is_taken = self.view.exists(&file)? || self.view.is_held(path);
            let git = GitDir::above(&self.workspace, &self.zones, path);
            if is_taken || !has_home || git.is_some_and(|git| git.has_moved_since(removed.at)) {
                return Ok(false);
            }
            let entry = Entry { actor: Some(author.actor()), ..Entry::new(Tool::Restore) };
            let Removed { permit, version, metadata, .. } = removed;
            self.workspace.committer.put_with(permit, entry, None, Some(*version), metadata)?;
            self.removed.lock().remove(path);
            self.view.note_naming(path);
            Ok(true)
        };
        restore().unwrap_or_else(|error| {
            log::warn!("cannot bring {path} back, which `kaizafs undo` still can: {error}");
            false
        })
    }

    /// Refuses a removal that only follows from a refusal: that of a failed build's target, or of
    /// the old half of a move.
    pub fn require_no_refused_write(
        &self,
        caller: &Caller,
        path: &RelPath,
        real: &Snapshot,
    ) -> Result<()> {
        for refused in self.latest_refused() {
            let process = caller.process();
            let reason = if refused.path == *path && refused.is_cleared_away_by(process) {
                "Its replacement has just been refused, so the old file stays.".to_owned()
            } else if self.is_old_half(&refused, process, real) {
                format!(
                    "Its move to {} has just been refused, so the old file stays.",
                    refused.path
                )
            } else {
                continue;
            };
            let hint = "To remove it all the same, try again in a few seconds.";
            let refusal = Refusal::new(refused.refusal.code, reason, hint).at(path);
            return Err(Refusal { plan: refused.refusal.plan, ..refusal }.into());
        }
        Ok(())
    }

    /// Whether `real` looks like the original of a move by copying, whose copy was `refused`.
    fn is_old_half(&self, refused: &RefusedWrite, process: &Process, real: &Snapshot) -> bool {
        let Some(digest) = &refused.new_content else { return false };
        let is_same = refused.ancestry.first() == Some(&process.pid);
        let is_mover = MOVES_BY_COPYING.applies_to(process);
        let is_alike =
            || self.workspace.versions.get(digest).is_ok_and(|new| resembles(&real.body, &new));
        is_same && is_mover || (is_same || is_mover) && is_alike()
    }
}

/// Copies removals out of their table, which must not stay locked while they are given back.
fn owned<'a>(
    removed: impl Iterator<Item = (&'a RelPath, &'a Arc<Removed>)>,
) -> Vec<(RelPath, Arc<Removed>)> {
    removed.map(|(path, removed)| (path.clone(), removed.clone())).collect()
}

impl RefusedWrite {
    /// Whether the process is the refused one, one of its ancestors, or an `rm` that it started.
    fn is_cleared_away_by(&self, process: &Process) -> bool {
        if self.refusal.code == Code::ReviewRequired {
            return self.ancestry.first() == Some(&process.pid);
        }
        self.ancestry.contains(&process.pid)
            || self.ancestry.first() == Some(&process.parent)
                && REMOVES_FAILED_TARGET.applies_to(process)
    }
}

/// Whether a third or more of the old file's lines are in the new.
fn resembles(old: &dyn Content, new: &dyn Content) -> bool {
    let (Ok(old), Ok(new)) = (old.read(0, 1 << 20), new.read(0, 1 << 20)) else { return false };
    let lines = |text| -> HashSet<&[u8]> {
        <[u8]>::split(text, |&byte| byte == b'\n').filter(|line| !line.is_empty()).collect()
    };
    let old = lines(&old);
    let new = lines(&new);
    !old.is_empty() && old.intersection(&new).count() * 3 >= old.len()
}
