//! Telling the person's git settings from those that a session wrote, by the ledger.

use std::collections::HashSet;

use crate::git::transport::Settings;
use crate::ledger::{Filter, Outcome, Version};
use crate::tree::Tree;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

const LARGEST_CONFIG: u64 = 4 << 20;

/// The settings in one of a tree's config files, less those that first came there through a mount.
pub fn persons_settings(workspace: &Workspace, tree: &Tree, path: &RelPath) -> Result<Settings> {
    // A change is in the ledger before it is in the tree, so the file is read first.
    let text = tree.read(path, LARGEST_CONFIG).unwrap_or_else(|cause| {
        log::debug!("cannot read {path}: {cause}");
        None
    });
    let mut settings = Settings::parse(&text.unwrap_or_default())?;
    if !settings.0.is_empty() {
        let added = added_by_sessions(workspace, path)?;
        settings.0.retain(|it| !added.contains(&(it.key.clone(), it.value.clone())));
    }
    Ok(settings)
}

/// The keys and values that appear in a recorded change to the file before any change found them
/// there.
fn added_by_sessions(workspace: &Workspace, path: &RelPath) -> Result<HashSet<(String, String)>> {
    let mut read_already = HashSet::new();
    let mut settings_of = |version: Option<Version>| -> Result<Vec<(String, String)>> {
        let digest = version.and_then(|it| it.content).filter(|it| read_already.insert(*it));
        let text = digest.map(|digest| workspace.versions.read(&digest)).transpose();
        // Earlier releases' `gc` dropped these versions too.
        let text = text.inspect_err(|cause| log::debug!("a version of {path} is lost: {cause}"));
        let settings = Settings::parse(&text.unwrap_or_default().unwrap_or_default())?;
        Ok(settings.0.into_iter().map(|it| (it.key, it.value)).collect())
    };
    let filter =
        Filter { path: Some(path.clone()), result: Some(Outcome::Ok), ..Filter::default() };
    let mut seen = HashSet::new();
    let mut added = HashSet::new();
    for entry in workspace.query.entries(&filter)?.iter().filter(|entry| entry.landed()) {
        for step in entry.steps().filter(|step| step.path == *path) {
            seen.extend(settings_of(step.before)?);
            added.extend(settings_of(step.after)?.into_iter().filter(|it| seen.insert(it.clone())));
        }
    }
    Ok(added)
}
