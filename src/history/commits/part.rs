//! Explains a commit of some of a recorded change's hunks, as `git add -p` makes.

use std::collections::HashSet;

use super::reach::reach;
use super::route::Route;
use super::search::{Edges, Side, without_cr};
use crate::git::range;
use crate::types::Result;

/// How many merges are tried for one change.
const MOST_MERGES: usize = 50;

/// Whether `part` has some of the hunks that lead from `start` to `end`, and nothing else. Each
/// merge that this takes is counted off `merges_left`.
fn is_part([start, part, end]: [&[u8]; 3], merges_left: &mut usize) -> Result<bool> {
    if part == start || part == end {
        return Ok(true);
    }
    let lines = |text| <[u8]>::split(text, |&byte| byte == b'\n');
    let known: HashSet<_> = lines(start).chain(lines(end)).collect();
    if *merges_left == 0 || !lines(part).all(|line| known.contains(line)) {
        return Ok(false);
    }
    *merges_left -= 1;
    Ok(range::merge(start, part, end)?.is_some_and(|merged| merged == end))
}

/// The route of recorded changes from `old` to `new`: of whole ones, or else of a part of one.
pub fn whole_or_part(edges: &Edges, old: &Side, new: &Side) -> Result<Option<Route>> {
    match edges.whole_route(old, new)? {
        None => Ok(route(edges, old, new)?.map(|route| Route { private: true, ..route })),
        whole => Ok(whole),
    }
}

/// Looks for a run of recorded changes that `old` has some hunks of, or none, and `new` more.
fn route(edges: &Edges, old: &Side, new: &Side) -> Result<Option<Route>> {
    let (Some(before), Some(after)) = (&old.text, &new.text) else { return Ok(None) };
    let [before, after] = [before, after].map(|text| without_cr(text));
    let chains = edges.newest();
    let all = || chains.iter().copied().flatten().rev();
    let mut merges_left = MOST_MERGES;
    let mut ends = HashSet::new();
    for end in all().map(|edge| edge.to).filter(|end| ends.insert(*end)) {
        let Some(whole) = edges.text(end) else { continue };
        let has_mode = new.mode() == old.mode() || new.mode() == end.map(|it| it.mode);
        if !has_mode || before == after || !is_part([&before, &after, &whole], &mut merges_left)? {
            continue;
        }
        let starts: HashSet<_> = all().filter_map(|edge| edge.from).collect();
        for start in starts {
            if let Some(route) = reach(&chains, |version| version == start).remove(&end)
                && start.map(|it| it.mode) == old.mode()
                && let Some(first) = edges.text(start)
                && is_part([&first, &before, &whole], &mut merges_left)?
            {
                return Ok(Some(route));
            }
        }
    }
    Ok(None)
}
