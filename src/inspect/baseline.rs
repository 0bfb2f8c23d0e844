//! Which of the new content's hits the old content did not have.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::hit::Hit;

/// The most findings that one rule reports for one change.
pub const MAX_FINDINGS_PER_RULE: usize = 20;
/// The most hits of the old content that are remembered. Any beyond count as added.
const MAX_BASELINE_HITS: usize = 30_000;

/// A rule's place and a hit's key.
type Identity = (usize, u64);

/// The old content's hits.
#[derive(Default)]
pub struct Baseline {
    by_rule: HashMap<usize, usize>,
    by_identity: HashMap<Identity, usize>,
    by_context: HashMap<(Identity, u64), usize>,
    by_owner: HashMap<(Identity, Arc<[u8]>), usize>,
    total: usize,
}

impl Baseline {
    pub fn add(&mut self, hit: Hit) {
        let of_rule = self.by_rule.entry(hit.rule).or_default();
        // A flood of one rule leaves room for the others.
        if self.total >= MAX_BASELINE_HITS && *of_rule >= MAX_BASELINE_HITS / 100 {
            return;
        }
        *of_rule += 1;
        self.total += 1;
        let identity = (hit.rule, hit.key);
        *self.by_identity.entry(identity).or_default() += 1;
        *self.by_context.entry((identity, hit.context)).or_default() += 1;
        if let Some(owner) = hit.owner {
            *self.by_owner.entry((identity, owner)).or_default() += 1;
        }
    }

    /// How many hits of a rule the old content has.
    pub fn count(&self, rule: usize) -> usize {
        self.by_rule.get(&rule).copied().unwrap_or(0)
    }

    /// The hits that are added, in the order given. More hits can only add to them.
    ///
    /// Where one function's `todo!()` is gone and another's has come, the count is the same. That
    /// is a rename if the first function is gone too, and otherwise a new stub.
    pub fn added<'a>(
        &self,
        hits: impl Iterator<Item = &'a Hit>,
        still_there: &mut dyn FnMut(&Arc<[u8]>) -> io::Result<bool>,
    ) -> io::Result<Vec<&'a Hit>> {
        let mut surplus: HashMap<Identity, isize> = HashMap::new();
        let mut by_context = HashMap::new();
        let mut by_owner = HashMap::new();
        let mut unmatched = Vec::new();
        for hit in hits {
            let identity = (hit.rule, hit.key);
            let before = self.by_identity.get(&identity).map_or(0, |&count| count as isize);
            *surplus.entry(identity).or_insert(-before) += 1;
            if let Some(owner) = &hit.owner {
                *by_owner.entry((identity, owner)).or_insert(0) += 1;
            }
            let seen = by_context.entry((identity, hit.context)).or_insert(0);
            *seen += 1;
            if *seen > self.by_context.get(&(identity, hit.context)).copied().unwrap_or(0) {
                unmatched.push(hit);
            }
        }
        if !unmatched.is_empty() {
            let gone = self.by_owner.iter().filter_map(|((identity, owner), &before)| {
                let now = by_owner.get(&(*identity, owner)).copied().unwrap_or(0);
                (now < before && surplus.contains_key(identity))
                    .then(|| (*identity, owner, before - now))
            });
            let mut gone: Vec<_> = gone.collect();
            // Each question reads the file, so a mass rename gets few, and always the same ones.
            gone.sort_unstable();
            for (identity, owner, count) in gone.into_iter().take(MAX_FINDINGS_PER_RULE) {
                if still_there(owner)? {
                    *surplus.entry(identity).or_default() += count as isize;
                }
            }
        }
        unmatched.retain(|hit| {
            let left = surplus.entry((hit.rule, hit.key)).or_default();
            *left -= 1;
            *left >= 0
        });
        Ok(unmatched)
    }
}
