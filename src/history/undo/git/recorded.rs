//! What the ledger says that some entries did to each git directory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use crate::git::formats::index::{Staged, StagedChange};
use crate::git::formats::refs::{RefName, RefValue};
use crate::ledger::{Entry, Filter, Outcome, Tool};
use crate::types::{InputError, RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::git_state::{GitFacts, GitWork, Moves, RefMove, StashChange};

/// The changes to one path of an index.
#[derive(Default)]
pub struct StagedMoves {
    pub moves: Moves<Vec<Staged>>,
    /// For each of those, the commit that someone else had last put HEAD on.
    pub bases: Vec<Option<String>>,
}

/// The changes to one git directory.
#[derive(Default)]
pub struct DirChanges {
    pub refs: BTreeMap<RefName, Moves<Option<RefValue>>>,
    /// Each object that each ref was moved from or to.
    pub seen: HashMap<RefName, HashSet<String>>,
    pub stash: Vec<StashChange>,
    pub staged: BTreeMap<RelPath, StagedMoves>,
    /// The commits that HEAD led to before its first move and after its last.
    pub head_ends: Option<[Option<String>; 2]>,
}

/// The changes to the git directories of one worktree.
#[derive(Default)]
pub struct Recorded {
    pub dirs: BTreeMap<RelPath, DirChanges>,
    /// The commits that were made with no parent.
    pub first_commits: HashSet<String>,
    /// For each commit that a branch or HEAD was moved to, the commit that the moves began at.
    origins: HashMap<String, String>,
    changes_stash: bool,
}

/// The matching entries that changed refs, a stash or an index, in any worktree, oldest first.
pub fn git_entries(workspace: &Workspace, filter: &Filter) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for tool in [Tool::GitRefs, Tool::GitIndex] {
        let filter = Filter { tool: Some(tool), result: Some(Outcome::Ok), ..filter.clone() };
        entries.extend(workspace.query.entries(&filter)?);
    }
    entries.sort_by_key(|entry| entry.seq);
    Ok(entries)
}

impl Recorded {
    pub fn of(workspace: &Workspace, entries: &[Entry]) -> Result<Self> {
        let changes_stash = !GitWork::of(entries).stashes.is_empty();
        let mut recorded = Self { changes_stash, ..Self::default() };
        for facts in entries.iter().filter_map(GitFacts::of) {
            recorded.add_staged(workspace, &facts)?;
            recorded.add_refs(facts);
        }
        Ok(recorded)
    }

    /// Whether the changes amount to nothing.
    pub fn is_empty(&self) -> bool {
        let is_unchanged = |dir: &DirChanges| {
            dir.refs.values().all(|moves| moves.as_slice().is_empty())
                && dir.staged.values().all(|it| it.moves.as_slice().is_empty())
        };
        !self.changes_stash && self.dirs.values().all(is_unchanged)
    }

    fn origin(&self, commit: &str) -> String {
        self.origins.get(commit).map_or(commit, String::as_str).to_owned()
    }

    fn add_refs(&mut self, facts: GitFacts) {
        let GitFacts { git_dir, refs, stash, commits, head_before, head_after, .. } = facts;
        let firsts = commits.into_iter().filter(|commit| commit.parents.is_empty());
        self.first_commits.extend(firsts.map(|commit| commit.id));
        self.dirs.entry(git_dir.clone()).or_default().stash.extend(stash);
        for RefMove { name, old, new } in refs {
            let is_head = name.as_bytes() == b"HEAD";
            let ids = if is_head {
                [head_before.clone(), head_after.clone()]
            } else {
                [&old, &new].map(|it| it.as_ref().and_then(RefValue::id).map(String::from))
            };
            if let [Some(from), Some(to)] = &ids
                && (is_head || name.is_within("refs/heads"))
            {
                self.origins.insert(to.clone(), self.origin(from));
            }
            let dir = self.dirs.entry(git_dir.clone()).or_default();
            dir.seen.entry(name.clone()).or_default().extend(ids.iter().flatten().cloned());
            if is_head {
                let [before, after] = ids;
                let first = dir.head_ends.take().map_or(before, |[first, _]| first);
                dir.head_ends = Some([first, after]);
            }
            dir.refs.entry(name).or_default().push(old, new);
        }
    }

    fn add_staged(&mut self, workspace: &Workspace, facts: &GitFacts) -> Result<()> {
        let Some(list) = &facts.staged else { return Ok(()) };
        let list = workspace.versions.read(list).map_err(|_| {
            InputError::new("the store no longer has the earlier state of git's index")
                .hint("`kaizafs gc` drops that of old sessions. Nothing was changed.")
        })?;
        let changes: Vec<StagedChange> = serde_json::from_slice(&list).map_err(io::Error::from)?;
        let base = facts.head_before.as_deref().map(|commit| self.origin(commit));
        let dir = self.dirs.entry(facts.git_dir.clone()).or_default();
        for StagedChange { path, old, new } in changes {
            let StagedMoves { moves, bases } = dir.staged.entry(path).or_default();
            moves.push(old, new);
            bases.resize(moves.as_slice().len(), base.clone());
        }
        Ok(())
    }
}
