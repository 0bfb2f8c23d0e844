//! Replacing a damaged ledger by what can be trusted of it, under an approver's signature.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::statements::signed;
use crate::ledger::{Act, Chain, Detail, Entry, Facts, Head, Line, Tool};
use crate::sign::Signer;
use crate::state::{Governance, State};
use crate::types::{Digest, Error, PlanId, RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::managed::GOVERNANCE;
use crate::workspace::storage::Body;

/// A new chain in the making, beside the damaged one.
pub struct LedgerRecovery<'a> {
    workspace: &'a Workspace,
    chain: Chain,
    head: Head,
    /// How long the damaged file was when it was read.
    pub end: u64,
}

/// How much of a damaged ledger its continuation has.
#[derive(Serialize)]
struct LedgerRecoveryFacts {
    /// How many lines were carried over.
    #[serde(rename = "kept")]
    lines: u64,
    /// The newest line that the damaged ledger should have had, if its pin can be read.
    pinned: Option<Head>,
}

impl Facts for LedgerRecoveryFacts {}

impl<'a> LedgerRecovery<'a> {
    pub fn begin(workspace: &'a Workspace) -> Result<Self> {
        let end = workspace.ledger.end()?;
        let chain = Chain::open(&workspace.storage.scratch()?.join("next.jsonl"))?;
        Ok(Self { workspace, chain, head: Head::default(), end })
    }

    /// Copies a line to the new chain. After a gap it is chained anew, and a seal is dropped.
    pub fn take_over(&mut self, line: &Line, entry: Entry) -> io::Result<()> {
        if entry.prev == self.head.hash && entry.seq == self.head.seq + 1 {
            self.head = self.chain.append_line(self.head, &line.text)?;
        } else if entry.tool != Tool::Seal {
            self.head = self.chain.append(self.head, &mut [entry])?;
        }
        Ok(())
    }

    /// Signs the new chain, which folds to `state`, and puts it in the damaged one's place. Returns
    /// where that one now is, and the plans that had to be ended again.
    pub fn finish(self, signer: &Signer, state: &State) -> Result<(PathBuf, Vec<PlanId>)> {
        let Self { workspace, chain, head, end } = self;
        let ledger = workspace.ledger.path();
        let evidence = Digest::of_content(&Body::Borrowed(Arc::new(File::open(&ledger)?), end))?;
        // `governance.json` can give no authority, but it may remember an ending that was lost.
        let published = workspace.storage.primary.read(&RelPath::ROOT.join(GOVERNANCE), 1 << 28)?;
        let published = serde_json::from_slice::<Governance>(&published.unwrap_or_default());
        let is_open = |id: &PlanId| state.plans.get(id).is_some_and(|plan| plan.ending.is_none());
        let ended: Vec<_> = (published.into_iter().flat_map(|it| it.plan_index))
            .filter(|(id, listing)| listing.status != "APPROVED" && is_open(id))
            .map(|(id, _)| id)
            .collect();

        let (_, entry) = signed(
            signer,
            state,
            Act::Continue {
                device: workspace.device().device_id(),
                evidence,
                ended: ended.clone(),
            },
        )?;
        let entry = Entry {
            timestamp: Timestamp::now(),
            device: workspace.device().device_id(),
            session: workspace.id().clone(),
            detail: Some(Detail::of(LedgerRecoveryFacts {
                lines: head.seq,
                pinned: workspace.ledger.pinned().ok(),
            })),
            ..entry
        };
        let head = chain.append(head, &mut [entry])?;
        chain.sync()?;
        chain.pin(&head)?;

        let mut locked = workspace.ledger.lock()?;
        if locked.end() != end {
            let cause =
                "the ledger grew while it was being recovered; end the running sessions first";
            return Err(Error::Failed(cause.into()));
        }
        let damaged = workspace.store().evidence_file(&evidence);
        fs::create_dir_all(workspace.store().evidence_dir())?;
        fs::copy(&ledger, &damaged)?;
        File::open(&damaged)?.sync_all()?;
        locked.replace_chain(&chain)?;
        workspace.managed.publish(&locked)?;
        drop(locked);
        workspace.signing.seal()?;
        Ok((damaged, ended))
    }
}
