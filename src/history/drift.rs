//! Which drift an approver has answered for, and which not.

use std::collections::{BTreeMap, HashSet};
use std::io;

use jiff::Timestamp;
use serde::Serialize;

use crate::ledger::{Filter, Tool};
use crate::types::{Digest, RelPath, Result};
use crate::workspace::Workspace;

#[derive(Serialize)]
pub struct Drifted {
    pub path: RelPath,
    /// `changed`, `added` or `removed`.
    pub what: &'static str,
    pub noticed: Timestamp,
    pub adopted: bool,
    #[serde(skip)]
    pub lines: Vec<Digest>,
}

/// By path, in this worktree, the adopted apart from the rest.
pub(super) fn drift(workspace: &Workspace, filter: Filter) -> Result<Vec<Drifted>> {
    let adopted: HashSet<_> = workspace.adoptions()?.drift.into_iter().collect();
    let mut paths = BTreeMap::new();
    for line in workspace.find(&Filter { tool: Some(Tool::Drift), ..filter })? {
        let line = line?;
        let (entry, hash) = (line.entry().map_err(io::Error::from)?, Digest::of(&line.text));
        let here = entry.worktree == workspace.site.worktree_name();
        let Some(path) = entry.path.clone().filter(|_| here) else { continue };
        let (adopted, noticed) = (adopted.contains(&hash), entry.timestamp);
        let is_new = entry.before_mode.is_none() && !entry.is("first_seen");
        let first = Drifted { path: path.clone(), what: "", noticed, adopted, lines: Vec::new() };
        let (is_new, drifted) = paths.entry((path, adopted)).or_insert((is_new, first));
        drifted.what = match entry.mode {
            None => "removed",
            Some(_) if *is_new => "added",
            Some(_) => "changed",
        };
        drifted.lines.push(hash);
    }
    Ok(paths.into_values().map(|(_, drifted)| drifted).collect())
}

/// The recorded drift that nobody has adopted.
pub fn unadopted(workspace: &Workspace) -> Result<Vec<Drifted>> {
    let mut all = drift(workspace, Filter::default())?;
    all.retain(|drifted| !drifted.adopted);
    Ok(all)
}
