//! Which versions of a path its recorded changes lead to. Each device's count in their order, and
//! nothing orders one device's with another's.

use std::collections::HashMap;

use super::route::Route;
use crate::ledger::Version;

#[derive(Clone)]
pub(crate) struct Edge {
    /// `None` for drift at a path that the ledger had not seen before.
    pub from: Option<Option<Version>>,
    pub to: Option<Version>,
    pub route: Route,
}

#[derive(Clone, Default)]
struct Way {
    route: Route,
    /// For each chain, the first of its edges that may come next.
    next: Vec<usize>,
}

impl Way {
    fn is_as_good_as(&self, other: &Self) -> bool {
        self.route.rank() <= other.route.rank()
            && self.next.iter().zip(&other.next).all(|(a, b)| a <= b)
    }
}

/// The best route to each version, of those that start with an edge from one that `is_start` picks.
pub(crate) fn reach(
    chains: &[&[Edge]],
    is_start: impl Fn(Option<Version>) -> bool,
) -> HashMap<Option<Version>, Route> {
    // One pass over one chain keeps its order with no more ado.
    let several = chains.len() > 1;
    let start = [Way { next: vec![0; if several { chains.len() } else { 0 }], ..Way::default() }];
    let (mut reached, mut improved) = (HashMap::<Option<Version>, Vec<Way>>::new(), true);
    while std::mem::take(&mut improved) {
        for (chain, edges) in chains.iter().enumerate() {
            for (place, edge) in edges.iter().enumerate() {
                let ways = match edge.from.filter(|from| !is_start(*from)) {
                    None => &start[..],
                    Some(from) => reached.get(&from).map_or(&[][..], Vec::as_slice),
                };
                let in_order =
                    ways.iter().filter(|way| way.next.get(chain).is_none_or(|next| *next <= place));
                for mut way in in_order.cloned().collect::<Vec<_>>() {
                    way.route = way.route.and(&edge.route);
                    way.next.get_mut(chain).into_iter().for_each(|next| *next = place + 1);
                    let known = reached.entry(edge.to).or_default();
                    let is_needless =
                        |it: &Way| it.is_as_good_as(&way) && (several || !way.is_as_good_as(it));
                    if !known.iter().any(is_needless) {
                        known.retain(|it| !way.is_as_good_as(it));
                        known.push(way);
                        improved = several;
                    }
                }
            }
        }
    }
    let best = |ways: Vec<Way>| ways.into_iter().map(|way| way.route).min_by_key(Route::rank);
    reached.into_iter().filter_map(|(version, ways)| Some((version, best(ways)?))).collect()
}
