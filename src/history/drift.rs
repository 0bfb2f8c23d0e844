//! Drift, the changes made around the mounts, and whether an approver has adopted it.

use std::collections::{BTreeMap, HashSet};
use std::io;

use jiff::Timestamp;
use serde::Serialize;

use crate::ledger::{DriftFacts, Filter, Tool};
use crate::types::{Digest, RelPath, Result};
use crate::workspace::Workspace;

/// The net drift of one path.
#[derive(Serialize)]
pub struct Drifted {
    pub path: RelPath,
    /// `changed`, `added` or `removed`.
    pub what: &'static str,
    pub noticed: Timestamp,
    pub adopted: bool,
    /// The hashes of the ledger's lines that record it.
    #[serde(skip)]
    pub lines: Vec<Digest>,
}

/// This worktree's drift, by path. A path with both adopted and unadopted drift is listed twice.
pub(super) fn drift(workspace: &Workspace, filter: Filter) -> Result<Vec<Drifted>> {
    let adopted: HashSet<_> = workspace.drift_lock.adoptions()?.drift.into_iter().collect();
    let mut paths = BTreeMap::new();
    for line in workspace.query.find(&Filter { tool: Some(Tool::Drift), ..filter })? {
        let line = line?;
        let entry = line.entry().map_err(io::Error::from)?;
        let hash = Digest::of(&line.text);
        let is_here = entry.worktree == workspace.site.worktree_name();
        let counts = is_here && !entry.facts::<DriftFacts>().by_git;
        let Some(path) = entry.path.clone().filter(|_| counts) else { continue };
        let adopted = adopted.contains(&hash);
        let noticed = entry.timestamp;
        let is_new = entry.before_mode.is_none() && !entry.facts::<DriftFacts>().first_seen;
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
