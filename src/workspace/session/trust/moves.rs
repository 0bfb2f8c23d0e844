//! Whether a git step's changes outside the scope take those paths, all together, from one trusted
//! tree to another.

use super::commits::Inquiry;
use super::files::{At, Changes, File, Tree};
use super::trees::{Candidate, Trees};
use crate::types::{RelPath, Result};
use crate::workspace::Snapshot;

/// How many trees are tried as a move's start. It is HEAD's, unless a command is being aborted.
const MOST_STARTS: usize = 8;

/// What a step's changes outside the scope come to.
pub enum Finding {
    /// A move to this commit's tree, or to a merge with it.
    Move {
        commit: String,
        is_pick: bool,
    },
    /// They would be a move, but a commit changes a path in a way that the ledger does not explain.
    Unexplained {
        commit: String,
        path: RelPath,
    },
    /// They are a part of a move, which would change this path too.
    Partial {
        left: RelPath,
    },
    Other,
}

impl Trees {
    /// Looks for the move that these changes are. `is_outside` picks the paths that it must cover.
    pub fn find_move(
        &self,
        changes: &Changes,
        is_outside: &dyn Fn(&RelPath) -> bool,
    ) -> Result<Finding> {
        let place = (&*self.commits.workspace, &self.commits.root);
        if let Some(first) = changes.keys().next()
            && let Some(found) = self
                .in_submodule(first, |it, _| it.find_move(place, changes, is_outside))?
                .flatten()
        {
            return Ok(Finding::Move { commit: found, is_pick: false });
        }
        let files = &self.commits.files;
        let inquiry = Inquiry::new(is_outside, self.anywhere);
        let candidates = self.candidates()?;
        let mut starts = Vec::new();
        for Candidate { tree, .. } in &candidates {
            if starts.len() < MOST_STARTS
                && files.has_all(tree, changes, |[before, _]| before)?
                && self.is_trusted(tree, &inquiry)?
            {
                starts.push(tree);
            }
        }
        let mut partial = None;
        for Candidate { tree: end, is_pick } in &candidates {
            if starts.is_empty()
                || !files.has_all(end, changes, |[_, after]| after)?
                || !self.is_trusted(end, &inquiry)?
            {
                continue;
            }
            for start in &starts {
                if !files.account_for_directories([start, end], changes)? {
                    continue;
                }
                let Some(left) = self.left_behind([start, end], changes, &inquiry)? else {
                    let commit = end.change.as_ref().map_or(&end.commit, |[_, to]| to).clone();
                    return Ok(Finding::Move { commit, is_pick: *is_pick });
                };
                partial.get_or_insert(Finding::Partial { left });
            }
        }
        let unexplained = inquiry.unexplained.take().filter(|(_, path)| changes.contains_key(path));
        let unexplained = unexplained.map(|(commit, path)| Finding::Unexplained { commit, path });
        Ok(unexplained.or(partial).unwrap_or(Finding::Other))
    }

    /// A path that a move between these trees changes, and that the step leaves as it was.
    ///
    /// A run can put HEAD at a later commit than its files are at. So no file may stay as the
    /// branch's own tips have it either.
    fn left_behind(
        &self,
        [start, end]: [&Tree; 2],
        changes: &Changes,
        inquiry: &Inquiry,
    ) -> Result<Option<RelPath>> {
        let files = &self.commits.files;
        // Directories land early for a free file in them, and hold nothing themselves.
        if changes.values().flatten().all(Option::is_none) {
            return Ok(None);
        }
        let is_left = |path: &RelPath| !changes.contains_key(path) && (inquiry.paths)(path);
        let mut others = Vec::new();
        for commit in self.head.iter().chain(&self.commits.tips.own) {
            if self.commits.counts(commit, inquiry)? {
                others.push(Tree::of(commit));
            }
        }
        for from in std::iter::once(start).chain(others.iter().filter(|it| *it != start)) {
            for (path, [_, wanted]) in files.differences([from, end], &is_left)? {
                let place = self.commits.root.join(&path);
                let real = File::of(Snapshot::take(&self.commits.workspace.tree, &place)?.as_ref());
                let is_there = match wanted {
                    At::Clean(wanted) => files.is_checkout(real.as_ref(), wanted.as_ref())?,
                    At::Conflict => false,
                };
                let is_uncommitted = from != start && !files.has(from, &path, real.as_ref())?;
                if !is_there && !is_uncommitted && !self.is_not_checked_out(start, &path)? {
                    return Ok(Some(path));
                }
            }
        }
        Ok(None)
    }

    /// Whether the worktree lacks a tree's file, or a directory above it, as a sparse one does.
    fn is_not_checked_out(&self, tree: &Tree, path: &RelPath) -> Result<bool> {
        for place in path.ancestors().filter(|place| !place.is_root()) {
            if self.commits.files.objects.entry(&tree.commit, &place)?.is_some() {
                let real = self.commits.workspace.tree.find(&self.commits.root.join(&place))?;
                return Ok(real.is_none());
            }
        }
        Ok(false)
    }
}
