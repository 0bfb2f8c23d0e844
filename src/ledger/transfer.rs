//! What kaizafs fetched from a git remote, and pushed to it, on behalf of runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::detail::{Facts, is_default};

/// The facts of a `fetch` or a `push` entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TransferFacts {
    /// The remote's URL, without credentials.
    pub url: String,
    /// The remote's name in the workspace's repository. A submodule's remote has none.
    #[serde(skip_serializing_if = "is_default")]
    pub remote: Option<String>,
    /// In a fetch, the remote's default branch, such as `refs/heads/main`.
    #[serde(skip_serializing_if = "is_default")]
    pub head: Option<String>,
    /// The refs that a push moved, or that a fetch found moved since the one before.
    pub refs: Vec<RemoteRefMove>,
}

impl Facts for TransferFacts {}

/// A change to one of a remote's refs, by its full name there. A ref that is absent has no id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteRefMove {
    #[serde(rename = "ref")]
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// A remote as kaizafs last saw it, in a fetch.
///
/// A tip is the remote's own word. The objects are another matter: they may never have been asked
/// for, and a run can replace them. A tip may also be one that a run pushed.
#[derive(Clone, Debug, Default)]
pub struct FetchedRemote {
    /// Its name in the workspace's repository. A submodule's remote has none.
    pub name: Option<String>,
    /// Its default branch, such as `refs/heads/main`.
    pub head: Option<String>,
    /// The object id of each branch and tag, by its full name on the remote.
    pub tips: BTreeMap<String, String>,
    /// The ids that each ref had before, oldest first.
    pub earlier: BTreeMap<String, Vec<String>>,
}

impl FetchedRemote {
    /// Folds in one fetch.
    pub fn apply(&mut self, fetch: TransferFacts) {
        self.name = fetch.remote;
        self.head = fetch.head;
        for RemoteRefMove { name, new, .. } in fetch.refs {
            let old = match new {
                Some(new) => self.tips.insert(name.clone(), new),
                None => self.tips.remove(&name),
            };
            if let Some(old) = old {
                self.earlier.entry(name).or_default().push(old);
            }
        }
    }
}
