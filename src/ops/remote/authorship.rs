//! Telling the person's git settings from those that a session wrote, by the ledger.

use std::collections::HashSet;

use crate::git::transport::Settings;
use crate::ledger::{Filter, Outcome, Version};
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;

/// The settings in a config file's text, less those that first came there through a mount. A change
/// is in the ledger before it is in the file, so none of those that the text has is missed.
pub fn persons_settings(workspace: &Workspace, path: &RelPath, text: &[u8]) -> Result<Settings> {
    let mut settings = Settings::parse(text)?;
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
