//! Works out the steps that give refs, the stash and the index their earlier values, and the later
//! work in their way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::backups::Backups;
use super::recorded::{DirChanges, Recorded, StagedMoves};
use crate::git::formats::index::{Staged, StagedChange};
use crate::git::formats::refs::{RefName, RefValue};
use crate::git::range::{Blob, Changes};
use crate::git::update::GitCommands;
use crate::tree::absent_as_none;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::git_state::{GitSteps, RefMove, common_dir, in_git_dir, stash_changes};

/// A ref in a git directory.
type Key = (RelPath, RefName);

/// An undo's steps in the git directories of one worktree.
#[derive(Default)]
pub struct GitPlan {
    pub steps: Vec<GitSteps>,
    /// What someone else has changed since, or in between, in words.
    pub later_work: BTreeSet<String>,
}

impl GitPlan {
    /// Unless it `overwrites`, each thing goes back only as far as someone else's last change to it.
    pub fn new(
        workspace: &Workspace,
        recorded: &Recorded,
        backups: &Backups,
        overwrites: bool,
    ) -> Result<Self> {
        let (moves, later) = Default::default();
        let mut planner = Planner { workspace, recorded, backups, overwrites, moves, later };
        let dirs = || recorded.dirs.iter().filter(|(dir, _)| !backups.made.contains(dir));
        dirs().try_for_each(|(dir, changes)| planner.reverse_refs(dir, changes))?;
        dirs().try_for_each(|(dir, changes)| planner.check_head(dir, changes))?;
        planner.check_deletions()?;

        let mut plan = Self::default();
        for (dir, name) in &planner.later {
            let subject = RefMove { name: name.clone(), old: None, new: None }.subject();
            plan.later_work.insert(subject + &in_git_dir(dir));
        }
        for (dir, changes) in dirs() {
            plan.steps.push(planner.steps(dir, changes, &mut plan.later_work)?);
        }
        plan.steps.retain(|steps| !steps.is_empty());
        Ok(plan)
    }
}

struct Planner<'a> {
    workspace: &'a Workspace,
    recorded: &'a Recorded,
    backups: &'a Backups,
    overwrites: bool,
    /// Each ref that was moved, from its value now to its wanted one.
    moves: BTreeMap<Key, RefMove>,
    later: BTreeSet<Key>,
}

fn head_of(dir: &RelPath) -> Key {
    (dir.clone(), RefName::ROOT.join("HEAD"))
}

