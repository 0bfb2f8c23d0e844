//! Tells a session's or a plan's own work from what others put into the same files.
//!
//! For each path this follows the file as it would be without that work. It starts as what the first
//! entry found, and takes in each change that came between two entries, and each of upstream's that
//! git brought. What differs from there to the last entry's version is the work.

use std::collections::{BTreeMap, BTreeSet};

use super::patch::lines;
use crate::ledger::{ChangeFacts, Entry, Step, Tool, UpstreamFacts, Version, Versions};
use crate::types::RelPath;

type Change = [Option<Version>; 2];

/// The net effect of these landed changes, as one entry for each path that they leave changed. Moves
/// to trusted trees, the checkouts of worktrees and ignored output are left out, and so are git's own
/// files, unless a change to one needed a plan.
pub fn own_work<'a>(
    versions: &Versions,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> Vec<Entry> {
    let mut paths = BTreeMap::<RelPath, Vec<(Step, Vec<Change>)>>::new();
    let mut planned = BTreeSet::new();
    for entry in entries {
        let UpstreamFacts { trusted, upstream, .. } = entry.facts();
        let ChangeFacts { checkout, output, .. } = entry.facts();
        if trusted.is_none() && !checkout && !output {
            for step in entry.steps() {
                if step.path.is_in_git_dir() && entry.plan_hash.is_some() {
                    planned.insert(step.path.clone());
                }
                paths.entry(step.path.clone()).or_default().push((step, upstream.clone()));
            }
        }
    }
    paths.retain(|path, _| !path.is_in_git_dir() || planned.contains(path));
    let texts = Texts(versions);
    let net = paths.into_iter().filter_map(|(path, steps)| {
        let [before, after] = texts.own_change(&steps)?;
        let entry = Entry::at(Tool::Write, &path).between(before, after);
        (!versions.same(before, after)).then_some(entry)
    });
    net.collect()
}

struct Texts<'a>(&'a Versions);

impl Texts<'_> {
    /// A path's version without the work and with it, given its steps and upstream's changes.
    fn own_change(&self, steps: &[(Step, Vec<Change>)]) -> Option<Change> {
        let mut without = steps.first()?.0.before;
        let mut current = without;
        let mut is_new = without.is_none();
        // Each change of upstream's, and the place of the last step that may have brought it or,
        // as `--abort` does, taken it away again.
        let last_places = steps
            .iter()
            .enumerate()
            .flat_map(|(place, (_, upstream))| upstream.iter().map(move |change| (*change, place)));
        let last_places: std::collections::HashMap<_, _> = last_places.collect();
        for (place, (step, upstream)) in steps.iter().enumerate() {
            if !self.0.same(current, step.before) {
                without = self.with_change(without, [current, step.before]);
            }
            current = step.after;
            for change in upstream.iter().filter(|it| last_places.get(*it) == Some(&place)) {
                let merged = self.with_change(without, *change);
                if self.is_nearer(merged, without, current) {
                    without = merged;
                    is_new = false;
                }
            }
        }
        if is_new && without.and(current).is_some() && !self.0.same(without, current) {
            // The work made the file, so others' lines are taken out of it instead.
            let emptied = current.and_then(|it| self.store(it, &[]));
            return Some([None, self.with_change(current, [without, emptied])]);
        }
        Some([without, current])
    }

    /// The text of a version. That of a file which does not exist is empty.
    fn read(&self, version: Option<Version>) -> Option<Vec<u8>> {
        lines::read(self.0, version).filter(|_| version.is_none_or(|it| it.mode.kind().is_file()))
    }

    fn store(&self, like: Version, text: &[u8]) -> Option<Version> {
        let stored =
            self.0.put(&text).inspect_err(|error| log::warn!("cannot store a text: {error}"));
        Some(Version { content: Some(stored.ok()?.into()), ..like })
    }

    /// A version with someone's change made to it too. One that cannot take it stays as it is.
    fn with_change(&self, version: Option<Version>, [from, to]: Change) -> Option<Version> {
        let content = |version: Option<Version>| {
            let content = version?.content?;
            Some(self.0.plain(content).map_or(content, Into::into))
        };
        // Git keeps only the executable bit of a mode.
        let in_git = |version: Option<Version>| version.map(|it| it.mode.in_git());
        let moded = if in_git(from) == in_git(to) { version.or(to) } else { to };
        let mode = moded?.mode;
        if content(version) == content(from) {
            return to.map(|to| Version { mode, ..to });
        }
        let merged = || {
            let text = lines::merge(&self.read(from)?, &self.read(version)?, &self.read(to)?);
            self.store(Version { mode, content: None }, &text)
        };
        merged().or(version)
    }

    /// Whether `one` is nearer than `other` to the version `to`.
    fn is_nearer(&self, one: Option<Version>, other: Option<Version>, to: Option<Version>) -> bool {
        let in_git = |it: Option<Version>| it.map(|it| Version { mode: it.mode.in_git(), ..it });
        if self.0.same(in_git(one), in_git(to)) {
            return true;
        }
        let [Some(one), Some(other), Some(to)] = [one, other, to].map(|it| self.read(it)) else {
            return false;
        };
        // A conflict can show both.
        let has_conflict = lines::split(&to).iter().any(|line| line.starts_with(b"<<<<<<< "));
        lines::distance(&one, &to) < lines::distance(&other, &to) + usize::from(has_conflict)
    }
}
