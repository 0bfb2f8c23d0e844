//! Explaining each path that a range of commits changes.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::part::whole_or_part;
use super::recorded::RecordedChanges;
use super::route::{Class, Route};
use super::search::{Edges, LARGEST_TEXT, Side};
use crate::git::changes::Blobs;
use crate::git::hooks;
use crate::git::range::{self, Blob, Changes, Commit};
use crate::history::lost_tests::TestChange;
use crate::history::{Chains, Progress};
use crate::ledger::{FileMode, Step, Version};
use crate::types::{Digest, Hasher, PlanId, RelPath, Result};
use crate::workspace::Workspace;

const SUBMODULE: u32 = 0o160000;

/// The verdict on each path that a range of commits changes.
#[derive(Serialize)]
pub struct Range {
    pub base: String,
    pub end: String,
    pub paths: Vec<Explained>,
    /// The steps on their routes that no other device could explain.
    #[serde(skip)]
    pub(crate) private: Vec<(Step, Route)>,
}

#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    pub step: Step,
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
    /// What the range does to its tests, if it has any.
    #[serde(skip)]
    pub(crate) tests: Option<TestChange>,
}

/// The commits of a range, with what has been asked of git about them.
struct Repository {
    dir: PathBuf,
    blobs: Blobs,
    commits: Vec<Commit>,
    /// The keys whose signed commits are exempt.
    trusted: Vec<String>,
    /// By two commits, what differs between them.
    diffs: HashMap<(String, String), Changes>,
    /// By commit, whether a trusted key signed it.
    signed: HashMap<String, bool>,
    /// By merge commit, the merge base of its parents.
    bases: HashMap<String, Option<String>>,
    /// By commit, whether it names evidence that is not here.
    ahead: HashMap<String, bool>,
    private: Vec<(Step, Route)>,
}

/// Hashes a blob as git writes it out.
struct BlobSink {
    hasher: Hasher,
    /// Its bytes, unless they are more than [`LARGEST_TEXT`].
    text: Option<Vec<u8>>,
}

