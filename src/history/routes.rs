//! Whether recorded changes lead from what one commit has at a path to what another has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::Serialize;

use crate::git::range;
use crate::ledger::{Entry, FileMode, Filter, Outcome, Step, Tool, Version};
use crate::plan::Kind;
use crate::types::{Content, Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// Larger files are neither converted nor merged.
pub(super) const LARGEST_TEXT: u64 = 8 << 20;
/// How many of a path's newest changes a merge is looked for among.
const MERGE_RECALL: usize = 300;

/// From the best explanation to none. A path has the worst of the classes on its route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Planned,
    Operator,
    Adopted,
    CleanMerge,
    Exempt,
    Unexplained,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ").as_str())
    }
}

#[derive(Clone, Default)]
pub(super) struct Route {
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
}

impl Route {
    pub fn of(class: Class) -> Self {
        Self { class, plans: BTreeSet::new() }
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.class = self.class.max(other.class);
        self.plans.extend(&other.plans);
        self
    }
}

/// What a commit has at a path.
#[derive(Clone, Default)]
pub(super) struct Side {
    pub version: Option<Version>,
    /// Absent for a large file.
    pub text: Option<Vec<u8>>,
}

struct Edge {
    /// `None` for drift at a path that the ledger had not seen before.
    from: Option<Option<Version>>,
    to: Option<Version>,
    route: Route,
}

/// Every change that has authority, in the order in which it happened.
pub(super) struct Recorded<'a> {
    workspace: &'a Workspace,
    adopted: HashSet<Digest>,
    committed: Vec<Step>,
    /// The lines from nested worktrees, by their path within those.
    nested: HashMap<RelPath, Vec<(Digest, Entry)>>,
}

pub(super) struct Edges<'a> {
    workspace: &'a Workspace,
    edges: Vec<Edge>,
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

fn lines(workspace: &Workspace, filter: Filter) -> Result<Vec<(Digest, Entry)>> {
    let mut lines = Vec::new();
    for line in workspace.find(&Filter { result: Some(Outcome::Ok), ..filter })? {
        let line = line?;
        lines.extend(line.entry().map(|entry| (Digest::of(&line.text), entry)));
    }
    Ok(lines)
}

impl<'a> Recorded<'a> {
    pub fn new(workspace: &'a Workspace) -> Result<Self> {
        let (adoptions, mut nested) = (workspace.adoptions()?, HashMap::<_, Vec<_>>::new());
        for line in lines(workspace, Filter { nested: true, ..Filter::default() })? {
            for step in line.1.steps() {
                nested.entry(line.1.in_worktree(&step.path)).or_default().push(line.clone());
            }
        }
        let adopted = adoptions.drift.into_iter().collect();
        Ok(Self { workspace, adopted, committed: adoptions.committed, nested })
    }

    pub fn at(&self, path: &RelPath) -> Result<Edges<'a>> {
        let (workspace, law) = (self.workspace, self.workspace.law()?);
        let mut lines = lines(workspace, Filter { path: Some(path.clone()), ..Filter::default() })?;
        lines.extend(self.nested.get(path).into_iter().flatten().cloned());
        lines.sort_by_key(|(_, entry)| (entry.found_by().unwrap_or(entry.seq), entry.landed()));

        // An adopted commit has no place in the order, so it may come first or last.
        let committed = || {
            let steps = self.committed.iter().filter(|step| step.path == *path);
            steps.map(|step| Edge {
                from: Some(step.before),
                to: step.after,
                route: Route::of(Class::Adopted),
            })
        };
        let mut edges: Vec<_> = committed().collect();
        for (hash, entry) in &lines {
            let kind =
                entry.plan_hash.and_then(|id| law.state.plans.get(&id)).map(|it| it.plan().kind);
            let class = match (entry.tool, kind) {
                (Tool::Drift, _) if self.adopted.contains(hash) => Class::Adopted,
                _ if !entry.landed() || entry.is("checkout") => continue,
                (Tool::Revert, _) | (_, Some(Kind::Operator | Kind::Observe)) => Class::Operator,
                _ => Class::Planned,
            };
            for step in entry.steps().filter(|step| entry.in_worktree(&step.path) == *path) {
                let from = (!entry.is("first_seen")).then(|| self.plain(step.before));
                let route = Route { class, plans: entry.plan_hash.into_iter().collect() };
                edges.push(Edge { from, to: self.plain(step.after), route });
            }
        }
        edges.extend(committed());
        Ok(Edges { workspace, edges })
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

    /// The best route that starts with an edge from a version that `is_start` picks.
    fn reach(
        edges: &[Edge],
        is_start: impl Fn(Option<Version>) -> bool,
    ) -> HashMap<Option<Version>, Route> {
        let mut reached = HashMap::<Option<Version>, Route>::new();
        for edge in edges {
            let so_far = match edge.from.filter(|from| !is_start(*from)) {
                None => Some(Route::default()),
                Some(from) => reached.get(&from).cloned(),
            };
            if let Some(route) = so_far.map(|route| route.and(&edge.route))
                && reached.get(&edge.to).is_none_or(|best| route.class <= best.class)
            {
                reached.insert(edge.to, route);
            }
        }
        reached
    }

    fn lead(
        &self,
        old: &Side,
        new: &Side,
        is: impl Fn(&Side, Option<Version>) -> bool,
    ) -> Option<Route> {
        let reached = Self::reach(&self.edges, |version| is(old, version));
        let ends = reached.into_iter().filter(|(version, _)| is(new, *version));
        ends.map(|(_, route)| route).min_by_key(|route| route.class)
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
        match self.lead(old, new, is_exactly).or_else(|| self.lead(old, new, is_converted)) {
            None => self.replayed(old, new),
            found => Ok(found),
        }
    }

    /// A rebase or a cherry-pick: a recorded run of changes, merged into another version.
    fn replayed(&self, old: &Side, new: &Side) -> Result<Option<Route>> {
        let (Some(ours), Some(merged)) = (&old.text, &new.text) else { return Ok(None) };
        let edges =
            self.edges.get(self.edges.len().saturating_sub(MERGE_RECALL)..).unwrap_or_default();
        let known = |edge: &&Edge| edge.from.is_some();
        let versions = edges.iter().filter(known).flat_map(|edge| [edge.from.flatten(), edge.to]);
        let sizes: HashMap<_, _> = (versions.collect::<HashSet<_>>().into_iter())
            .filter_map(|version| Some((version, self.text(version)?.len())))
            .collect();
        let ours_and_merged = [ours, merged].map(|text| without_cr(text));
        let [ours, merged] = &ours_and_merged;
        for (base, base_size) in &sizes {
            for (theirs, route) in Self::reach(edges, |version| version == *base) {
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
pub(super) fn merge_whole<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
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
