//! The file steps of an undo or a handoff, which land together or not at all.
//!
//! All that can fail for want of a version, of room or of permission fails while they are staged.
//! One batch then lands them. Only directories' modes, and directories that hold free files, are
//! dealt with after it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::fs::{Access, AtFlags, RenameFlags};
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Committer};
use super::errors::conflict;
use crate::gate::Warrant;
use crate::ledger::{Entry, Facts, FileMode, Step, Tool, Version};
use crate::policy::{Policy, Zone};
use crate::tree::{Attributes, Stat, Time};
use crate::types::{Content, Context, RelPath, Result, SessionId, WorktreeName};
use crate::workspace::git_state::{GitSteps, Place};
use crate::workspace::process::Caller;
use crate::workspace::recording::Ledger;
use crate::workspace::storage::{Metadata, Snapshot, Storage};
use crate::workspace::ungated::GitBackup;

/// The changes that an undo or a handoff is to make.
#[derive(Default, Serialize, Deserialize)]
pub struct Reversal {
    /// Each path's version now and its wanted one, in the order of the paths.
    pub steps: Vec<Step>,
    /// Directories that were moved, each with where it came from.
    pub moved: BTreeMap<RelPath, RelPath>,
    /// What is then done to refs, stashes and indexes.
    #[serde(default)]
    pub git: Vec<GitSteps>,
    /// The changes that each step takes back.
    #[serde(default)]
    pub undoes: BTreeMap<RelPath, RevertFacts>,
}

/// The `detail` of a `revert` entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RevertFacts {
    pub undoes: Vec<ChangeRange>,
}

impl Facts for RevertFacts {}

/// The changes to one path in one worktree, from one entry's `seq` to another's.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct ChangeRange {
    pub worktree: Option<WorktreeName>,
    pub first: u64,
    /// Absent for an overwrite, which takes back all up to itself.
    pub last: Option<u64>,
}

impl Reversal {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.git.iter().all(GitSteps::is_empty)
    }

    pub(super) fn step(&self, path: &RelPath) -> Option<&Step> {
        self.steps.get(self.steps.binary_search_by(|step| step.path.cmp(path)).ok()?)
    }
}

fn is_dir(version: Option<Version>) -> bool {
    version.is_some_and(Version::is_dir)
}

/// What takes a reversal's steps, on whose authority, and how it labels their entries.
pub(super) struct Reverser<'a> {
    pub storage: &'a Storage,
    pub ledger: &'a Ledger,
    pub git_backup: &'a GitBackup,
    pub committer: &'a Committer,
    pub reversal: &'a Reversal,
    pub warrant: Warrant,
    pub session: SessionId,
    pub tool: Tool,
    /// A path that has changed since its step was worked out is left, and the rest goes on.
    pub skips_changed: bool,
}

/// Steps that are ready to land. Dropping them leaves the tree as it was.
#[must_use = "nothing lands until it is committed"]
pub(super) struct Staged<'a> {
    /// Declared before `opened`, so that its hidden files go while their directories are open.
    batch: Option<Batch<'a>>,
    opened: Opened<'a>,
    pub by: Reverser<'a>,
    /// The directories that the batch cannot remove, the deepest first.
    not_empty: Vec<&'a Step>,
    left: BTreeSet<RelPath>,
}

/// Directories that are open to their owner while the steps below them are taken, with their modes.
struct Opened<'a>(&'a Storage, BTreeMap<RelPath, u32>);

impl Opened<'_> {
    fn chmod(&self, path: &RelPath, mode: u32) -> io::Result<()> {
        self.0.tree.inode(path)?.set(&Attributes { mode: Some(mode), ..Attributes::default() })
    }

    fn open(&mut self, path: &RelPath) -> io::Result<()> {
        let found = self.0.tree.find(path)?;
        if let Some(dir) = found.filter(|it| it.is_dir() && it.mode & 0o700 != 0o700) {
            self.chmod(path, dir.mode | 0o700)?;
            self.1.insert(path.clone(), dir.mode);
        }
        Ok(())
    }

    fn close(&mut self, path: &RelPath) -> io::Result<()> {
        match self.1.remove(path) {
            Some(mode) if self.0.tree.has_dir(path)? => self.chmod(path, mode),
            _ => Ok(()),
        }
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        while let Some(path) = self.1.keys().next_back().cloned() {
            if let Err(error) = self.close(&path) {
                log::warn!("cannot give {path} its mode back: {error}");
            }
        }
    }
}

impl<'a> Reverser<'a> {
    /// Checks each step against the tree, and puts each wanted file under a hidden name.
    pub fn stage(self, progress: &dyn Fn(u64, u64)) -> Result<Staged<'a>> {
        let Self { storage, reversal, committer, .. } = self;
        let tree = &storage.tree;
        let policy = &self.ledger.context()?.state.policy.clone();
        let steps = &reversal.steps;
        let mut opened = Opened(storage, BTreeMap::new());
        for step in steps.iter().filter(|step| is_dir(step.before)) {
            opened.open(&step.path).context(&step.path)?;
        }
        let mut batch = committer.batch(false);
        let mut left = BTreeSet::new();
        let mut not_empty = Vec::new();
        let mut removed = BTreeSet::new();
        // What each path that is to change has now.
        let mut changing = BTreeMap::new();

