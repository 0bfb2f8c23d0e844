//! Comparing what is in a worktree with what a commit has, and merging the latter.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use crate::git::attributes::lfs_object;
use crate::git::objects::{Objects, blob_id};
use crate::git::range::{self, Blob};
use crate::ledger::FileMode;
use crate::tree::Stat;
use crate::types::{Content, Digest, RelPath, Result};
use crate::workspace::{Body, Snapshot};

/// A file or a symlink in a worktree.
#[derive(Clone)]
pub struct File {
    mode: u32,
    body: Body,
    /// Its id as a blob, once that has been needed.
    id: RefCell<Option<String>>,
}

impl File {
    /// `None` for a directory, which git does not track.
    pub fn new(stat: &Stat, body: &Body) -> Option<Self> {
        (!stat.is_dir()).then(|| Self { mode: stat.mode, body: body.clone(), id: None.into() })
    }

    pub fn of(real: Option<&Snapshot>) -> Option<Self> {
        real.and_then(|real| Self::new(&real.stat, &real.body))
    }

    pub fn mode(&self) -> FileMode {
        FileMode(self.mode)
    }

    pub fn body(&self) -> &Body {
        &self.body
    }
}

/// By its path in the worktree, each file before a step and after it.
pub type Changes = BTreeMap<RelPath, [Option<File>; 2]>;

/// The tree of a commit, with the change from one commit to another merged into it, if any.
#[derive(Clone, PartialEq)]
pub struct Tree {
    pub commit: String,
    pub change: Option<[String; 2]>,
}

/// What a tree has at a path.
#[derive(Clone, PartialEq)]
pub enum At {
    Clean(Option<Blob>),
    Conflict,
}

/// Reads trees and their files, with each object's hash checked.
pub struct Files {
    pub objects: Objects,
    /// By the ids of base, ours and theirs, that of their clean merge.
    merges: RefCell<HashMap<[String; 3], Option<String>>>,
    /// The merged texts, by their ids.
    merged: RefCell<HashMap<String, Vec<u8>>>,
}

impl Tree {
    pub fn of(commit: &str) -> Self {
        Self { commit: commit.into(), change: None }
    }
}

/// A text as git checks it out where lines end in CRLF.
pub fn with_crlf(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let parts = lines.flat_map(|line| match line.strip_suffix(b"\n") {
        Some(start) if !start.ends_with(b"\r") => [start, b"\r\n"],
        _ => [line, b""],
    });
    parts.flatten().copied().collect()
}

impl Files {
    pub fn new(objects: Objects) -> Self {
        Self { objects, merges: RefCell::default(), merged: RefCell::default() }
    }

    /// A blob's bytes, unless it is large.
    pub fn bytes(&self, blob: &Blob) -> Result<Option<Vec<u8>>> {
        match self.merged.borrow().get(&blob.id) {
            Some(text) => Ok(Some(text.clone())),
            None => Ok(self.objects.blob(&blob.id)?.bytes),
        }
    }

    /// The SHA-256 of each content that a checkout can give a blob: as it is, with CRLF, or from LFS.
    pub fn checkouts(&self, blob: &Blob) -> Result<Vec<Digest>> {
        let Some(bytes) = self.bytes(blob)? else {
            return Ok(vec![self.objects.blob(&blob.id)?.digest]);
        };
        let mut digests = vec![Digest::of(&bytes)];
        if FileMode(blob.mode).kind().is_file() && !bytes.contains(&0) {
            digests.push(Digest::of(with_crlf(&bytes)));
            digests.extend(lfs_object(&bytes));
        }
        Ok(digests)
    }

    /// Whether content is a checkout of a blob.
    pub fn has_content(&self, blob: &Blob, content: &dyn Content) -> Result<bool> {
        Ok(blob_id(content, &blob.id)? == blob.id
            || self.checkouts(blob)?.contains(&Digest::of_content(content)?))
    }

    /// Whether a file, or the lack of one, is what a checkout of the other gives.
    pub fn is_checkout(&self, file: Option<&File>, blob: Option<&Blob>) -> Result<bool> {
        let Some((file, blob)) = file.zip(blob) else {
            return Ok(file.is_none() && blob.is_none());
        };
        let mode = FileMode(file.mode);
        let is_plain = (mode.kind().is_file() || mode.kind().is_symlink()) && mode.0 & 0o7000 == 0;
        if !is_plain || mode.in_git().0 != blob.mode {
            return Ok(false);
        }
        if file.id.borrow().is_none() {
            file.id.replace(Some(blob_id(&file.body, &blob.id)?));
        }
        Ok(file.id.borrow().as_ref() == Some(&blob.id)
            || self.checkouts(blob)?.contains(&Digest::of_content(&file.body)?))
    }

