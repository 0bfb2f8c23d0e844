//! What the tree must hold: the gates and a filesystem, in as few lines as say it.

use std::collections::{BTreeMap, BTreeSet};

use crate::files::{Listing, sha256};

/// No plan covers the last.
pub const TOPS: [&str; 3] = ["src", "lib", "vault"];

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Dir,
    File { text: String, mode: u32 },
}

pub struct Plan {
    pub id: String,
    pub scope: Vec<&'static str>,
    pub active: bool,
}

#[derive(Default)]
pub struct Model {
    pub tree: BTreeMap<String, Node>,
    pub plans: Vec<Plan>,
    pub citations: BTreeMap<String, usize>,
    /// For a few seconds a refused write keeps its path from being removed, and brings back what
    /// was removed from there. The model has no clock, so it allows these and does not demand them.
    pub refused: BTreeSet<String>,
    pub removed: BTreeMap<String, Vec<Node>>,
}

pub fn is_within(path: &str, dir: &str) -> bool {
    path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn parent(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(dir, _)| dir)
}

impl Model {
    /// The nearest citation of an active plan decides.
    pub fn permits(&self, path: &str) -> bool {
        let places = std::iter::successors(Some(path), |place| parent(place));
        let mut cited = places.filter_map(|place| Some(&self.plans[*self.citations.get(place)?]));
        cited
            .find(|plan| plan.active)
            .is_some_and(|plan| plan.scope.iter().any(|top| is_within(path, top)))
    }

    pub fn below(&self, dir: &str) -> Vec<String> {
        self.tree.keys().filter(|path| is_within(path, dir)).cloned().collect()
    }

    pub fn has_home(&self, path: &str) -> bool {
        parent(path).is_some_and(|dir| self.tree.contains_key(dir))
    }

    pub fn file(&self, path: &str) -> Option<(&str, u32)> {
        match self.tree.get(path)? {
            Node::File { text, mode } => Some((text, *mode)),
            Node::Dir => None,
        }
    }

    /// A file that was there keeps its mode.
    pub fn write(&mut self, path: &str, text: &str) {
        let mode = self.file(path).map_or(0o644, |(_, mode)| mode);
        self.tree.insert(path.into(), Node::File { text: text.into(), mode });
    }

    pub fn remove(&mut self, path: &str) -> Node {
        let node = self.tree.remove(path).unwrap();
        self.removed.entry(path.into()).or_default().push(node.clone());
        node
    }

    pub fn listing(&self) -> Listing {
        let below_tops = self.tree.iter().filter(|(path, _)| path.contains('/'));
        below_tops.map(|(path, node)| (path.clone(), node.listed())).collect()
    }
}

impl Node {
    pub fn listed(&self) -> (u32, Option<String>) {
        match self {
            Self::Dir => (libc::S_IFDIR | 0o755, None),
            Self::File { text, mode } => (libc::S_IFREG | mode, Some(sha256(text))),
        }
    }
}
