//! Which statements there are, and which ones each signer knew.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use imbl::HashMap;

use super::Term;
use crate::sign::PublicKey;
use crate::types::Digest;

/// The statements, each linked to those that its signer knew.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: HashMap<Digest, Arc<Node>>,
    /// The statements that no other follows.
    tips: BTreeSet<Digest>,
    /// The terms that no other follows. There is more than one only while a race is being settled.
    ends: BTreeMap<Digest, Arc<Term>>,
}

struct Node {
    parents: Vec<Digest>,
    signer: PublicKey,
    /// The term in force after the statement, as its signer saw things.
    term: Arc<Term>,
}

impl Graph {
    pub fn contains(&self, id: &Digest) -> bool {
        self.nodes.contains_key(id)
    }

    /// The parents of the next statement.
    pub fn tips(&self) -> Vec<Digest> {
        self.tips.iter().copied().collect()
    }

    pub fn ends(&self) -> impl Iterator<Item = &Arc<Term>> {
        self.ends.values()
    }

    /// The term that this statement began.
    pub fn term(&self, id: &Digest) -> Option<&Arc<Term>> {
        self.nodes.get(id).map(|node| &node.term).filter(|term| term.id == *id)
    }

    pub fn signer(&self, id: &Digest) -> Option<&PublicKey> {
        self.nodes.get(id).map(|node| &node.signer)
    }

    /// The newest term that a signer with these parents knew. `None` if a parent is not known.
    pub(super) fn term_after(&self, parents: &[Digest]) -> Option<Arc<Term>> {
        let terms = parents.iter().map(|id| Some(&self.nodes.get(id)?.term));
        let terms = terms.collect::<Option<Vec<_>>>()?;
        Some(terms.into_iter().max_by_key(|term| (term.rank, term.id)).cloned().unwrap_or_default())
    }

    /// The statements by this key that a signer with these parents knew.
    pub(super) fn known_by(&self, parents: &[Digest], key: &PublicKey) -> HashSet<Digest> {
        let mut known = HashSet::new();
        let mut next = parents.to_vec();
        while let Some(id) = next.pop() {
            if let Some(node) = self.nodes.get(&id).filter(|_| known.insert(id)) {
                next.extend(&node.parents);
            }
        }
        known.retain(|id| self.signer(id) == Some(key));
        known
    }

    /// Adds a statement. `lost` is the last term of a line that it gives up.
    pub(super) fn add(
        &mut self,
        id: Digest,
        parents: Vec<Digest>,
        signer: PublicKey,
        term: Arc<Term>,
        lost: Option<Digest>,
    ) {
        for parent in &parents {
            self.tips.remove(parent);
        }
        self.tips.insert(id);
        if term.id == id {
            for end in [term.after, lost].iter().flatten() {
                self.ends.remove(end);
            }
            self.ends.insert(id, term.clone());
        }
        self.nodes.insert(id, Arc::new(Node { parents, signer, term }));
    }
}
