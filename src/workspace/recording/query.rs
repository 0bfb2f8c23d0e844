//! Reading the ledger.

use std::io;
use std::path::PathBuf;

use parking_lot::MutexGuard;

use rustix::fs::FileType;

use crate::ledger::{Entry, Filter, Head, Index, Line, Lines, Outcome, Version};
use crate::state::{self, Standing};
use crate::types::{
    Code, Digest, Error, IdPrefix, InputError, PlanId, Refusal, RelPath, Result, SessionId,
};
use crate::workspace::Workspace;

/// How far back a path's earlier versions are looked for.
const RECALL: usize = 500;

impl Workspace {
    pub fn ledger_path(&self) -> PathBuf {
        self.chain.read().path().to_owned()
    }

    /// Where the lines end that no writer can take back.
    pub fn ledger_end(&self) -> Result<u64> {
        Ok(self.lock()?.end())
    }

    pub fn pinned(&self) -> io::Result<Head> {
        self.chain.read().pinned()
    }

    pub fn lines(&self, start: u64, end: u64) -> io::Result<Lines> {
        self.chain.read().lines(start, end)
    }

    /// The matching lines, oldest first.
    pub fn find(
        &self,
        filter: &Filter,
    ) -> Result<impl Iterator<Item = io::Result<Line>> + use<'_>> {
        let found = self.indexed(self.ledger_end()?)?.find(filter)?;
        Ok(found.into_iter().map(|(start, end)| self.chain.read().line(start, end)))
    }

    /// The index, up to date. Nothing else of the ledger may be used while it is held.
    pub fn index(&self) -> Result<MutexGuard<'_, Index>> {
        Ok(self.indexed(self.ledger_end()?)?)
    }

    pub(in crate::workspace) fn indexed(&self, end: u64) -> io::Result<MutexGuard<'_, Index>> {
        let chain = self.chain.read();
        let mut index = self.index.lock();
        index.catch_up(&chain, end)?;
        Ok(index)
    }

    /// The content that the ledger says is in some worktree now.
    pub fn current_content(&self, end: u64) -> io::Result<Vec<Digest>> {
        self.indexed(end)?.current_content()
    }

    /// The session that `text` names by its id or the start of it.
    pub fn session(&self, text: &str) -> Result<SessionId> {
        let unknown = |cause: &str| {
            InputError::new(format!("`{text}` {cause}"))
                .hint("An id is 6 to 12 hex digits; `kaizafs log` shows them.")
        };
        let prefix = IdPrefix::parse(text).ok_or_else(|| unknown("is not a session"))?;
        let of_prefix = Filter { session_prefix: Some(prefix.to_string()), ..Filter::default() };
        let newest = Filter { last: Some(1), ..of_prefix.clone() };
        let found = self.entries(&newest)?.pop();
        let id = found.ok_or_else(|| unknown("is not a session"))?.session;
        let of_session = Filter { session: Some(id.clone()), ..Filter::default() };
        let count = |filter| Ok::<_, Error>(self.index()?.find(filter)?.len());
        if id.as_str() != prefix.to_string() && count(&of_session)? != count(&of_prefix)? {
            return Err(unknown("starts the ids of several sessions").into());
        }
        Ok(id)
    }

    pub fn entries(&self, filter: &Filter) -> Result<Vec<Entry>> {
        self.find(filter)?.map(|line| Ok(line?.entry().map_err(io::Error::from)?)).collect()
    }

    /// What the ledger says that a path has held, newest first.
    pub fn earlier_versions(&self, path: &RelPath, kind: FileType) -> Result<Vec<Digest>> {
        let (path, result) = (Some(path.clone()), Some(Outcome::Ok));
        let filter = Filter { path, result, last: Some(RECALL), ..Filter::default() };
        let mut digests = Vec::new();
        for entry in self.entries(&filter)?.iter().rev().filter(|entry| entry.landed()) {
            let replaced = entry.old_version().filter(|_| entry.path == filter.path);
            let held = [entry.new_version(), replaced].into_iter().flatten();
            for Version { content, .. } in held.filter(|version| version.mode.kind() == kind) {
                digests.extend(content.filter(|digest| !digests.contains(digest)));
            }
        }
        Ok(digests)
    }

    /// The full text of a recorded refusal.
    pub fn refusal(&self, entry: &Entry) -> Option<Refusal> {
        serde_json::from_slice(&self.versions.read(&entry.notice?).ok()?).ok()
    }

    /// The approved plan that `text` names by its id or the start of it.
    pub fn plan(&self, text: &str) -> Result<Standing> {
        let prefix = IdPrefix::of_plan(text)?;
        if let Some(standing) = self.law()?.state.find(text)? {
            return Ok(standing.clone());
        }
        let named = |(path, id): &(RelPath, PlanId)| {
            prefix.matches(id) || prefix.matches(String::from_utf8_lossy(path.name()))
        };
        Err(match self.plan_files()?.into_iter().find(named) {
            // Under its own id it is what an approval on another device leaves.
            found if self.is_shared() && found.as_ref().is_none_or(|(path, id)| *path == state::plan_path(*id)) => Refusal::new(
                Code::PlanNotFound,
                format!("No plan here has an id that starts with {prefix}. If another device has it, it is not synced."),
                "Run `kaizafs sync` there and here, or see `kaizafs plan list`.",
            ),
            Some((path, _)) => Refusal::new(
                Code::PlanNotApproved,
                format!(
                    "{path} is a proposal: no approver has signed it, whatever its STATUS says."
                ),
                "An approver signs it with `kaizafs plan approve FILE`.",
            ),
            None => Refusal::new(
                Code::PlanNotFound,
                format!("No approved plan has an id that starts with {prefix}."),
                "See `kaizafs plan list`.",
            ),
        }
        .into())
    }

    /// Each Markdown file in the folders where plans and proposals lie, with its hash.
    pub fn plan_files(&self) -> Result<Vec<(RelPath, PlanId)>> {
        let mut files = Vec::new();
        for dir in ["docs/planning", "docs/antigravity", "docs/plans"] {
            let dir = RelPath::ROOT.join(dir);
            for name in self.tree.list(&dir).unwrap_or_default() {
                let path = dir.join(name);
                if path.name().to_ascii_lowercase().ends_with(b".md")
                    && let Some(bytes) = self.tree.read(&path, crate::plan::MAX_BYTES as u64 + 1)?
                {
                    files.push((path, PlanId::of(&bytes)));
                }
            }
        }
        files.sort();
        Ok(files)
    }
}
