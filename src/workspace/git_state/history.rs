//! What sessions have done to the refs of the workspace's own repository.

use std::collections::{HashMap, HashSet};

use super::facts::{GitFacts, RefMove};
use crate::git::formats::refs::{RefName, RefValue};
use crate::ledger::{Filter, Outcome, Tool};
use crate::types::{Result, SessionId};
use crate::workspace::recording::Query;

/// A fold of the ledger's `git_refs` entries. An undo counts as a session.
#[derive(Default)]
pub struct RefHistory {
    /// The newest entry that is folded in.
    seq: u64,
    moves: HashMap<RefName, Vec<(SessionId, RefMove)>>,
    pointed_at: HashSet<String>,
    made: HashSet<String>,
}

impl RefHistory {
    /// Folds in the entries that are new.
    pub(super) fn catch_up(&mut self, query: &Query) -> Result<()> {
        let tool = Some(Tool::GitRefs);
        let result = Some(Outcome::Ok);
        let after_seq = Some(self.seq);
        for entry in query.entries(&Filter { tool, result, after_seq, ..Filter::default() })? {
            self.seq = entry.seq;
            let Some(facts) = GitFacts::of(&entry) else { continue };
            self.made.extend(facts.commits.into_iter().map(|commit| commit.id));
            let is_shared = entry.worktree.is_none() && facts.git_dir.as_bytes() == b".git";
            let linked = facts.git_dir.relative_to(".git");
            let linked = linked.filter(|dir| dir.parent().as_bytes() == b"worktrees");
            for moved in facts.refs {
                self.pointed_at.extend(moved.new.as_ref().and_then(RefValue::id).map(String::from));
                let is_linked_head = linked.is_some() && moved.name.as_bytes() == b"HEAD";
                if is_shared || entry.worktree.is_none() && is_linked_head {
                    let name = linked.as_ref().map_or(moved.name.clone(), |dir| dir.join("HEAD"));
                    let moves = self.moves.entry(name).or_default();
                    moves.push((entry.session.clone(), moved));
                }
            }
        }
        Ok(())
    }

    /// The moves that sessions made of a ref in the main `.git`, oldest first. A linked worktree's
    /// HEAD is named `worktrees/NAME/HEAD`.
    pub fn moves(&self, name: &RefName) -> &[(SessionId, RefMove)] {
        self.moves.get(name).map_or(&[], Vec::as_slice)
    }

    /// The last value of a ref that no session set, given its value `now`. It is `None` if a
    /// session made the ref. Read `now` first, so that no move can come in between.
    pub fn last_outside_value(&self, name: &RefName, now: Option<RefValue>) -> Option<RefValue> {
        let mut value = now;
        for (_, moved) in self.moves(name).iter().rev() {
            if moved.new == value {
                value.clone_from(&moved.old);
            }
        }
        value
    }

    /// Whether a session pointed any ref or HEAD at this object, as `git checkout -b` does too.
    pub fn was_pointed_at(&self, id: &str) -> bool {
        self.pointed_at.contains(id)
    }

    /// Whether a session is known to have made this commit. One that it wrote into a pack, or
    /// first put under `refs/remotes`, is not known, so "no" proves nothing.
    pub fn was_made(&self, id: &str) -> bool {
        self.made.contains(id)
    }
}
