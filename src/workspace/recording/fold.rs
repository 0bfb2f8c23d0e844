//! Folding the ledger's statements into what the gates decide by.

use std::fs;
use std::io::Write;
use std::sync::Arc;

use crate::gate::GateContext;
use crate::inspect::Rules;
use crate::ledger::{Entry, Line, Tool, open_private};
use crate::state::{Documents, Signatures};
use crate::types::Digest;
use crate::workspace::storage::Storage;
use crate::workspace::threads::parallel_map;

/// Folds in one more line.
pub(super) fn fold(
    storage: &Storage,
    context: &mut GateContext,
    entry: &Entry,
    signatures: Signatures,
) -> Result<(), String> {
    fold_with(context, entry, signatures, &|digest| storage.store().document(digest))
}

fn fold_with(
    context: &mut GateContext,
    entry: &Entry,
    signatures: Signatures,
    documents: Documents,
) -> Result<(), String> {
    let policy = context.state.term.policy_source;
    context.state.apply(entry, signatures, documents)?;
    if context.state.term.policy_source != policy {
        let rules =
            Rules::compile(&context.state.policy.rules).map_err(|cause| cause.to_string())?;
        context.rules = Arc::new(rules);
    }
    Ok(())
}

/// Folds in all the lines that shape the state, from the first. Signatures that an earlier start
/// has checked are not checked again.
pub(super) fn fold_all(
    storage: &Storage,
    context: &mut GateContext,
    lines: &[Line],
) -> Result<(), String> {
    let read = parallel_map::map(lines, |line| {
        let entry = line.entry().ok().filter(Entry::shapes_state);
        let approved =
            entry.as_ref().filter(|it| it.tool == Tool::ApprovePlan).and_then(|it| it.plan_hash);
        let plan = approved.and_then(|id| Some((id.0, storage.store().document(&id.0).ok()?)));
        (Digest::of(&line.text), entry, plan)
    });
    let so_far = |hash: &mut Digest, (line, ..): &(Digest, _, _)| {
        *hash = Digest::of([hash.0, line.0].concat());
        Some(storage.versions.keyed(hash))
    };
    let hashes: Vec<_> = read.iter().scan(Digest::default(), so_far).collect();
    let file = storage.store().checked_statements_file();
    let noted = fs::read(&file).unwrap_or_default();
    let checked =
        hashes.iter().rposition(|hash| *hash.as_bytes() == *noted).map_or(0, |last| last + 1);

    for (number, (_, entry, plan)) in read.iter().enumerate() {
        let entry = entry.as_ref().ok_or("a statement in it is damaged")?;
        let documents = |digest: &Digest| match plan {
            Some((id, bytes)) if id == digest => Ok(bytes.clone()),
            _ => storage.store().document(digest),
        };
        let signatures = if number < checked { Signatures::Checked } else { Signatures::Unchecked };
        fold_with(context, entry, signatures, &documents)?;
    }
    if let Some(hash) = hashes.last().filter(|_| checked < lines.len())
        && let Err(error) = open_private(&file).and_then(|mut file| file.write_all(hash.as_bytes()))
    {
        log::debug!("the next start will check all signatures again: {error}");
    }
    Ok(())
}
