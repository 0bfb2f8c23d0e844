//! Adding entries that change no file, and keeping private files' hashes out of any entry.

use std::io;

use crate::ledger::{Entry, Facts, Outcome, Tool};
use crate::types::{Code, Digest, PlanId, Refusal, RelPath, Result};
use crate::workspace::{Caller, Workspace};

impl Workspace {
    /// Completes an entry about a change. The hashes of files that git does not publish are keyed,
    /// so that the ledger does not publish them either. Those that it is given must be plain.
    pub(in crate::workspace) fn complete(&self, mut entry: Entry) -> io::Result<Entry> {
        entry.worktree = self.site.worktree_name();
        let is_private = |path: &RelPath| self.is_private(path);
        let secret = entry.code == Some(Code::SecretDetected)
            || entry.warnings.iter().any(|warning| warning.code == Code::SecretDetected);
        let has_content = entry.before.is_some() || entry.after.is_some();
        if has_content
            && (entry.keyed || secret || entry.path.iter().chain(&entry.from).any(is_private))
        {
            entry.keyed = true;
            for digest in entry.before.iter_mut().chain(&mut entry.after) {
                *digest = self.versions.put_keyed(digest)?;
            }
        }
        Ok(entry)
    }

    /// Records a refusal, and returns the hash of its line. `entry` says what was tried, and names
    /// any content that was kept.
    pub fn record_refusal(&self, entry: Entry, refusal: &Refusal) -> Result<Digest> {
        self.record_refusals(vec![(entry, refusal.clone())], refusal)
    }

    /// Records refusals that share one notice. Returns the hash of the last line.
    pub(in crate::workspace) fn record_refusals(
        &self,
        refused: Vec<(Entry, Refusal)>,
        notice: &Refusal,
    ) -> Result<Digest> {
        let text = serde_json::to_vec(notice).map_err(io::Error::from)?;
        let notice = Some(self.versions.put_keyed(&self.versions.put(&text)?)?);
        let complete = |(entry, refusal): (Entry, Refusal)| {
            self.complete(Entry {
                result: Outcome::Refused,
                code: Some(refusal.code),
                rule: refusal.rule,
                line: refusal.line,
                plan_hash: refusal.plan.or(entry.plan_hash),
                notice,
                ..entry
            })
        };
        let mut entries = refused.into_iter().map(complete).collect::<io::Result<Vec<_>>>()?;
        let mut locked = self.lock()?;
        locked.append(&mut entries)?;
        entries.iter().for_each(|entry| self.notify_if_waiting(entry));
        Ok(locked.head().hash)
    }

    /// Makes or clears a citation that outlasts sessions.
    pub fn cite(&self, caller: &Caller, path: &RelPath, plan: Option<PlanId>) -> Result<()> {
        let mut locked = self.lock()?;
        if locked.law().state.citations.get(path) == plan.as_ref() {
            return Ok(());
        }
        let actor = Some(caller.actor());
        locked.append(&mut [Entry { plan_hash: plan, actor, ..Entry::at(Tool::Cite, path) }])
    }

    /// Records something that changed no file.
    pub fn record(&self, tool: Tool, facts: impl Facts) -> Result<()> {
        let actor = Some(Caller::this_process().actor());
        self.lock()?.append(&mut [Entry { actor, ..Entry::new(tool) }.with(facts)])
    }
}
