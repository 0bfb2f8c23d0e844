//! Finds the versions of a path that its recorded changes lead to. Each device's changes must be
//! used in their order; nothing orders one device's with another's.

use std::collections::HashMap;

use super::route::Route;
use crate::ledger::Version;

/// One recorded change.
#[derive(Clone)]
pub struct Edge {
    /// `None` for drift at a path that the ledger had not seen before.
    pub from: Option<Option<Version>>,
    pub to: Option<Version>,
    pub route: Route,
}

/// One way to reach a version.
#[derive(Clone, Default)]
struct Candidate {
    route: Route,
    /// For each chain, the first of its edges that may come next.
    next: Vec<usize>,
}

impl Candidate {
    fn is_as_good_as(&self, other: &Self) -> bool {
        self.route.rank() <= other.route.rank()
            && self.next.iter().zip(&other.next).all(|(a, b)| a <= b)
    }
}

/// The best route to each version, of those that start with an edge from one that `is_start` picks.
pub fn reach(
    chains: &[&[Edge]],
    is_start: impl Fn(Option<Version>) -> bool,
) -> HashMap<Option<Version>, Route> {
    // With one chain, a single pass uses its edges in order, and `next` is not needed.
    let several = chains.len() > 1;
    let start = [Candidate {
        next: vec![0; if several { chains.len() } else { 0 }],
        ..Candidate::default()
    }];
    let mut reached = HashMap::<Option<Version>, Vec<Candidate>>::new();
    let mut improved = true;
    while std::mem::take(&mut improved) {
        for (chain, edges) in chains.iter().enumerate() {
            for (place, edge) in edges.iter().enumerate() {
                let candidates = match edge.from.filter(|from| !is_start(*from)) {
                    None => &start[..],
                    Some(from) => reached.get(&from).map_or(&[][..], Vec::as_slice),
                };
                let in_order = candidates.iter().filter(|candidate| {
                    candidate.next.get(chain).is_none_or(|next| *next <= place)
                });
                for mut candidate in in_order.cloned().collect::<Vec<_>>() {
                    candidate.route = candidate.route.and(&edge.route);
                    if let Some(next) = candidate.next.get_mut(chain) {
                        *next = place + 1;
                    }
                    let known = reached.entry(edge.to).or_default();
                    let is_needless = |it: &Candidate| {
                        it.is_as_good_as(&candidate) && (several || !candidate.is_as_good_as(it))
                    };
                    if !known.iter().any(is_needless) {
                        known.retain(|it| !candidate.is_as_good_as(it));
                        known.push(candidate);
                        improved = several;
                    }
                }
            }
        }
    }
    let best = |candidates: Vec<Candidate>| {
        candidates.into_iter().map(|candidate| candidate.route).min_by_key(Route::rank)
    };
    reached
        .into_iter()
        .filter_map(|(version, candidates)| Some((version, best(candidates)?)))
        .collect()
}
