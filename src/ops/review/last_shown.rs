//! What `review --list` last showed, so that `review --accept` in another process lands only that.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use super::change::Change;
use super::item::Item;
use crate::ledger::write_atomically;
use crate::state::Ending;
use crate::types::{Digest, Result};
use crate::workspace::Workspace;

/// By the hash of an item's line, the basis on which it was shown.
type Bases = BTreeMap<Digest, Digest>;

fn read(workspace: &Workspace) -> Result<Bases> {
    match std::fs::read(workspace.store().last_shown_file()) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Bases::new()),
        bytes => Ok(serde_json::from_slice(&bytes?).map_err(io::Error::from)?),
    }
}

pub fn last_shown(workspace: &Workspace, item: &Item) -> Result<Option<Digest>> {
    Ok(read(workspace)?.remove(&item.line))
}

/// Notes that these items are being shown. The caller shows them afterwards, so that a change in
/// between costs a second look and never an edit.
pub fn remember_shown<'a>(
    workspace: &Workspace,
    items: impl IntoIterator<Item = &'a Item>,
) -> Result<()> {
    let state = &workspace.context()?.state;
    let known = read(workspace)?;
    let mut bases = known.clone();
    bases.retain(|line, _| !state.reviewed.contains(line));
    for item in items {
        let plan = item.entry.plan_hash.and_then(|plan| state.current(plan));
        if Change::may_vary(item) || plan.is_some_and(|it| it.ending == Some(Ending::Revoked)) {
            bases.insert(item.line, Change::of(workspace, item)?.basis());
        }
    }
    if bases != known {
        let text = serde_json::to_vec(&bases).map_err(io::Error::from)?;
        write_atomically(&workspace.store().last_shown_file(), &text)?;
    }
    Ok(())
}
