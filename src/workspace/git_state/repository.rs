//! Reading a git directory's refs, stash and index: as they are, or as they would be after a change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::place::{STASH_LOG, common_dir};
use crate::git::formats::index::Index;
use crate::git::formats::refs::{RefName, RefValue, STASH, Stash, Table};
use crate::git::formats::reftable;
use crate::tree::Tree;
use crate::types::RelPath;

/// The most that is read of one of git's files.
pub const LARGEST_FILE: u64 = 1 << 30;
/// What the HEAD file has where the refs are in reftables.
const HEAD_STUB: &[u8] = b"ref: refs/heads/.invalid\n";
const MOST_CACHED: usize = 32;

/// The content that some files are about to have, or `None` where one is about to go.
pub type Edits = BTreeMap<RelPath, Option<Vec<u8>>>;

static NO_EDITS: Edits = Edits::new();

/// The git directories in one tree.
pub struct Repositories {
    tree: Arc<Tree>,
    /// The tables that were parsed lately, by their files' stamps.
    tables: Mutex<HashMap<u64, Option<Arc<Table>>>>,
}

impl Repositories {
    pub fn new(tree: Arc<Tree>) -> Self {
        Self { tree, tables: Mutex::default() }
    }

    /// A git directory as it is now. One that is missing has nothing in it.
    pub fn open(&self, git_dir: &RelPath) -> io::Result<Repository<'_>> {
        self.open_with(git_dir, &NO_EDITS)
    }

    /// A git directory as it will be after the edits.
    pub(super) fn open_with<'a>(
        &'a self,
        git_dir: &RelPath,
        edits: &'a Edits,
    ) -> io::Result<Repository<'a>> {
        let mut it = Repository {
            all: self,
            dir: git_dir.clone(),
            edits,
            tables: Vec::new(),
            is_reftable: false,
        };
        let packed = it.table(&git_dir.join("packed-refs"), Table::parse_packed)?;
        it.tables.extend(packed);
        if let Some(list) = it.read("reftable/tables.list")? {
            it.is_reftable = true;
            for name in list.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()) {
                let table = it.table(&git_dir.join("reftable").join(name), reftable::parse)?;
                it.tables.push(table.flatten());
            }
        }
        Ok(it)
    }
}

/// One git directory. Both formats of refs are read, whatever its config says, so that no ref can
/// change unseen while the other format is in use.
pub struct Repository<'a> {
    all: &'a Repositories,
    dir: RelPath,
    edits: &'a Edits,
    /// The oldest first. `None` stands for one that is damaged, or listed and missing.
    tables: Vec<Option<Arc<Table>>>,
    is_reftable: bool,
}

impl Repository<'_> {
    fn read(&self, name: impl AsRef<[u8]>) -> io::Result<Option<Vec<u8>>> {
        let path = self.dir.join(name);
        match self.edits.get(&path) {
            Some(edited) => Ok(edited.clone()),
            None => self.all.tree.read(&path, LARGEST_FILE),
        }
    }

    /// Parses a table, if its file exists.
    fn table(
        &self,
        path: &RelPath,
        parse: fn(&[u8]) -> Option<Table>,
    ) -> io::Result<Option<Option<Arc<Table>>>> {
        if let Some(edited) = self.edits.get(path) {
            return Ok(edited.as_deref().map(|file| parse(file).map(Arc::new)));
        }
        let Some(stat) = self.all.tree.find(path)? else { return Ok(None) };
        if let Some(known) = self.all.tables.lock().get(&stat.stamp()) {
            return Ok(Some(known.clone()));
        }
        let Some((file, stat)) = self.all.tree.read_with_stat(path, LARGEST_FILE)? else {
            return Ok(None);
        };
        let table = parse(&file).map(Arc::new);
        let mut known = self.all.tables.lock();
        if known.len() >= MOST_CACHED {
            known.clear();
        }
        known.insert(stat.stamp(), table.clone());
        Ok(Some(table))
    }

    /// Whether git can read its refs.
    pub fn is_intact(&self) -> io::Result<bool> {
        let has_head = self.read("HEAD")?.is_some_and(|text| RefValue::parse(&text).is_some());
        let has_refs = self.all.tree.has_dir(&common_dir(&self.dir).join("refs"))?;
        let head = self.value(&RefName::ROOT.join("HEAD"))?;
        Ok(has_head && has_refs && head.is_some() && self.tables.iter().all(Option::is_some))
    }

    /// A ref's value in this directory.
    pub fn value(&self, name: &RefName) -> io::Result<Option<RefValue>> {
        if let Some(text) = self.read(name.as_bytes())?.filter(|text| text != HEAD_STUB) {
            return Ok(RefValue::parse(&text));
        }
        let newest = self.tables.iter().flatten().rev().find_map(|table| table.refs.get(name));
        Ok(newest.cloned().flatten())
    }

    /// The commit that HEAD leads to.
    pub fn head(&self) -> io::Result<Option<String>> {
        let common = self.all.open_with(&common_dir(&self.dir), self.edits)?;
        RefValue::resolve(self.value(&RefName::ROOT.join("HEAD"))?, |name| common.value(name))
    }

    /// The stash, the oldest entry first.
    pub fn stash(&self) -> io::Result<Vec<Stash>> {
        if self.value(&RefName::ROOT.join(STASH))?.is_none() {
            return Ok(Vec::new());
        }
        if !self.is_reftable {
            return Ok(Stash::parse_log(&self.read(STASH_LOG)?.unwrap_or_default()));
        }
        let mut merged = BTreeMap::new();
        merged.extend(self.tables.iter().flatten().flat_map(|table| &table.stash));
        Ok(merged.into_values().flatten().cloned().collect())
    }

    /// Calls `work` with the index. One that is missing or damaged is empty.
    pub fn with_index<T>(&self, work: impl FnOnce(&Index) -> T) -> io::Result<T> {
        let file = self.read("index")?.unwrap_or_default();
        let index = Index::parse(&file).unwrap_or_default();
        let Some(name) = index.shared_file() else { return Ok(work(&index)) };
        let shared = self.read(name)?.unwrap_or_default();
        Ok(work(&index.join(&shared).unwrap_or_default()))
    }

    /// The refs that the tables of the two may give different values.
    pub(super) fn differing_in_tables(&self, other: &Self) -> BTreeSet<RefName> {
        let pairs = self.tables.iter().zip(&other.tables);
        let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        let [ours, theirs] = [self, other].map(|it| {
            let own = it.tables.iter().skip(shared).flatten();
            let mut merged = BTreeMap::new();
            merged.extend(own.flat_map(|table| &table.refs));
            merged
        });
        let names = ours.keys().chain(theirs.keys());
        names.filter(|name| ours.get(*name) != theirs.get(*name)).map(|&it| it.clone()).collect()
    }
}