impl Write for BlobSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.text.take_if(|text| (text.len() + bytes.len()) as u64 > LARGEST_TEXT);
        if let Some(text) = &mut self.text {
            text.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Looks for recorded changes that lead to what the range leaves at each path.
pub fn explain(workspace: &Workspace, range: &str, progress: Progress) -> Result<Range> {
    explain_in(workspace, &workspace.tree.via(), range, progress)
}

/// As [`explain`], for commits that are read in the repository at `dir`.
pub fn explain_in(
    workspace: &Workspace,
    dir: &Path,
    range: &str,
    progress: Progress,
) -> Result<Range> {
    let (base, end) = range::base_and_end(dir, range)?;
    let net = range::between(dir, &base, &end)?;
    let mut recorded = RecordedChanges::new(workspace)?;
    let mut repository =
        Repository::open_at(workspace, dir.into(), range::commits(dir, &base, &end)?)?;
    let mut paths = Vec::new();
    for (path, [old, new]) in &net {
        progress(paths.len() as u64, net.len() as u64);
        let old = repository.side(old)?;
        let new = repository.side(new)?;
        let mut route = repository.whole_route(path, &recorded.at(path)?, &old, &new)?;
        if route.is_none()
            && let Some(edges) = recorded.across_renames(path, &base)?
        {
            route = repository.whole_route(path, &edges, &old, &new)?;
        }
        let Route { class, plans, .. } = match route {
            Some(route) => route,
            None if repository.is_ahead(path, workspace, &recorded.chains)? => {
                Route::of(Class::NotSynced)
            }
            None => Route::of(Class::Unexplained),
        };
        let step = Step { path: path.clone(), before: old.version, after: new.version };
        let tests = TestChange::of(&step, old.text.as_deref(), new.text.as_deref());
        paths.push(Explained { step, class, plans, tests });
    }
    Ok(Range { base, end, paths, private: repository.private })
}

/// The first of these commits with a change that no recorded one explains, and that change's path.
/// They are read in the repository at `dir`, whose files the workspace has below `root`.
pub fn first_unexplained(
    workspace: &Workspace,
    dir: &Path,
    root: &RelPath,
    commits: &[Commit],
) -> Result<Option<(String, RelPath)>> {
    let mut recorded = RecordedChanges::new(workspace)?;
    let mut repository = Repository::open_at(workspace, dir.into(), Vec::new())?;
    // Renames are looked up in the workspace's own repository, before these commits.
    let own: BTreeSet<_> = commits.iter().map(|commit| &commit.id).collect();
    let parents = commits.iter().flat_map(|commit| &commit.parents);
    let bases: BTreeSet<_> = parents.filter(|id| root.is_root() && !own.contains(id)).collect();
    for commit in commits {
        let mut paths = BTreeSet::new();
        for parent in &commit.parents {
            paths.extend(range::between(dir, parent, &commit.id)?.into_keys());
        }
        for path in paths {
            let in_workspace = root.join(path.as_bytes());
            let mut route = repository.commit(commit, &path, &recorded.at(&in_workspace)?)?;
            for base in &bases {
                if route.is_none()
                    && let Some(edges) = recorded.across_renames(&path, base)?
                {
                    route = repository.commit(commit, &path, &edges)?;
                }
            }
            if !route.is_some_and(|route| route.class.passes()) {
                return Ok(Some((commit.id.clone(), in_workspace)));
            }
        }
    }
    Ok(None)
}

/// The plans under which recorded changes lead from one of git's trees to the other.
pub fn plans_between(workspace: &Workspace, [old, new]: &[String; 2]) -> Result<BTreeSet<PlanId>> {
    let mut recorded = RecordedChanges::new(workspace)?;
    let mut repository = Repository::open(workspace, Vec::new())?;
    let mut plans = BTreeSet::new();
    for (path, [old, new]) in range::between(&workspace.tree.via(), old, new)? {
        let route =
            whole_or_part(&recorded.at(&path)?, &repository.side(&old)?, &repository.side(&new)?)?;
        plans.extend(route.into_iter().flat_map(|route| route.plans));
    }
    Ok(plans)
}

impl Repository {
    fn open(workspace: &Workspace, commits: Vec<Commit>) -> Result<Self> {
        Self::open_at(workspace, workspace.tree.via(), commits)
    }

    fn open_at(workspace: &Workspace, dir: PathBuf, commits: Vec<Commit>) -> Result<Self> {
        let trusted = workspace.context()?.state.policy.trusted_commit_keys.clone();

        Ok(Self {
            blobs: Blobs::open(&dir)?,
            dir,
            commits,
            trusted,
            diffs: HashMap::new(),
            signed: HashMap::new(),
            bases: HashMap::new(),
            ahead: HashMap::new(),
            private: Vec::new(),
        })
    }

    /// Looks for a route, and notes it if it has to be attested.
    fn route(
        &mut self,
        path: &RelPath,
        edges: &Edges,
        old: &Side,
        new: &Side,
    ) -> Result<Option<Route>> {
        let route = whole_or_part(edges, old, new)?;
        if let Some(route) = route.clone().filter(|route| route.private && route.class.passes()) {
            self.private.push((
                Step { path: path.clone(), before: old.version, after: new.version },
                route,
            ));
        }
        Ok(route)
    }

    /// Looks for a route for the range's net change, or else for each commit's part in it.
    fn whole_route(
        &mut self,
        path: &RelPath,
        edges: &Edges,
        old: &Side,
        new: &Side,
    ) -> Result<Option<Route>> {
        if let Some(route) = self.route(path, edges, old, new)? {
            return Ok(Some(route));
        }
        let commits = std::mem::take(&mut self.commits);
        let whole = self.each_commit(&commits, path, edges);
        self.commits = commits;
        whole
    }

    /// Whether a commit that changes the path names a plan or a line that this clone lacks. Anyone
    /// can write a trailer, so this only chooses the words for a failure.
    fn is_ahead(&mut self, path: &RelPath, workspace: &Workspace, chains: &Chains) -> Result<bool> {
        let context = workspace.context()?;
        let lacks_plan = |id: &String| {
            id.parse::<PlanId>().is_ok_and(|id| !context.state.plans.contains_key(&id))
        };
        let lacks_line = |place: &String| {
            let place = place
                .split_once(':')
                .and_then(|(name, seq)| name.parse().ok().zip(seq.parse().ok()));
            place.is_some_and(|(name, seq)| !chains.reaches(&name, seq))
        };
        let firsts =
            self.commits.iter().filter_map(|it| Some((it.parents.first()?.clone(), it.id.clone())));
        for (parent, commit) in firsts.collect::<Vec<_>>() {
            if self.change(&parent, &commit, path)?.is_none() {
                continue;
            }
            if !self.ahead.contains_key(&commit) {
                let ahead = hooks::trailers(&self.dir, &commit, hooks::PLAN_TRAILER)?
                    .iter()
                    .any(lacks_plan)
                    || hooks::trailers(&self.dir, &commit, hooks::LEDGER_TRAILER)?
                        .iter()
                        .any(lacks_line);
                self.ahead.insert(commit.clone(), ahead);
            }
            if self.ahead.get(&commit) == Some(&true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn side(&mut self, blob: &Option<Blob>) -> Result<Side> {
        let Some(Blob { mode, id }) = blob else { return Ok(Side::default()) };
        let version =
            |digest: Digest| Some(Version { mode: FileMode(*mode), content: Some(digest.into()) });
        if *mode == SUBMODULE {
            return Ok(Side { version: version(Digest::of(id)), text: None });
        }
        let mut sink = BlobSink { hasher: Hasher::default(), text: Some(Vec::new()) };
        self.blobs.copy(id, &mut sink)?;
        Ok(Side { version: version(sink.hasher.finish()), text: sink.text })
    }

    /// What the path has in each of two commits, if that differs.
    fn change(
        &mut self,
        old: &str,
        new: &str,
        path: &RelPath,
    ) -> Result<Option<[Option<Blob>; 2]>> {
        let key = (old.to_owned(), new.to_owned());
        if !self.diffs.contains_key(&key) {
            self.diffs.insert(key.clone(), range::between(&self.dir, old, new)?);
        }
        Ok(self.diffs.get(&key).and_then(|changes| changes.get(path)).cloned())
    }

    fn is_exempt(&mut self, commit: &str) -> Result<bool> {
        if !self.signed.contains_key(commit) {
            self.signed
                .insert(commit.into(), range::is_signed_by(&self.dir, commit, &self.trusted)?);
        }
        Ok(self.signed.get(commit) == Some(&true))
    }

    /// Explains each commit's change to the path in turn.
    fn each_commit(
        &mut self,
        commits: &[Commit],
        path: &RelPath,
        edges: &Edges,
    ) -> Result<Option<Route>> {
        let mut whole = Route::default();
        for commit in commits {
            let Some(route) = self.commit(commit, path, edges)? else { return Ok(None) };
            whole = route.and(&whole);
        }
        Ok(Some(whole))
    }

    /// Explains one commit's change to the path. A merge needs no route where git's own merge gives
    /// its result.
    fn commit(&mut self, commit: &Commit, path: &RelPath, edges: &Edges) -> Result<Option<Route>> {
        let mut changes = Vec::new();
        for parent in &commit.parents {
            changes.push(self.change(parent, &commit.id, path)?);
        }
        // A commit with no parent brings in files from nowhere, which its merge must answer for.
        let Some([_, new]) = changes.iter().flatten().next() else {
            return Ok(Some(Route::default()));
        };
        let mut parents = Vec::new();
        for change in &changes {
            parents.push(self.side(change.as_ref().map_or(new, |[old, _]| old))?);
        }
        let merged = self.side(new)?;

        if let ([one, other], [ours, theirs]) = (&commit.parents[..], &parents[..]) {
            let base = self.bases.entry(commit.id.clone());
            if let Some(base) =
                base.or_insert_with(|| range::merge_base(&self.dir, one, other)).clone()
            {
                let change = self.change(&base, &commit.id, path)?;
                let base = self.side(change.as_ref().map_or(new, |[old, _]| old))?;
                let sides = [&base, ours, theirs];
                if range::merge_whole(sides.map(|side| side.version)) == Some(merged.version) {
                    return Ok(Some(Route::default()));
                }
                if let [Some(base), Some(ours), Some(theirs)] = sides.map(|side| &side.text)
                    && range::merge_whole(sides.map(Side::mode)) == Some(merged.mode())
                    && range::merge(base, ours, theirs)?.is_some_and(|it| Some(it) == merged.text)
                {
                    return Ok(Some(Route::of(Class::CleanMerge)));
                }
                // A side that left the path alone is no start: a route from it drops the other's
                // work.
                parents.retain(|parent| parent.version != base.version);
                if parents.is_empty() {
                    parents.push(base);
                }
            }
        }
        for parent in parents.iter().filter(|parent| parent.version != merged.version) {
            if let Some(route) = self.route(path, edges, parent, &merged)? {
                return Ok(Some(route));
            }
        }
        Ok(self.is_exempt(&commit.id)?.then(|| Route::of(Class::Exempt)))
    }
}
