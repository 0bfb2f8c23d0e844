//! Comparing and merging texts line by line.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

use crate::ledger::{Version, Versions};
use crate::types::Content;

/// The size of the largest file whose lines are told apart.
const LARGEST: u64 = 8 << 20;

/// The text of a version, unless it is binary, too large or not stored. That of a file which does
/// not exist is empty.
pub fn read(versions: &Versions, version: Option<Version>) -> Option<Vec<u8>> {
    let Some(version) = version else { return Some(Vec::new()) };
    let stored = versions.get(&version.content?).ok().filter(|it| it.size() <= LARGEST)?;
    stored.read(0, usize::MAX).ok().map(Vec::from).filter(|text| !text.contains(&0))
}

/// Splits a text into lines as git does, at `\n` only.
pub fn split(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn changes(old: &[&[u8]], new: &[&[u8]]) -> impl Iterator<Item = DiffOp> + use<> {
    let deadline = Some(Instant::now() + Duration::from_secs(2));
    let all = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    all.into_iter().filter(|change| change.tag() != DiffTag::Equal)
}

/// How many lines a diff of the two removes, and how many it adds.
pub fn count(old: &[u8], new: &[u8]) -> (usize, usize) {
    changes(&split(old), &split(new)).fold((0, 0), |(removed, added), change| {
        (removed + change.old_range().len(), added + change.new_range().len())
    })
}

/// How many lines a diff of the two adds and removes.
pub fn distance(old: &[u8], new: &[u8]) -> usize {
    let (removed, added) = count(old, new);
    removed + added
}

/// Makes both sides' changes to a base. It never conflicts: a line goes if either side removes it,
/// and lines that both add at one place come one after the other, once if they are the same.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let base = split(base);
    let mut kept: Vec<_> = base.iter().map(Some).collect();
    // By the line that they come before, and whether they replace it.
    let mut added = BTreeMap::<(usize, bool), Vec<&[u8]>>::new();
    for side in [ours, theirs].map(split) {
        // The library's own place for an insertion is not always that in the old text.
        let (mut old_end, mut new_end) = (0, 0);
        for change in changes(&base, &side) {
            let new = change.new_range();
            let start = if change.tag() == DiffTag::Insert {
                old_end + new.start - new_end
            } else {
                change.old_range().start
            };
            let end = start + change.old_range().len();
            (old_end, new_end) = (end, new_end + (start - old_end) + new.len());
            kept.get_mut(start..end).unwrap_or_default().fill(None);
            let lines = added.entry((start, start < end)).or_default();
            let more = side.get(new).unwrap_or_default();
            if lines != more {
                lines.extend(more);
            }
        }
    }
    let mut merged = Vec::new();
    for place in 0..=base.len() {
        let new = added.range((place, false)..=(place, true)).flat_map(|(_, lines)| lines);
        for line in new.chain(kept.get(place).copied().flatten()) {
            if merged.last().is_some_and(|byte| *byte != b'\n') {
                merged.push(b'\n');
            }
            merged.extend_from_slice(line);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::merge;

    #[test]
    fn changes_next_to_each_other_are_both_made() {
        assert_eq!(merge(b"x\nagent\n", b"x\n", b"x\nagent\nmine\n"), b"x\nmine\n");
        assert_eq!(merge(b"a\nb\n", b"A\nb\n", b"a\nnew\nB\n"), b"A\nnew\nB\n");
    }

    proptest! {
        #[test]
        fn one_change_is_made_once(base in "([abc]\n){0,12}", new in "([abc]\n){0,12}") {
            let (base, new) = (base.as_bytes(), new.as_bytes());
            for (ours, theirs) in [(base, new), (new, base), (new, new)] {
                prop_assert_eq!(merge(base, ours, theirs), new);
            }
        }
    }
}
