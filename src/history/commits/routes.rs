//! Whether recorded changes lead from what one commit has at a path to what another has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::attest::Attested;
use super::reach::{Edge, reach};
use crate::git::range;
use crate::history::{Chains, Seen};
use crate::ledger::{FileMode, Filter, Outcome, Step, Tool, Version};
use crate::plan::Kind;
use crate::policy::Zone;
use crate::state::State;
use crate::types::{Content, Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// Larger files are neither converted nor merged.
pub(crate) const LARGEST_TEXT: u64 = 8 << 20;
/// How many of a path's newest changes a merge is looked for among.
const MERGE_RECALL: usize = 300;

/// From the best explanation to none. A path has the worst of the classes on its route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Planned,
    Operator,
    Adopted,
    CleanMerge,
    Exempt,
    /// It relies on a plan, a key or a device that had ended.
    Late,
    /// Its commit names evidence that this clone does not have.
    NotSynced,
    Unexplained,
}

impl Class {
    pub fn passes(self) -> bool {
        self < Self::Late
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ").as_str())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Route {
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
    /// No other device could find it.
    pub private: bool,
}

impl Route {
    pub fn of(class: Class) -> Self {
        Self { class, ..Self::default() }
    }

    /// The lowest is the best.
    pub fn rank(&self) -> (Class, bool) {
        (self.class, self.private)
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.class = self.class.max(other.class);
        self.plans.extend(&other.plans);
        self.private |= other.private;
        self
    }
}

/// What a commit has at a path.
#[derive(Clone, Default)]
pub(crate) struct Side {
    pub version: Option<Version>,
    /// Absent for a large file.
    pub text: Option<Vec<u8>>,
}

/// Every change that has authority, in the order in which it happened.
pub(crate) struct Recorded<'a> {
    workspace: &'a Workspace,
    adopted: HashSet<Digest>,
    committed: Vec<Step>,
    pub chains: Chains<'a>,
    /// Of each chain, the lines from nested worktrees, by their path within those.
    nested: Vec<HashMap<RelPath, Vec<Seen>>>,
}

pub(crate) struct Edges<'a> {
    workspace: &'a Workspace,
    /// Of each chain that has any.
    chains: Vec<Vec<Edge>>,
}

fn in_git(version: Option<Version>) -> Option<Version> {
    version.filter(|it| it.content.is_some()).map(|it| Version { mode: it.mode.in_git(), ..it })
}

fn without_cr(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let parts =
        lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |it| [it, b"\n"]));
    parts.flatten().copied().collect()
}

impl<'a> Recorded<'a> {
    pub fn new(workspace: &'a Workspace) -> Result<Self> {
        let (adoptions, mut chains) = (workspace.adoptions()?, Chains::open(workspace)?);
        let by_path = |lines: Vec<Seen>| {
            let mut nested = HashMap::<_, Vec<_>>::new();
            for line in lines {
                for step in line.entry.steps() {
                    nested
                        .entry(line.entry.in_worktree(&step.path))
                        .or_default()
                        .push(line.clone());
                }
            }
            nested
        };
        let filter = Filter { nested: true, result: Some(Outcome::Ok), ..Filter::default() };
        let nested = chains.find(&filter)?.into_iter().map(by_path).collect();
        let adopted = adoptions.drift.into_iter().collect();
        Ok(Self { workspace, adopted, committed: adoptions.committed, chains, nested })
    }