        // A directory goes after what was in it, and comes before.
        for (done, step) in steps.iter().rev().enumerate() {
            progress(done as u64, 2 * steps.len() as u64);
            let path = &step.path;
            let found = Snapshot::take(tree, path).context(path)?;
            let now = found.as_ref().map(|it| it.store(&storage.versions)).transpose()?;
            if now == step.after || is_dir(now) && is_dir(step.after) {
                continue;
            }
            if now != step.before && !(is_dir(now) && is_dir(step.before)) {
                self.leave(path, &mut left)?;
                continue;
            }
            if is_dir(now) && tree.list(path)?.iter().any(|it| !removed.contains(&path.join(it))) {
                match step.after {
                    None => not_empty.push(step),
                    Some(_) => self.leave(path, &mut left)?,
                }
                continue;
            }
            self.expect(&mut batch, path, found.as_ref());
            self.before_change(policy, step)?;
            if let Some(found) = &found {
                let parent = tree.parent(path)?;
                rustix::fs::accessat(&parent, ".", Access::WRITE_OK, AtFlags::EACCESS)
                    .context(format_args!("the directory of {path}"))?;
                if step.after.is_none() || is_dir(now) != is_dir(step.after) {
                    batch.remove(&self.lasting_dir(path), path, &found.stat)?;
                    removed.insert(path.clone());
                }
            }
            changing.insert(path, (step, found.map(|it| it.stat)));
        }
        for (done, (path, (step, found))) in changing.iter().enumerate() {
            progress((changing.len() + done) as u64, 2 * changing.len() as u64);
            let parent = path.parent();
            let gets_parent = changing.get(&parent).is_some_and(|(it, _)| is_dir(it.after));
            let has_home = gets_parent && !left.contains(&parent) || tree.has_dir(&parent)?;
            if !has_home {
                self.leave(path, &mut left)?;
                continue;
            }
            let open = |it: Version| Version { mode: FileMode(it.mode.0 | 0o700), ..it };
            let wanted = step.after.map(|it| if it.is_dir() { open(it) } else { it });
            let is_free = is_free(policy, step);
            if !is_free {
                let entry = self.entry(path, step.before)?.between(step.before, wanted);
                batch.record(&self.warrant.permit(path)?, entry)?;
            }
            // A socket in a free zone is of no use without the program that listened on it.
            let wanted = wanted.filter(|it| !is_free || it.is_dir() || it.content.is_some());
            let Some(wanted) = wanted else { continue };
            let mut put = || -> Result<()> {
                let dir = self.lasting_dir(path);
                let replaced = found.as_ref().filter(|_| !removed.contains(*path));
                let owner = replaced.map_or(tree.stat(&dir)?.owner, |it| it.owner);
                let mut metadata = Metadata::plain(wanted.mode.0, owner);
                if replaced.is_some_and(|it| it.is_file()) {
                    metadata.xattrs = tree.inode(path)?.xattrs()?.into_iter().collect();
                }
                let stored = wanted.content.map(|it| storage.versions.get(&it)).transpose()?;
                let nothing = Vec::new();
                let content = stored.as_ref().map_or(&nothing as &dyn Content, |stored| stored);
                batch.put(&dir, path, (content, &metadata), replaced.is_some()).map(drop)
            };
            put().context(format_args!("cannot put back {path}"))?;
        }
        Ok(Staged { batch: Some(batch), opened, by: self, not_empty, left })
    }

    /// Notes a path that is not as its step expects, or else fails for it.
    fn leave(&self, path: &RelPath, left: &mut BTreeSet<RelPath>) -> Result<()> {
        left.insert(path.clone());
        if self.skips_changed { Ok(()) } else { Err(conflict(path).into()) }
    }

    /// Makes the batch a conflict if the path changes before it lands. An undo can have more files
    /// than fit in memory, so bytes are kept only of one that is too new for its times to tell.
    fn expect(&self, batch: &mut Batch<'a>, path: &'a RelPath, found: Option<&Snapshot>) {
        let is_old = |it: &&Snapshot| it.stat.ctime.secs + 1 < Time::now().secs;
        let Some(old) = found.filter(|it| it.stat.is_file()).filter(is_old) else {
            return batch.expect(path, found);
        };
        // Its ctime is left out, which changes when another of its links is made or removed.
        let mark = |it: &Stat| (it.identity, it.mode, it.size, it.mtime);
        let then = mark(&old.stat);
        let tree = &self.storage.tree;
        batch.require(move || match tree.find(path)? {
            Some(now) if mark(&now) == then => Ok(()),
            _ => Err(conflict(path).into()),
        });
    }

    /// Backs up one of git's files, so that the undo can be undone.
    fn before_change(&self, policy: &Policy, step: &Step) -> Result<()> {
        if !is_free(policy, step) {
            return Ok(());
        }
        // What these bytes mean is not recorded, so a redo must go by the bytes too.
        let place = Place::of(&self.storage.tree, &step.path);
        self.git_backup.before_change(&step.path, place.is_none_or(|it| it.part().is_none()))
    }

    /// The nearest directory above a path that is there before the batch and after it.
    fn lasting_dir(&self, path: &RelPath) -> RelPath {
        let lasts = |step: &Step| is_dir(step.before) && is_dir(step.after);
        let mut above = path.ancestors().filter(|dir| dir != path);
        above.find(|dir| self.reversal.step(dir).is_none_or(lasts)).unwrap_or_default()
    }

    /// The entry for a step at a path that has the version `now`.
    fn entry(&self, path: &RelPath, now: Option<Version>) -> Result<Entry> {
        let worktree = self.storage.site.worktree_name();
        let recorded =
            self.ledger.indexed(self.ledger.end()?)?.last_recorded(worktree.as_ref(), path)?;
        // A hash that was keyed for the secret in the file stays keyed.
        let keyed = recorded.is_some_and(|recorded| {
            now.is_some() && recorded.version == self.storage.versions.conceal(now)
        });
        let actor = Some(Caller::this_process().actor());
        let session = self.session.clone();
        let entry = Entry { actor, session, keyed, ..Entry::at(self.tool, path) };
        Ok(self.reversal.undoes.get(path).into_iter().fold(entry, Entry::with))
    }

    /// Gives a directory its wanted mode, or removes it.
    fn finish_dir(&self, policy: &Policy, step: &Step) -> Result<()> {
        let path = &step.path;
        let tree = &self.storage.tree;
        let found = Snapshot::take(tree, path)?;
        let now = found.as_ref().map(Snapshot::version).transpose()?;
        if now == step.after || !is_dir(now) {
            return Ok(());
        }
        if !is_free(policy, step) {
            let permit = self.warrant.permit(path)?;
            return self.committer.put(&permit, self.entry(path, now)?, found.as_ref(), step.after);
        }
        self.before_change(policy, step)?;
        let Some(wanted) = step.after else {
            return Ok(tree.parent(path)?.remove(path.name(), true)?);
        };
        let chmod = Attributes { mode: Some(wanted.mode.0), ..Attributes::default() };
        Ok(tree.inode(path)?.set(&chmod)?)
    }

    /// Moves back the free files in a moved directory. The ledger has no steps for them.
    fn carry_back(&self, policy: &Policy, dir: &RelPath, to: &RelPath) -> Result<()> {
        let tree = &self.storage.tree;
        if !tree.has_dir(dir)? || !tree.has_dir(to)? {
            return Ok(());
        }
        for name in tree.list(dir)? {
            let old = dir.join(&name);
            let new = to.join(&name);
            let is_dir = tree.stat(&old)?.is_dir();
            if [&old, &new].iter().any(|end| policy.zone(end, is_dir) != Zone::Free) {
                continue;
            }
            if tree.find(&new)?.is_none() {
                tree.dir(dir)?.rename(&name, &tree.dir(to)?, &name, RenameFlags::empty())?;
            } else if is_dir {
                self.carry_back(policy, &old, &new)?;
                if tree.list(&old)?.is_empty() {
                    tree.dir(dir)?.remove(&name, true)?;
                }
            }
        }
        Ok(())
    }
}

