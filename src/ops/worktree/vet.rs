//! Checking that the ledger explains all of a worktree's work.
//!
//! A run can commit with git's plumbing what it could not write. A merge brings every commit into
//! the history, so each one is checked, and the uncommitted work as one more.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::history::History;
use super::work::Work;
use crate::git::objects::Objects;
use crate::git::range::{self, Commit};
use crate::git::worktree::scratch::Scratch;
use crate::history::{self, Attested, Class};
use crate::ledger::{Filter, Tool};
use crate::types::{Code, Error, Refusal, RelPath, Result};
use crate::workspace::Workspace;

/// The authority behind a worktree's changes.
#[derive(Default)]
pub struct Vetted {
    pub explained: BTreeMap<RelPath, Attested>,
    /// Each path with the first commit that has such a change, or `None` if that is uncommitted.
    pub unexplained: BTreeMap<RelPath, Option<String>>,
    /// The paths whose hashes the ledger has keyed.
    pub keyed: BTreeSet<RelPath>,
}

/// For each path that a commit changes, its authority if it has any.
type Verdicts = BTreeMap<RelPath, Option<Attested>>;

pub struct Vetter<'a> {
    pub workspace: &'a Workspace,
    pub scratch: &'a Scratch,
    pub history: &'a History<'a>,
    /// Those of the scratch repository.
    pub objects: Objects,
}

impl Vetter<'_> {
    /// Checks the work, but for the commits that lead to one of `trusted`.
    pub fn vet(&self, work: &Work, trusted: &[String]) -> Result<Vetted> {
        let mut inherited = trusted.to_vec();
        inherited.extend(self.history.origin.start.clone());
        let own = self.scratch.commits(&work.files, &inherited)?;
        let own: HashSet<_> = own.into_iter().map(|commit| commit.id).collect();
        let mut vetted = Vetted::default();
        for commit in self.scratch.commits(&work.files, trusted)? {
            commit.parents.iter().try_for_each(|parent| self.require_intact(parent, &commit.id))?;
            for (path, verdict) in self.commit(&commit)? {
                let at_path = Filter { path: Some(path.clone()), ..Filter::default() };
                let entries = self.history.entries(at_path)?;
                vetted.keyed.extend(entries.iter().any(|entry| entry.keyed).then(|| path.clone()));
                // What was allowed in another worktree, and perhaps discarded, is not this one's work.
                let is_from_here = |it: &Attested| {
                    matches!(it.class, Class::Adopted | Class::Exempt)
                        || !own.contains(&commit.id)
                        || entries.iter().any(|entry| entry.landed() || entry.tool == Tool::Drift)
                };
                if let Some(authority) = verdict.filter(is_from_here) {
                    vetted.add(path, authority);
                } else {
                    let commit = Some(commit.id.clone()).filter(|id| *id != work.files);
                    vetted.unexplained.entry(path).or_insert(commit);
                }
            }
        }
        Ok(vetted)
    }

    /// Checks the hash of each object in which two commits differ. A run can overwrite an object's
    /// file, and git would merge whatever it finds there.
    pub fn require_intact(&self, old: &str, new: &str) -> Result<()> {
        let check = || {
            for path in self.objects.differences(old, new)? {
                for commit in [old, new] {
                    self.objects
                        .file(commit, &path)?
                        .map(|it| self.objects.blob(&it.id))
                        .transpose()?;
                }
            }
            Ok(())
        };
        check().map_err(|cause: Error| {
            let reason = format!("The repository is damaged, so nothing was merged: {cause}.");
            let hint = "See `git fsck`. If a run did it, undo that run's session.";
            Refusal::new(Code::IoError, reason, hint).into()
        })
    }

    /// The verdicts on the way from one commit to another's tree.
    fn between(&self, old: &str, new: &str) -> Result<Verdicts> {
        let range = format!("{old}..{}", self.scratch.commit(new, &[old])?);
        let explained =
            history::explain_in(self.workspace, self.scratch.path(), &range, &|_, _| {})?;
        let verdicts = explained.paths.into_iter().map(|it| {
            (
                it.step.path,
                it.class.passes().then_some(Attested { class: it.class, plans: it.plans }),
            )
        });
        Ok(verdicts.collect())
    }

    /// The verdicts on what a commit adds to its parents. A merge adds what git's own would not give.
    fn commit(&self, commit: &Commit) -> Result<Verdicts> {
        let dir = self.scratch.path();
        let (one, other) = match &commit.parents[..] {
            [parent] => return self.between(parent, &commit.id),
            [one, other] => (one, other),
            [first, ..] => return self.between(first, &commit.id),
            [] => {
                let nothing = self.scratch.index_of("--empty", dir)?.write_tree()?;
                return self.between(&self.scratch.commit(&nothing, &[])?, &commit.id);
            }
        };
        let merged = self.scratch.merge(one, other)?;
        let added = range::between(dir, &merged.tree, &commit.id)?;
        let mut verdicts = Verdicts::new();
        if added.is_empty() {
            return Ok(verdicts);
        }
        let mut sides = [self.between(one, &commit.id)?, self.between(other, &commit.id)?];
        for path in added.into_keys() {
            let from_sides = sides.each_mut().map(|side| side.remove(&path));
            let takes_a_side =
                from_sides.iter().any(Option::is_none) && merged.conflicts.contains(&path);
            if !takes_a_side {
                verdicts.insert(path, from_sides.into_iter().flatten().flatten().next());
            }
        }
        Ok(verdicts)
    }
}

impl Vetted {
    fn add(&mut self, path: RelPath, more: Attested) {
        let authority = self.explained.entry(path).or_default();
        authority.class = authority.class.max(more.class);
        authority.plans.extend(more.plans);
    }
}
