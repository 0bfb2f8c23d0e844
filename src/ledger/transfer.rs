//! What kaizafs fetched from a git remote, and pushed to it, on behalf of runs.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::detail::{Facts, is_default};
use crate::types::printable;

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

/// The URL and the first few refs, on one line.
impl fmt::Display for TransferFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        f.write_str(&printable(&self.url))?;
        for RemoteRefMove { name, old, new } in self.refs.iter().take(SHOWN) {
            let name = printable(name.strip_prefix("refs/heads/").unwrap_or(name));
            let [old, new] = [old, new].map(|id| printable(id.as_deref().unwrap_or("none")));
            write!(f, ", {name} {old:.8}..{new:.8}")?;
        }
        match self.refs.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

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
