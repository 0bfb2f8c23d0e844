//! A submodule's files, which may follow the commit that upstream has pinned it to.
//!
//! No gate sees the commit that a run records for a submodule. So only those that upstream records
//! are trusted.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use super::commits::{Commits, Inquiry};
use super::files::{At, Changes, File, Files, Tree};
use crate::git::objects::Objects;
use crate::git::range::Blob;
use crate::types::{RelPath, Result};
use crate::workspace::{Snapshot, Workspace};

/// The commits that a repository can be at.
#[derive(Clone)]
struct Pins {
    /// The one that HEAD names.
    wanted: String,
    /// Those that upstream names.
    trusted: BTreeSet<String>,
    /// Those that upstream or the person has named at some time, and so may be checked out now.
    earlier: BTreeSet<String>,
}

/// One of HEAD's submodules, at any depth.
pub struct Submodule {
    /// Where it is in the workspace.
    place: RelPath,
    pub files: Files,
    pins: Pins,
}

/// The submodules that have been asked about, by their paths.
#[derive(Default)]
pub struct Submodules(RefCell<HashMap<RelPath, Submodule>>);

impl Submodules {
    /// Asks the innermost submodule that a path lies in, about the path from its root.
    pub fn ask<T>(
        &self,
        commits: &Commits,
        head: &str,
        path: &RelPath,
        question: impl FnOnce(&Submodule, &RelPath) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut known = self.0.borrow_mut();
        let mut root = RelPath::ROOT;
        loop {
            let outer = known.get(&root);
            let objects = &outer.map_or(&commits.files, |it| &it.files).objects;
            let commit = outer.map_or(head, |it| &it.pins.wanted);
            let inner = path.relative_to(&root).unwrap_or_default();
            let Some((below, wanted)) = objects.submodule_above(commit, &inner)? else {
                return outer.map(|it| question(it, &inner)).transpose();
            };
            root = root.join(&below);
            if !known.contains_key(&root) {
                let pins = outer
                    .map_or_else(|| Pins::of_worktree(commits, head), |it| Ok(it.pins.clone()))?;
                let place = commits.root.join(&root);
                let dir = commits.workspace.tree.via().join(place.as_path());
                let files = Files::new(Objects::open(&dir)?);
                let named_by = |outer| pinned(objects, outer, &below, &files.objects);
                let trusted = named_by(&pins.trusted)?;
                let earlier = named_by(&pins.earlier)?;
                let pins = Pins { wanted, trusted, earlier };
                known.insert(root.clone(), Submodule { place, files, pins });
            }
        }
    }
}

impl Pins {
    /// The worktree's own commits whose submodules can be followed.
    fn of_worktree(commits: &Commits, head: &str) -> Result<Self> {
        let tips = &commits.tips;
        let forks = commits.since_base(&tips.own)?.forks;
        let mut earlier: BTreeSet<_> =
            [&tips.base[..], &tips.former, &forks].concat().into_iter().collect();
        let inquiry = Inquiry::new(&|_| true, false);
        let mut trusted = BTreeSet::new();
        for commit in &earlier {
            if commits.files.objects.commit(commit)?.is_some()
                && commits.counts(commit, &inquiry)?
            {
                trusted.insert(commit.clone());
            }
        }
        earlier.extend(tips.own.iter().cloned());
        Ok(Self { wanted: head.into(), trusted, earlier })
    }
}

/// The commits that `commits` name for the submodule at `path`. Missing ones are left out.
fn pinned(
    outer: &Objects,
    commits: &BTreeSet<String>,
    path: &RelPath,
    inner: &Objects,
) -> Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for commit in commits {
        if outer.commit(commit)?.is_some()
            && let Some(Blob { id, .. }) = outer.entry(commit, path)?
            && inner.commit(&id)?.is_some()
        {
            ids.insert(id);
        }
    }
    Ok(ids)
}

impl Submodule {
    /// The files that its trusted commits have at a path.
    pub fn files_at(&self, path: &RelPath) -> Result<Vec<Blob>> {
        let files = self.pins.trusted.iter().map(|commit| self.files.objects.file(commit, path));
        files.filter_map(Result::transpose).collect()
    }

    /// Whether a file goes from nothing, or from an earlier commit, to the trusted one that is wanted.
    pub fn follows_upstream(
        &self,
        path: &RelPath,
        [before, after]: [Option<&File>; 2],
    ) -> Result<bool> {
        let Pins { wanted, trusted, earlier } = &self.pins;
        let mut was_committed = before.is_none();
        for commit in earlier {
            was_committed |= self.files.has(&Tree::of(commit), path, before)?;
        }
        Ok(was_committed
            && trusted.contains(wanted)
            && self.files.has(&Tree::of(wanted), path, after)?)
    }

    /// The trusted commit that these changes check out, all together, if they do. They and
    /// `is_outside` go by paths in the worktree, whose root is `root`.
    pub fn find_move(
        &self,
        (workspace, root): (&Workspace, &RelPath),
        changes: &Changes,
        is_outside: &dyn Fn(&RelPath) -> bool,
    ) -> Result<Option<String>> {
        let own = self.place.relative_to(root).unwrap_or_default();
        let inside = changes.iter().map(|(path, it)| Some((path.relative_to(&own)?, it.clone())));
        let Some(changes) = inside.collect::<Option<Changes>>() else { return Ok(None) };
        let end = &Tree::of(&self.pins.wanted);
        if !self.pins.trusted.contains(&end.commit)
            || !self.files.has_all(end, &changes, |[_, after]| after)?
        {
            return Ok(None);
        }
        let is_new = workspace.tree.list(&self.place)?.iter().all(|name| name == b".git");
        if is_new && self.files.account_for_directories([end, end], &changes)? {
            return Ok(Some(end.commit.clone()));
        }
        let is_left = |path: &RelPath| !changes.contains_key(path) && is_outside(&own.join(path));
        for start in self.pins.earlier.iter().map(|commit| Tree::of(commit)) {
            if self.files.has_all(&start, &changes, |[before, _]| before)?
                && self.files.account_for_directories([&start, end], &changes)?
                && self.has_the_rest(workspace, [&start, end], &is_left)?
            {
                return Ok(Some(end.commit.clone()));
            }
        }
        Ok(None)
    }

    /// Whether the real files that `is_left` picks are already as a move between two trees leaves them.
    fn has_the_rest(
        &self,
        workspace: &Workspace,
        trees: [&Tree; 2],
        is_left: &dyn Fn(&RelPath) -> bool,
    ) -> Result<bool> {
        for (path, [_, wanted]) in self.files.differences(trees, is_left)? {
            let real = File::of(Snapshot::take(&workspace.tree, &self.place.join(&path))?.as_ref());
            let At::Clean(wanted) = wanted else { return Ok(false) };
            if !self.files.is_checkout(real.as_ref(), wanted.as_ref())? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
