//! Searches a path's recorded changes for a route from what one commit has there to what another
//! has.

use std::collections::{HashMap, HashSet};

use super::reach::{Edge, reach};
use super::route::{Class, Route};
use crate::git::{attributes, range};
use crate::ledger::{FileMode, Version};
use crate::types::{Content, Result};
use crate::workspace::Workspace;

/// The size of the largest file that is converted or merged.
pub const LARGEST_TEXT: u64 = 8 << 20;
/// How many of a path's newest changes a merge is looked for among.
const MERGE_RECALL: usize = 300;

/// What a commit has at a path.
#[derive(Clone, Default)]
pub struct Side {
    pub version: Option<Version>,
    /// Absent for a large file.
    pub text: Option<Vec<u8>>,
}

/// One path's recorded changes, each as an edge from one version to the next.
pub struct Edges<'a> {
    pub workspace: &'a Workspace,
    /// One list for each chain that changed the path.
    pub chains: Vec<Vec<Edge>>,
}

/// Turns each CRLF into LF.
pub fn without_cr(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let parts =
        lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |it| [it, b"\n"]));
    parts.flatten().copied().collect()
}

impl Edges<'_> {
    /// A version's text with its line ends as git would store them. `None` if it is large, binary
    /// or missing.
    pub fn text(&self, version: Option<Version>) -> Option<Vec<u8>> {
        let stored = self.workspace.versions.get(&version?.content?).ok()?;
        let text = stored.read(
            0,
            usize::try_from(stored.size()).ok().filter(|_| stored.size() <= LARGEST_TEXT)?,
        );
        text.ok().filter(|text| !text.contains(&0)).map(|text| without_cr(&text))
    }

    /// The newest edges of each chain, among which merges are looked for.
    pub fn newest(&self) -> Vec<&[Edge]> {
        let chains = self.chains.iter();
        chains.filter_map(|edges| edges.get(edges.len().saturating_sub(MERGE_RECALL)..)).collect()
    }

    /// The best route between two sides. `matches` says whether a version counts as a side's.
    fn best_route(
        &self,
        old: &Side,
        new: &Side,
        matches: impl Fn(&Side, Option<Version>) -> bool,
    ) -> Option<Route> {
        let chains: Vec<_> = self.chains.iter().map(Vec::as_slice).collect();
        let reached = reach(&chains, |version| matches(old, version));
        let ends = reached.into_iter().filter(|(version, _)| matches(new, *version));
        ends.map(|(_, route)| route).min_by_key(Route::rank)
    }

    /// Looks for a route: exactly, then with line ends converted, then through a merge, and
    /// then as a part of a change.
    pub fn whole_route(&self, old: &Side, new: &Side) -> Result<Option<Route>> {
        let is_exactly = |side: &Side, version: Option<Version>| {
            let as_in_lfs = side.version.zip(side.text.as_deref().and_then(attributes::lfs_object));
            self.workspace.versions.same(side.version, version)
                || as_in_lfs.is_some_and(|(it, content)| {
                    version == Some(Version { content: Some(content.into()), ..it })
                })
        };
        let is_converted = |side: &Side, version: Option<Version>| {
            let mode = |version: Option<Version>| version.map(|it| it.mode);
            is_exactly(side, version)
                || mode(side.version) == mode(version)
                    && side.text.is_some()
                    && side.text == self.text(version)
        };
        if let Some(route) = self.best_route(old, new, is_exactly) {
            return Ok(Some(route));
        }
        let route = match self.best_route(old, new, is_converted) {
            None => self.replayed(old, new)?,
            found => found,
        };
        Ok(route.map(|route| Route { private: true, ..route }))
    }

    /// Looks for a rebase or a cherry-pick: a run of recorded changes that, merged into `old`,
    /// gives `new`.
    fn replayed(&self, old: &Side, new: &Side) -> Result<Option<Route>> {
        let (Some(ours), Some(merged)) = (&old.text, &new.text) else { return Ok(None) };
        let chains = self.newest();
        let known = |edge: &&Edge| edge.from.is_some();
        let versions = chains
            .iter()
            .copied()
            .flatten()
            .filter(known)
            .flat_map(|edge| [edge.from.flatten(), edge.to]);
        let sizes: HashMap<_, _> = (versions.collect::<HashSet<_>>().into_iter())
            .filter_map(|version| Some((version, self.text(version)?.len())))
            .collect();
        let ours_and_merged = [ours, merged].map(|text| without_cr(text));
        let [ours, merged] = &ours_and_merged;
        for (base, base_size) in &sizes {
            for (theirs, route) in reach(&chains, |version| version == *base) {
                // A clean merge grows by as much as the change that it takes in.
                let fits = sizes
                    .get(&theirs)
                    .is_some_and(|size| ours.len() + size == merged.len() + base_size);
                let modes = [*base, old.version, theirs].map(|it| it.map(|it| it.mode));
                if fits
                    && theirs != *base
                    && range::merge_whole(modes) == Some(new.version.map(|it| it.mode))
                    && let Some((base, theirs)) = self.text(*base).zip(self.text(theirs))
                    && range::merge(&base, ours, &theirs)?.as_ref() == Some(merged)
                    && ours != merged
                {
                    return Ok(Some(route.and(&Route::of(Class::CleanMerge))));
                }
            }
        }
        Ok(None)
    }
}

impl Side {
    pub fn mode(&self) -> Option<FileMode> {
        self.version.map(|version| version.mode)
    }
}