impl Planner<'_> {
    fn now(&self, (dir, name): &Key) -> Result<Option<RefValue>> {
        Ok(self.workspace.git.repositories.open(dir)?.value(name)?)
    }

    /// A ref's value after the undo.
    fn wanted(&self, key: &Key) -> Result<Option<RefValue>> {
        self.moves.get(key).map_or_else(|| self.now(key), |moved| Ok(moved.new.clone()))
    }

    fn mark_later(&mut self, key: Key) {
        if let Some(moved) = self.moves.get_mut(&key).filter(|_| !self.overwrites) {
            moved.new.clone_from(&moved.old);
        }
        self.later.insert(key);
    }

    fn reverse_refs(&mut self, dir: &RelPath, changes: &DirChanges) -> Result<()> {
        let repository = self.workspace.git.repositories.open(dir)?;
        for (name, moves) in &changes.refs {
            let key = (dir.clone(), name.clone());
            let now = repository.value(name)?;
            // A later fetch is no one's work, and it is newer knowledge of the remote.
            let is_work = !name.is_within("refs/remotes");
            let reversed = moves.reverse(&now, self.overwrites && is_work);
            if reversed.blocked > 0 && is_work {
                self.later.insert(key.clone());
            }
            let new = reversed.value.clone();
            self.moves.insert(key, RefMove { name: name.clone(), old: now, new });
        }
        Ok(())
    }

    /// Counts a HEAD that is to switch as later work if someone else has moved the branch at either
    /// end. The index would not fit.
    fn check_head(&mut self, dir: &RelPath, changes: &DirChanges) -> Result<()> {
        let moved = self.moves.get(&head_of(dir)).filter(|it| it.old != it.new).cloned();
        let (Some(moved), Some([before, after])) = (moved, &changes.head_ends) else {
            return Ok(());
        };
        if self.backups.destroyed.contains(dir) {
            return Ok(());
        }
        let common = common_dir(dir);
        for (value, commit) in [(moved.new, before), (moved.old, after)] {
            let Some(RefValue::Symbolic { to }) = value else { continue };
            let seen = self.recorded.dirs.get(&common).and_then(|it| it.seen.get(&to));
            let branch = (common.clone(), to);
            let is_unmoved = match seen {
                Some(seen) => commit.as_ref().is_none_or(|commit| seen.contains(commit)),
                None => self.now(&branch)? == commit.clone().map(RefValue::Id),
            };
            if !is_unmoved || self.later.contains(&branch) {
                self.mark_later(head_of(dir));
            }
        }
        Ok(())
    }

    /// Counts a branch that is to go as later work if a worktree will be on it.
    fn check_deletions(&mut self) -> Result<()> {
        for common in self.recorded.dirs.keys().filter(|dir| common_dir(dir) == **dir) {
            let records = common.join("worktrees");
            let linked = absent_as_none(self.workspace.tree.list(&records))?.unwrap_or_default();
            let dirs = linked.iter().map(|name| records.join(name)).chain([common.clone()]);
            for dir in dirs.filter(|dir| !self.backups.made.contains(dir)) {
                let Some(RefValue::Symbolic { to }) = self.wanted(&head_of(&dir))? else {
                    continue;
                };
                let seen = self.recorded.dirs.get(common).and_then(|it| it.seen.get(&to));
                // HEAD was on such a branch before it had a commit.
                let was_unborn =
                    seen.is_some_and(|it| !it.is_disjoint(&self.recorded.first_commits));
                let branch = (common.clone(), to);
                let goes = |it: &RefMove| it.old.is_some() && it.new.is_none();
                if self.moves.get(&branch).is_some_and(goes) && !was_unborn {
                    self.mark_later(branch);
                }
            }
        }
        Ok(())
    }

    /// The commit that HEAD leads to after the undo.
    fn wanted_head(&self, dir: &RelPath) -> Result<Option<String>> {
        let lookup = |name: &RefName| self.wanted(&(common_dir(dir), name.clone()));
        RefValue::resolve(self.wanted(&head_of(dir))?, lookup)
    }

    fn steps(
        &self,
        dir: &RelPath,
        changes: &DirChanges,
        later_work: &mut BTreeSet<String>,
    ) -> Result<GitSteps> {
        let repository = self.workspace.git.repositories.open(dir)?;
        let is_rebuilt = self.backups.destroyed.contains(dir);
        let moves = self.moves.iter().filter(|(key, _)| key.0 == *dir).map(|(_, moved)| moved);
        let refs = moves.filter(|it| is_rebuilt || it.old != it.new).cloned().collect();

        let now = repository.stash()?;
        let mut wanted = now.clone();
        for change in changes.stash.iter().rev() {
            match wanted.iter().position(|it| it.id == change.entry.id) {
                None if change.dropped => {
                    wanted.insert(change.position.min(wanted.len()), change.entry.clone());
                }
                Some(at) if !change.dropped => drop(wanted.remove(at)),
                _ => {}
            }
        }
        // What comes back from a backup may have the session's own entries.
        let own = changes.stash.iter().filter(|it| is_rebuilt && !it.dropped);
        let mut stash = stash_changes(own.map(|it| it.entry.clone()).collect(), wanted.clone());
        stash.retain(|change| change.dropped);
        stash.extend(stash_changes(now, wanted));

        let head = self.wanted_head(dir)?;
        let git = GitCommands { root: self.workspace.tree.via(), git_dir: dir };
        let mut committed = Committed { git, head: head.as_deref(), since: HashMap::new() };
        let mut staged = Vec::new();
        repository.with_index(|index| {
            for (path, StagedMoves { moves, bases }) in &changes.staged {
                let old = index.at(path);
                let reversed = moves.reverse(&old, self.overwrites);
                if reversed.blocked > 0 {
                    later_work.insert(format!("staged {path}{}", in_git_dir(dir)));
                }
                let mut new = reversed.value.clone();
                let base = bases.get(if self.overwrites { 0 } else { reversed.blocked });
                if let Some(Some(base)) = base.filter(|_| new != old) {
                    committed.follow(path, base, &mut new);
                }
                if new != old || is_rebuilt {
                    staged.push(StagedChange { path: path.clone(), old, new });
                }
            }
        })?;
        Ok(GitSteps { git_dir: dir.clone(), is_rebuilt, refs, stash, staged, head })
    }
}

/// What has been committed that the undo leaves in place.
struct Committed<'a> {
    git: GitCommands<'a>,
    /// The commit that HEAD leads to after the undo.
    head: Option<&'a str>,
    /// What it has changed since each earlier commit.
    since: HashMap<String, Changes>,
}

impl Committed<'_> {
    /// Makes entries that only repeated the commit `base` repeat HEAD instead. They were no one's
    /// staged work, and would now stage the reversal of a commit.
    fn follow(&mut self, path: &RelPath, base: &str, entries: &mut Vec<Staged>) {
        let Some(head) = self.head.filter(|head| *head != base) else { return };
        let changes = self.since.entry(base.to_owned()).or_insert_with(|| {
            self.git.between(base, head).unwrap_or_else(|error| {
                log::debug!("a commit is missing until the undo brings it back: {error}");
                Changes::new()
            })
        });
        let Some([then, now]) = changes.get(path) else { return };
        let blobs = entries.iter().map(|it| Blob { mode: it.mode, id: it.id.clone() });
        if blobs.eq(then.clone()) {
            let flags = entries.first().map_or(0, |entry| entry.flags);
            *entries = now
                .clone()
                .map(|Blob { mode, id }| Staged { mode, id, flags })
                .into_iter()
                .collect();
        }
    }
}