    pub fn at(&mut self, path: &RelPath) -> Result<Edges<'a>> {
        let (law, mut chains) = (self.workspace.law()?, Vec::new());
        for (mut lines, nested) in self.chains.at(path)?.into_iter().zip(&self.nested) {
            lines.extend(nested.get(path).into_iter().flatten().cloned());
            lines.sort_by_key(|Seen { entry, .. }| {
                (entry.found_by().unwrap_or(entry.seq), entry.landed())
            });
            chains.push(lines);
        }
        let of_changes =
            chains.iter().flat_map(|lines| self.edges_of(&law.state, path, lines, &[]));
        let mut routes: Vec<_> = of_changes.map(|edge| edge.route).collect();
        routes.dedup_by(|a, b| (a.class, &a.plans) == (b.class, &b.plans));
        let mut chains: Vec<_> =
            chains.iter().map(|lines| self.edges_of(&law.state, path, lines, &routes)).collect();
        chains.retain(|edges| !edges.is_empty());
        // An adopted commit has no place in the order, so it may come first or last.
        let committed = || {
            let steps = self.committed.iter().filter(|step| step.path == *path);
            steps.map(|step| Edge {
                from: Some(step.before),
                to: step.after,
                route: Route::of(Class::Adopted),
            })
        };
        match &mut chains[..] {
            [only] => *only = committed().chain(only.drain(..)).chain(committed()).collect(),
            _ => chains.extend(committed().map(|edge| vec![edge])),
        }
        Ok(Edges { workspace: self.workspace, chains })
    }

    /// `routes` are those of every device's changes to the path, which bound what one can attest.
    fn edges_of(
        &self,
        state: &State,
        path: &RelPath,
        chain: &[Seen],
        routes: &[Route],
    ) -> Vec<Edge> {
        let mut edges = Vec::<Edge>::new();
        for Seen { hash, entry, late } in chain {
            let kind = entry.plan_hash.and_then(|id| state.plans.get(&id)).map(|it| it.plan().kind);
            let mut plans = entry.plan_hash.into_iter().collect();
            let class = match (entry.tool, kind) {
                (Tool::Drift, _) if self.adopted.contains(hash) => Class::Adopted,
                // A device can speak only for a path that it has changed, and for no more authority.
                (Tool::Attest, _) => {
                    let said = entry.detail.as_ref().and_then(|it| Attested::deserialize(it).ok());
                    let Some(said) = said.filter(|_| entry.path.as_ref() == Some(path)) else {
                        continue;
                    };
                    let best = routes.iter().map(|route| route.class).min();
                    let Some(best) = best.filter(|_| chain.iter().any(|it| it.entry.landed()))
                    else {
                        continue;
                    };
                    plans = said.plans;
                    plans.retain(|plan| routes.iter().any(|route| route.plans.contains(plan)));
                    said.class.max(best)
                }
                _ if !entry.landed() || entry.is("checkout") => continue,
                (Tool::Receive, _) => continue,
                (Tool::Revert, _) | (_, Some(Kind::Operator | Kind::Observe)) => Class::Operator,
                // The gates let anything into a free zone, and a commit is no place for that.
                (_, None) if state.policy.zone(path, false) == Zone::Free => continue,
                _ => Class::Planned,
            };
            let class = if *late && class != Class::Adopted { Class::Late } else { class };
            let route = Route { class, plans, private: entry.keyed };
            for step in entry.steps().filter(|step| entry.in_worktree(&step.path) == *path) {
                let from = (!entry.is("first_seen")).then(|| self.plain(step.before));
                edges.push(Edge { from, to: self.plain(step.after), route: route.clone() });
            }
        }
        edges
    }

    /// As git sees it, and with its plain hash where the store still has that.
    fn plain(&self, version: Option<Version>) -> Option<Version> {
        let versions = &self.workspace.versions;
        let plain = |name| versions.plain(&name).unwrap_or(name);
        in_git(version).map(|it| Version { content: it.content.map(plain), ..it })
    }
}

impl Edges<'_> {
    /// A version's text as git stores it where it converts line ends.
    fn text(&self, version: Option<Version>) -> Option<Vec<u8>> {
        let stored = self.workspace.versions.get(&version?.content?).ok()?;
        let text = stored.read(
            0,
            usize::try_from(stored.size()).ok().filter(|_| stored.size() <= LARGEST_TEXT)?,
        );
        text.ok().filter(|text| !text.contains(&0)).map(|text| without_cr(&text))
    }

    fn lead(
        &self,
        old: &Side,
        new: &Side,
        is: impl Fn(&Side, Option<Version>) -> bool,
    ) -> Option<Route> {
        let chains: Vec<_> = self.chains.iter().map(Vec::as_slice).collect();
        let reached = reach(&chains, |version| is(old, version));
        let ends = reached.into_iter().filter(|(version, _)| is(new, *version));
        ends.map(|(_, route)| route).min_by_key(Route::rank)
    }

    pub fn explain(&self, old: &Side, new: &Side) -> Result<Option<Route>> {
        let is_exactly = |side: &Side, version: Option<Version>| {
            let as_in_lfs = side.version.zip(side.lfs_object());
            self.workspace.versions.same(side.version, version)
                || as_in_lfs.is_some_and(|(it, content)| {
                    version == Some(Version { content: Some(content), ..it })
                })
        };
        let is_converted = |side: &Side, version: Option<Version>| {
            let mode = |version: Option<Version>| version.map(|it| it.mode);
            is_exactly(side, version)
                || mode(side.version) == mode(version)
                    && side.text.is_some()
                    && side.text == self.text(version)
        };
        if let Some(route) = self.lead(old, new, is_exactly) {
            return Ok(Some(route));
        }
        let route = match self.lead(old, new, is_converted) {
            None => self.replayed(old, new)?,
            found => found,
        };
        Ok(route.map(|route| Route { private: true, ..route }))
    }

    /// A rebase or a cherry-pick: a recorded run of changes, merged into another version.
    fn replayed(&self, old: &Side, new: &Side) -> Result<Option<Route>> {
        let (Some(ours), Some(merged)) = (&old.text, &new.text) else { return Ok(None) };
        let newest = self
            .chains
            .iter()
            .filter_map(|edges| edges.get(edges.len().saturating_sub(MERGE_RECALL)..));
        let chains: Vec<_> = newest.collect();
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
                    && merge_whole(modes) == Some(new.version.map(|it| it.mode))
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

/// The merge of base, ours and theirs, where at most one side changed it.
pub(crate) fn merge_whole<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    match (ours == base, theirs == base || theirs == ours) {
        (true, _) => Some(theirs),
        (_, true) => Some(ours),
        _ => None,
    }
}

impl Side {
    /// Git LFS commits a pointer that holds the file's SHA-256.
    fn lfs_object(&self) -> Option<Digest> {
        let text = std::str::from_utf8(self.text.as_ref()?).ok()?;
        let rest = text.strip_prefix("version https://git-lfs.github.com/spec/v1\noid sha256:")?;
        let (digest, size) = rest.split_once("\nsize ")?;
        size.strip_suffix('\n')?.parse::<u64>().ok().and(digest.parse().ok())
    }

    pub fn mode(&self) -> Option<FileMode> {
        self.version.map(|version| version.mode)
    }
}
