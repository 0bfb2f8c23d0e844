//! What a workspace's ref on a remote holds. `docs/teams.md` has the format.

use std::collections::BTreeMap;

use crate::git::remote::{Listing, Object, Remote};
use crate::ledger::ChainName;
use crate::types::{Digest, Error, Result};

/// A folder, and the most that a file in it may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Folder {
    pub name: &'static str,
    pub limit: u64,
}

pub const STATEMENTS: Folder = Folder { name: "statements", limit: 1 << 20 };
pub const DOCUMENTS: Folder = Folder { name: "documents", limit: 32 << 20 };
/// Each chain in pieces, named `CHAIN.OFFSET`.
pub const LEDGER: Folder = Folder { name: "ledger", limit: 8 << 20 };
/// The files of each task's newest handoff.
pub const CONTENT: Folder = Folder { name: "content", limit: 48 << 20 };
/// Its record, for people. kaizafs reads the signed document instead.
pub const HANDOFFS: Folder = Folder { name: "handoffs", limit: 32 << 20 };
const FOLDERS: [Folder; 5] = [STATEMENTS, DOCUMENTS, LEDGER, CONTENT, HANDOFFS];

impl Folder {
    pub fn admit(self, what: impl std::fmt::Display, size: u64) -> Result<()> {
        let limit = self.limit >> 20;
        let cause = || format!("{what} has {size} bytes, and the limit is {limit} MiB");
        if size <= self.limit { Ok(()) } else { Err(Error::input(cause())) }
    }
}

#[derive(Default)]
pub struct Published {
    pub commit: Option<String>,
    pub statements: BTreeMap<Digest, Object>,
    pub documents: BTreeMap<Digest, Object>,
    pub content: BTreeMap<Digest, Object>,
    /// The pieces of each, by their offsets.
    pub chains: BTreeMap<ChainName, BTreeMap<u64, Object>>,
    listing: Listing,
}

impl Published {
    pub fn read(remote: &Remote, commit: Option<String>) -> Result<Self> {
        let list = |commit: &String| remote.list(commit, &FOLDERS.map(|folder| folder.name));
        let listing = commit.as_ref().map(list).transpose()?.unwrap_or_default();
        let mut all = Self { commit, ..Self::default() };
        for ((folder, name), object) in &listing {
            let path = format!("{folder}/{name}");
            let stray = || Error::input(format!("`{path}` is nothing that kaizafs publishes"));
            let folder = FOLDERS.into_iter().find(|it| it.name == folder).ok_or_else(stray)?;
            folder.admit(&path, object.size)?;
            all.add(folder, name, object.clone()).ok_or_else(stray)?;
        }
        for (name, pieces) in &all.chains {
            let next = |end: u64, (start, piece): (&u64, &Object)| {
                (*start == end).then_some(end + piece.size)
            };
            if pieces.iter().try_fold(0, next).is_none() {
                return Err(Error::input(format!("a piece of device {name}'s ledger is missing")));
            }
        }
        Ok(Self { listing, ..all })
    }

    fn add(&mut self, folder: Folder, name: &str, object: Object) -> Option<()> {
        let digest = |name: &str| name.parse::<Digest>().ok().filter(|it| it.to_string() == name);
        let replaced = match folder {
            STATEMENTS => self.statements.insert(digest(name)?, object),
            DOCUMENTS => self.documents.insert(digest(name)?, object),
            CONTENT => self.content.insert(digest(name)?, object),
            LEDGER => {
                let (chain, offset) = name.split_once('.')?;
                self.chains
                    .entry(chain.parse().ok()?)
                    .or_default()
                    .insert(offset.parse().ok()?, object)
            }
            _ => digest(name.strip_suffix(".md")?).map(|_| None)?,
        };
        replaced.is_none().then_some(())
    }

    pub fn length(&self, chain: &ChainName) -> u64 {
        let last = self.chains.get(chain).and_then(BTreeMap::last_key_value);
        last.map_or(0, |(start, piece)| start + piece.size)
    }

    /// History is only ever added to.
    pub fn require_all_of(&self, earlier: &Self) -> Result<()> {
        let is_history = |folder: &str| ![CONTENT.name, HANDOFFS.name].contains(&folder);
        let is_kept = |path, object| self.listing.get(path) == Some(object);
        match earlier
            .listing
            .iter()
            .find(|(path, object)| is_history(&path.0) && !is_kept(path, object))
        {
            None => Ok(()),
            Some(((folder, name), _)) => Err(Error::input(format!(
                "it has lost or changed {folder}/{name} since the last sync, so its history was rewritten or an old one was put back"
            ))),
        }
    }
}
