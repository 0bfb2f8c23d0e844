//! The trusted trees of one worktree. Refs and command lines only suggest trees, and `commits` says
//! whether one counts.

use std::cell::OnceCell;
use std::collections::HashSet;

use rustix::fs::FileType;

use super::commits::{Commits, Inquiry};
use super::files::{File, Files, Tree, with_crlf};
use super::submodules::{Submodule, Submodules};
use crate::git::ancestry::fork_point;
use crate::git::range::Blob;
use crate::ledger::{FileMode, Version};
use crate::types::{Content, Digest, RelPath, Result};
use crate::workspace::Body;

/// The files in which git notes the commits of a command that is under way.
const NOTED: [&str; 5] =
    ["ORIG_HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "BISECT_EXPECTED_REV"];

/// A tree that may be trusted.
pub struct Candidate {
    pub tree: Tree,
    /// It is HEAD with one of the branch's own commits applied to it.
    pub is_pick: bool,
}

/// One worktree's trusted trees, at one moment.
pub struct Trees {
    pub commits: Commits,
    pub head: Option<String>,
    /// Where HEAD was before the last rebase, merge or reset.
    previous: Option<String>,
    /// The commits that HEAD has been at, or that git's command is about.
    suggested: Vec<String>,
    /// Any commit that counts is trusted.
    pub anywhere: bool,
    plain: OnceCell<Vec<String>>,
    submodules: Submodules,
}

impl Trees {
    /// `prefix` makes a name such as HEAD the worktree's own. `revisions` are further suggestions.
    pub fn new(
        commits: Commits,
        prefix: &str,
        revisions: &[String],
        anywhere: bool,
    ) -> Result<Self> {
        let objects = &commits.files.objects;
        let head = objects.resolve(&format!("{prefix}HEAD"))?;
        let previous = objects.resolve(&format!("{prefix}ORIG_HEAD"))?;
        let mut suggested = Vec::from_iter(head.clone());
        let noted = NOTED.map(|name| format!("{prefix}{name}"));
        for revision in revisions.iter().chain(&noted).chain(&commits.tips.branches) {
            suggested.extend(objects.resolve(revision)?);
        }
        let (plain, submodules) = Default::default();
        Ok(Self { commits, head, previous, suggested, anywhere, plain, submodules })
    }

    /// Asks the innermost of HEAD's submodules that a path lies in, about the path from its root.
    pub fn in_submodule<T>(
        &self,
        path: &RelPath,
        question: impl FnOnce(&Submodule, &RelPath) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(head) = &self.head else { return Ok(None) };
        self.submodules.ask(&self.commits, head, path, question)
    }

    /// The commits whose trees are candidates, the likeliest first.
    fn plain(&self) -> Result<&[String]> {
        if let Some(known) = self.plain.get() {
            return Ok(known);
        }
        let tips = &self.commits.tips;
        let heads = [&self.suggested[..], &tips.own].concat();
        let since = self.commits.since_base(&heads)?;
        let mut all = Vec::from_iter(self.head.clone());
        all.extend([tips.base.clone(), heads, since.forks, since.commits].concat());
        let mut seen = HashSet::new();
        all.retain(|id| seen.insert(id.clone()));
        Ok(self.plain.get_or_init(|| all))
    }

    /// All candidates: HEAD, each own commit applied to it, other commits, and merges with those.
    pub fn candidates(&self) -> Result<Vec<Candidate>> {
        let objects = &self.commits.files.objects;
        let tips = &self.commits.tips;
        let whole = |tree| Candidate { tree, is_pick: false };
        let plain = self.plain()?.iter().map(|commit| whole(Tree::of(commit)));
        let Some(head) = &self.head else { return Ok(plain.collect()) };
        let into_head = |from: &str, to: &str| Tree {
            commit: head.clone(),
            change: Some([from.into(), to.into()]),
        };
        let mut all = vec![whole(Tree::of(head))];
        let heads = [&self.suggested[..], &tips.own].concat();
        let mut picks = self.commits.since_base(&heads)?.commits;
        picks.extend(self.suggested.iter().filter(|_| self.anywhere).cloned());
        for pick in picks {
            if let Some(commit) = objects.commit(&pick)?
                && let [parent] = &commit.parents[..]
            {
                all.push(Candidate { tree: into_head(parent, &pick), is_pick: true });
            }
        }
        all.extend(plain.skip(1));
        let mut seen = HashSet::new();
        for other in tips.base.iter().chain(&heads).filter(|it| seen.insert(*it)) {
            if let Some(base) = fork_point(objects, head, other)?.filter(|base| base != other) {
                all.push(whole(into_head(&base, other)));
            }
        }
        Ok(all)
    }

    pub fn is_trusted(&self, tree: &Tree, inquiry: &Inquiry) -> Result<bool> {
        let merged = tree.change.iter().map(|[_, to]| to);
        for commit in std::iter::once(&tree.commit).chain(merged) {
            if !self.commits.counts(commit, inquiry)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the candidates disagree about a path, so that a move could change it.
    pub fn differ_at(&self, path: &RelPath) -> Result<bool> {
        let objects = &self.commits.files.objects;
        let mut parents = Vec::new();
        for id in self.suggested.iter().filter(|_| self.anywhere) {
            parents.extend(objects.commit(id)?.into_iter().flat_map(|it| it.parents.clone()));
        }
        let commits = self.plain()?.iter().chain(&parents);
        let mut files = commits.map(|commit| objects.file(commit, path));
        let first = files.next().transpose()?.flatten();
        for file in files {
            if file? != first {
                return Ok(true);
            }
        }
        Ok(self.in_submodule(path, |_, _| Ok(()))?.is_some())
    }

    /// Asks about the trusted files at a path, with the repository that has them.
    pub fn about_files_at<T>(
        &self,
        path: &RelPath,
        question: impl Fn(&Files, Vec<Blob>) -> Result<T>,
    ) -> Result<T> {
        match self.in_submodule(path, |it, inner| question(&it.files, it.files_at(inner)?))? {
            Some(answer) => Ok(answer),
            None => question(&self.commits.files, self.files_at(path)?),
        }
    }

    /// The files that trusted commits have at a path.
    pub fn files_at(&self, path: &RelPath) -> Result<Vec<Blob>> {
        const MOST: usize = 16;
        let only = |other: &RelPath| other == path;
        let inquiry = Inquiry::new(&only, self.anywhere);
        let mut found = Vec::new();
        for commit in self.plain()? {
            if let Some(file) = self.commits.files.objects.file(commit, path)?
                && found.len() < MOST
                && !found.contains(&file)
                && self.commits.counts(commit, &inquiry)?
            {
                found.push(file);
            }
        }
        Ok(found)
    }

    /// Whether a commit that counts is HEAD, and has this file at a path.
    pub fn head_has(
        &self,
        path: &RelPath,
        (kind, content): (FileType, &Body),
        anywhere: bool,
    ) -> Result<bool> {
        let Some(head) = &self.head else { return Ok(false) };
        let files = &self.commits.files;
        let Some(file) = files.objects.file(head, path)? else { return Ok(false) };
        let only = |other: &RelPath| other == path;
        Ok(FileMode(file.mode).kind() == kind
            && files.has_content(&file, content)?
            && self.commits.counts(head, &Inquiry::new(&only, anywhere || self.anywhere))?)
    }

    /// The pairs of commits between which lies what upstream has done since the work left it.
    pub fn upstream_ranges(&self) -> Result<Vec<[String; 2]>> {
        let tips = &self.commits.tips;
        let mut ranges = Vec::new();
        for head in self.head.iter().chain(&self.previous) {
            for tip in tips.base.iter().chain(&tips.own) {
                let fork = fork_point(&self.commits.files.objects, head, tip)?;
                let range = fork.filter(|fork| fork != tip).map(|fork| [fork, tip.clone()]);
                ranges.extend(range.filter(|range| !ranges.contains(range)));
            }
        }
        Ok(ranges)
    }

    /// Stores what changed at a path in each of these ranges, in the form that `sides`, the path's
    /// files before and after a step, have.
    pub fn store_changes(
        &self,
        ranges: &[[String; 2]],
        path: &RelPath,
        sides: [Option<&File>; 2],
    ) -> Result<Vec<[Option<Version>; 2]>> {
        if self.in_submodule(path, |it, inner| it.follows_upstream(inner, sides))? == Some(true) {
            let versions = &self.commits.workspace.versions;
            let store = |file: &File| -> Result<_> {
                Ok(Version { mode: file.mode(), content: Some(versions.put(file.body())?.into()) })
            };
            let [before, after] = sides.map(|side| side.map(store).transpose());
            return Ok(vec![[before?, after?]]);
        }
        let objects = &self.commits.files.objects;
        let mut changes = Vec::new();
        for [from, to] in ranges {
            let (old, new) = (objects.file(from, path)?, objects.file(to, path)?);
            if old != new {
                let change = [self.store(old, sides)?, self.store(new, sides)?];
                changes.extend((!changes.contains(&change)).then_some(change));
            }
        }
        Ok(changes)
    }

    fn store(&self, blob: Option<Blob>, sides: [Option<&File>; 2]) -> Result<Option<Version>> {
        let Some(blob) = blob else { return Ok(None) };
        let files = &self.commits.files;
        let versions = &self.commits.workspace.versions;
        let mut modes = sides.into_iter().rev().flatten().map(File::mode);
        let mode = modes.find(|mode| mode.in_git().0 == blob.mode).unwrap_or(FileMode(blob.mode));
        let version = |digest: Digest| Some(Version { mode, content: Some(digest.into()) });
        let mut has_crlf = false;
        for side in sides.into_iter().flatten() {
            if files.is_checkout(Some(side), Some(&blob))? {
                return Ok(version(versions.put(side.body())?));
            }
            has_crlf |= memchr::memmem::find(&side.body().read(0, 4096)?, b"\r\n").is_some();
        }
        Ok(version(match files.bytes(&blob)? {
            Some(bytes) if has_crlf && !bytes.contains(&0) => versions.put(&with_crlf(&bytes))?,
            Some(bytes) => versions.put(&bytes)?,
            None => files.objects.blob(&blob.id)?.digest,
        }))
    }
}
