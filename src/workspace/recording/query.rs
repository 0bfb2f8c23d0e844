//! Searching the ledger.

use std::collections::BTreeMap;
use std::io;

use rustix::fs::FileType;

use super::ledger_lock::Ledger;
use crate::ledger::{Entry, FetchedRemote, Filter, Line, Outcome, Tool, TransferFacts, Version};
use crate::types::{AnyDigest, IdPrefix, InputError, Refusal, RelPath, Result, SessionId};
use crate::workspace::storage::Storage;
use std::sync::Arc;

/// How far back a path's earlier versions are looked for.
const RECALL: usize = 500;

/// Finds entries through the index.
pub struct Query {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
}

impl Query {
    pub(in crate::workspace) fn new(storage: &Arc<Storage>, ledger: &Arc<Ledger>) -> Self {
        Self { storage: storage.clone(), ledger: ledger.clone() }
    }

    /// The matching lines, oldest first.
    pub fn find(
        &self,
        filter: &Filter,
    ) -> Result<impl Iterator<Item = io::Result<Line>> + use<'_>> {
        let found = self.ledger.index()?.find(filter)?;
        Ok(found.into_iter().map(|place| self.ledger.line(place)))
    }

    /// The content that the ledger says is in some worktree now.
    pub fn current_content(&self, end: u64) -> io::Result<Vec<AnyDigest>> {
        self.ledger.indexed(end)?.current_content()
    }

    /// The session that `text` names by its id or the start of it.
    pub fn session(&self, text: &str) -> Result<SessionId> {
        let unknown = |cause: &str| {
            InputError::new(format!("`{text}` {cause}"))
                .hint("An id is 6 to 12 hex digits; `kaizafs sessions` and `log` show them.")
        };
        let prefix = IdPrefix::parse(text).ok_or_else(|| unknown("is not a session"))?;
        match self.ledger.index()?.sessions_starting(&prefix.to_string())? {
            Some([first, last]) if first == last => Ok(first),
            Some(_) => Err(unknown("starts the ids of several sessions").into()),
            None => Err(unknown("is not a session").into()),
        }
    }

    pub fn entries(&self, filter: &Filter) -> Result<Vec<Entry>> {
        self.find(filter)?.map(|line| Ok(line?.entry().map_err(io::Error::from)?)).collect()
    }

    /// The contents of this type that the ledger has recorded at a path, newest first. Output is
    /// left out.
    pub fn earlier_versions(&self, path: &RelPath, kind: FileType) -> Result<Vec<AnyDigest>> {
        let path = Some(path.clone());
        let result = Some(Outcome::Ok);
        let filter = Filter { path, result, last: Some(RECALL), ..Filter::default() };
        let mut digests = Vec::new();
        for entry in self.entries(&filter)?.iter().rev().filter(|it| it.landed() && !it.is_output())
        {
            let replaced = entry.old_version().filter(|_| entry.path == filter.path);
            let versions = [entry.new_version(), replaced].into_iter().flatten();
            for Version { content, .. } in versions.filter(|version| version.mode.kind() == kind) {
                digests.extend(content.filter(|digest| !digests.contains(digest)));
            }
        }
        Ok(digests)
    }

    /// Each git remote as kaizafs last fetched it, by its URL without credentials.
    pub fn fetched(&self) -> Result<BTreeMap<String, FetchedRemote>> {
        let mut remotes = BTreeMap::<_, FetchedRemote>::new();
        for entry in self.entries(&Filter { tool: Some(Tool::Fetch), ..Filter::default() })? {
            let fetch: TransferFacts = entry.facts();
            remotes.entry(fetch.url.clone()).or_default().apply(fetch);
        }
        Ok(remotes)
    }

    /// The full text of a recorded refusal.
    pub fn refusal(&self, entry: &Entry) -> Option<Refusal> {
        serde_json::from_slice(&self.storage.versions.read(&entry.notice?).ok()?).ok()
    }
}
