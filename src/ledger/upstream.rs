//! What an entry says of content that git brought from a trusted tree.

use serde::{Deserialize, Serialize};

use super::detail::{Facts, is_default};
use super::entry::{Entry, Version};

/// The facts of a git step's change that is not all the session's own work.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UpstreamFacts {
    /// The path is outside the scope, and moved with all others to the tree of this commit, or to a
    /// merge with it.
    pub trusted: Option<String>,
    /// That commit is one of the branch's own, whose change was made again, as in a rebase.
    pub replayed: bool,
    /// The path is in the scope. These are upstream's changes to it, which the step may have brought.
    pub upstream: Vec<[Option<Version>; 2]>,
}

impl Facts for UpstreamFacts {}

impl Entry {
    /// Whether it is part of a move to a trusted tree, and so nobody's own work.
    pub fn is_trusted_move(&self) -> bool {
        self.facts::<UpstreamFacts>().trusted.is_some()
    }
}