fn is_free(policy: &Policy, step: &Step) -> bool {
    policy.zone(&step.path, is_dir(step.after.or(step.before))) == Zone::Free
}

impl Staged<'_> {
    /// Lands the batch. After an error the tree is as it was.
    pub fn commit(&mut self) -> Result<()> {
        self.batch.take().map_or(Ok(()), |mut batch| batch.commit())
    }

    /// Deals with the directories, after `commit`. Returns the paths that were left as they were.
    pub fn finish(&mut self) -> Result<Vec<RelPath>> {
        let by = &self.by;
        let tree = &by.storage.tree;
        let policy = &by.ledger.context()?.state.policy.clone();
        for step in &self.not_empty {
            if let Some(from) = by.reversal.moved.get(&step.path) {
                by.carry_back(policy, &step.path, from)?;
            }
            if tree.list(&step.path)?.is_empty() {
                self.opened.close(&step.path)?;
                by.finish_dir(policy, step)?;
            } else {
                self.left.insert(step.path.clone());
            }
        }
        for step in by.reversal.steps.iter().rev() {
            self.opened.close(&step.path)?;
            if is_dir(step.after) {
                by.finish_dir(policy, step)?;
            }
        }
        Ok(std::mem::take(&mut self.left).into_iter().collect())
    }
}
