//! `recover`: repairs the indexes, the ledger and kaizafs's own files. What was found in their
//! place is saved in the store.

use serde::Serialize;

use crate::history::{self, Progress};
use crate::ledger::{Entry, Index, RecoverFacts, Tool, Versions, open_private};
use crate::ops::Invocation;
use crate::ops::invocation::tidy;
use crate::state::Status;
use crate::types::{Error, RelPath, Result};
use crate::workspace::{Caller, Workspace};

#[derive(Serialize)]
pub struct Repair {
    /// The file in the tree, or `None` for something in the store.
    pub path: Option<RelPath>,
    /// What was wrong.
    pub found: String,
}

pub fn recover(invocation: &Invocation, progress: Progress) -> Result<Vec<Repair>> {
    let store = invocation.site()?.store;
    store.check_format()?;
    // An index can be wrong in ways that opening it does not show.
    let lock = open_private(&store.ledger_lock_file())?;
    lock.lock()?;
    Index::discard(&store.ledger_index_file())?;
    Versions::discard_index(&store)?;
    drop(lock);

    let workspace = invocation.workspace()?;
    let mut found = restore_documents(workspace)?;
    let mut verification = history::verify_with(workspace, false, progress)?;
    if verification.broken {
        let cause = verification.problems.first().map(ToString::to_string).unwrap_or_default();
        found.push(continue_ledger(invocation, &cause, progress)?);
        verification = history::verify_with(workspace, false, progress)?;
    }
    if let Some(problem) = verification.problems.iter().find(|it| it.chain.is_some()) {
        store.discard_mirrors()?;
        found.push(format!("{problem}. `kaizafs sync` fetches the other devices' ledgers again"));
    }
    crate::gate::open_for_writes(&*workspace.context()?)?;
    if verification.lost > 0 {
        let lost = verification.lost;
        let facts = RecoverFacts { versions_lost: true, entries: lost, found: None };
        workspace.recorder.record(Tool::Recover, facts)?;
        found
            .push(format!("the versions of {lost} changes are lost, and are now recorded as that"));
    }
    let mut repairs: Vec<_> = found.into_iter().map(|found| Repair { path: None, found }).collect();
    repairs.extend(own_files(workspace, verification.duplicates)?);
    workspace.signing.seal()?;
    // This rewrites the pack without its damaged records. While one is there, the same content is
    // never stored again.
    let _locked = workspace.ledger.lock()?;
    if verification.lost > 0 && workspace.versions.is_alone()? {
        workspace.versions.drop_all(Default::default(), Default::default())?;
    }
    Ok(repairs)
}

/// Restores the store's plans from their copies in the tree, which their ids vouch for.
fn restore_documents(workspace: &Workspace) -> Result<Vec<String>> {
    let mut restored = Vec::new();
    for (path, id) in workspace.plans.files() {
        if path == crate::state::plan_path(id)
            && workspace.store().document(&id.0).is_err()
            && let Some(bytes) = workspace.tree.read(&path, crate::plan::MAX_BYTES as u64)?
        {
            workspace.store().put_document(&bytes)?;
            restored
                .push(format!("the store's copy of plan {} was missing or damaged", id.short()));
        }
    }
    if !restored.is_empty() {
        workspace.ledger.lock()?.load()?;
    }
    Ok(restored)
}

/// Replaces a damaged ledger by a signed continuation with the lines that can be trusted. Returns
/// what to tell the person.
fn continue_ledger(invocation: &Invocation, cause: &str, progress: Progress) -> Result<String> {
    let workspace = invocation.workspace()?;
    let mut next = crate::workspace::LedgerRecovery::begin(workspace)?;
    let (state, dropped) = history::salvage(workspace, &mut next, progress)?;
    if state.trust.is_none() {
        return Err(Error::Failed(format!(
            "the ledger's first statement, or the plan or policy that it names, is lost, so nobody \
             can sign for it\n  Restore {} from a backup, or move it away and run `kaizafs init`.",
            workspace.store().dir().display()
        )));
    }
    let (evidence, ended) = next.finish(&invocation.approver_of(&state)?, &state)?;
    // Saves that were accepted before the damage have waited for this.
    tidy(workspace)?;
    let now = jiff::Timestamp::now();
    let active = state.plans.values().filter(|it| it.status(now) == Status::Active).count();
    Ok(format!(
        "{cause}. The damaged file is kept as {}; a signed continuation leaves out {dropped} of its \
         lines. {} plans are active and {} keys approve: check `kaizafs plan list` and `kaizafs key \
         list` for anything that a lost line had ended",
        evidence.display(),
        active.saturating_sub(ended.len()),
        state.term.approvers.len(),
    ))
}

/// Restores kaizafs's damaged files in the tree, and removes the `duplicates` of approved plans.
fn own_files(workspace: &Workspace, duplicates: Vec<RelPath>) -> Result<Vec<Repair>> {
    let mut locked = workspace.ledger.lock()?;
    workspace.managed.mark_root(&locked)?;
    let damaged = workspace
        .managed
        .damage(&locked)
        .into_iter()
        .map(|damage| (damage.path(), damage.to_string(), Some(damage)));
    let copied = duplicates
        .into_iter()
        .map(|path| (path.clone(), format!("{path} is a copy of an approved plan"), None));

    let mut repairs = Vec::new();
    for (path, found, damage) in damaged.chain(copied) {
        let actor = Some(Caller::this_process().actor());
        let facts = RecoverFacts { found: Some(found.clone()), ..RecoverFacts::default() };
        let entry = Entry { actor, ..Entry::at(Tool::Recover, &path) }
            .with(facts)
            .between(workspace.managed.take_out(&locked, &path)?, None);
        locked.append(&mut [entry])?;
        if let Some(damage) = damage {
            workspace.managed.repair(&locked, &damage)?;
        }
        repairs.push(Repair { path: Some(path), found });
    }
    Ok(repairs)
}