    /// Whether a tree has this file at a path, or likewise none.
    pub fn has(&self, tree: &Tree, path: &RelPath, file: Option<&File>) -> Result<bool> {
        match self.at(tree, path)? {
            At::Clean(blob) => self.is_checkout(file, blob.as_ref()),
            At::Conflict => Ok(false),
        }
    }

    /// Whether a tree has one side of every change.
    pub fn has_all(
        &self,
        tree: &Tree,
        changes: &Changes,
        side: fn(&[Option<File>; 2]) -> &Option<File>,
    ) -> Result<bool> {
        for (path, sides) in changes {
            if !self.has(tree, path, side(sides).as_ref())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether each directory that is made or removed is in one of these trees.
    pub fn account_for_directories(&self, trees: [&Tree; 2], changes: &Changes) -> Result<bool> {
        let objects = &self.objects;
        let merged = trees.into_iter().flat_map(|tree| &tree.change).flatten();
        let commits: Vec<_> = trees.map(|tree| &tree.commit).into_iter().chain(merged).collect();
        for (path, _) in changes.iter().filter(|(_, sides)| matches!(sides, [None, None])) {
            let mut entries = commits.iter().filter_map(|it| objects.entry(it, path).transpose());
            if entries.next().transpose()?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn at(&self, tree: &Tree, path: &RelPath) -> Result<At> {
        let file = |commit| self.objects.file(commit, path);
        let ours = file(&tree.commit)?;
        let Some([from, to]) = &tree.change else { return Ok(At::Clean(ours)) };
        let sides = [file(from)?, ours, file(to)?];
        if let Some(whole) = range::merge_whole(sides.each_ref()) {
            return Ok(At::Clean(whole.clone()));
        }
        let [Some(base), Some(ours), Some(theirs)] = &sides else { return Ok(At::Conflict) };
        let sides = [base, ours, theirs];
        let mode = range::merge_whole(sides.map(|side| side.mode));
        let Some(mode) = mode.filter(|mode| FileMode(*mode).kind().is_file()) else {
            return Ok(At::Conflict);
        };
        Ok(self.merge(sides)?.map_or(At::Conflict, |id| At::Clean(Some(Blob { mode, id }))))
    }

    /// The id of the clean merge of base, ours and theirs.
    fn merge(&self, sides: [&Blob; 3]) -> Result<Option<String>> {
        let ids = sides.map(|side| side.id.clone());
        if let Some(id) = range::merge_whole(ids.each_ref()) {
            return Ok(Some(id.clone()));
        }
        if let Some(known) = self.merges.borrow().get(&ids) {
            return Ok(known.clone());
        }
        let [base, ours, theirs] = sides;
        let mut id = None;
        if let [Some(base), Some(our_text), Some(theirs)] =
            [self.bytes(base)?, self.bytes(ours)?, self.bytes(theirs)?]
            && let Some(text) = range::merge(&base, &our_text, &theirs)?
        {
            let merged = blob_id(&text, &ours.id)?;
            self.merged.borrow_mut().insert(merged.clone(), text);
            id = Some(merged);
        }
        self.merges.borrow_mut().insert(ids, id.clone());
        Ok(id)
    }

    /// The paths at which two trees differ, with what each has there. Only those that `wanted` picks
    /// are merged.
    pub fn differences(
        &self,
        trees: [&Tree; 2],
        wanted: &dyn Fn(&RelPath) -> bool,
    ) -> Result<Vec<(RelPath, [At; 2])>> {
        let [old, new] = trees;
        let mut paths = self.objects.differences(&old.commit, &new.commit)?;
        for [from, to] in trees.iter().filter_map(|tree| tree.change.as_ref()) {
            paths.extend(self.objects.differences(from, to)?);
        }
        let mut differences = Vec::new();
        for path in paths.into_iter().filter(|path| wanted(path)) {
            let sides = [self.at(old, &path)?, self.at(new, &path)?];
            if !matches!(&sides, [At::Clean(old), At::Clean(new)] if old == new) {
                differences.push((path, sides));
            }
        }
        Ok(differences)
    }
}
