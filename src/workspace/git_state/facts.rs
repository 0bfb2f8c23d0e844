//! The facts of `git_refs` and `git_index` entries.

use serde::{Deserialize, Serialize};

use crate::git::formats::commit::Commit;
use crate::git::formats::refs::{RefName, RefValue, Stash, short_id, short_name};
use crate::ledger::{Entry, Facts, Tool};
use crate::types::{KeyedDigest, RelPath, printable};

/// A change to a ref. One that is absent or broken has no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefMove {
    #[serde(rename = "ref")]
    pub name: RefName,
    pub old: Option<RefValue>,
    pub new: Option<RefValue>,
}

impl RefMove {
    /// The ref in words, such as "branch main".
    pub fn subject(&self) -> String {
        let kinds =
            [("refs/heads", "branch "), ("refs/tags", "tag "), ("refs/remotes", "remote branch ")];
        let kind = kinds.iter().find(|(dir, _)| self.name.is_within(dir)).map_or("", |it| it.1);
        format!("{kind}{}", short_name(&self.name))
    }
}

/// An entry that was put on the stash, or taken off it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StashChange {
    #[serde(flatten)]
    pub entry: Stash,
    pub dropped: bool,
    /// How many older entries lay below it.
    pub position: usize,
}

impl StashChange {
    /// The entry in words.
    pub fn subject(&self) -> String {
        format!("stash {} \"{}\"", short_id(&self.entry.id), printable(&self.entry.message))
    }
}

/// What one change did to a git directory.
#[serde_with::apply(
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
)]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitFacts {
    /// The git directory, such as `.git`. A linked worktree's own has its HEAD and its index.
    pub git_dir: RelPath,
    pub refs: Vec<RefMove>,
    /// In the order in which they could be made one by one.
    pub stash: Vec<StashChange>,
    /// The commits that the session made, and that these moves are the first to reach.
    pub commits: Vec<Commit>,
    /// The option or the variable by which those commits were made without hooks.
    pub hooks_skipped: Option<String>,
    /// The keyed hash under which the store has the list of changes to the index.
    pub staged: Option<KeyedDigest>,
    /// Where HEAD or the index changes, the commit that HEAD led to before.
    pub head_before: Option<String>,
    /// Where HEAD changes, the commit that it leads to afterwards.
    pub head_after: Option<String>,
}

impl Facts for GitFacts {}

impl GitFacts {
    /// The facts of an entry, if it records such a change.
    pub fn of(entry: &Entry) -> Option<Self> {
        matches!(entry.tool, Tool::GitRefs | Tool::GitIndex).then(|| entry.try_facts()).flatten()
    }
}
