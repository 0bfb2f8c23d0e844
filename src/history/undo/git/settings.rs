//! Undoing changes to a git config key by key, where someone else has changed the file too.

use std::collections::{BTreeMap, BTreeSet};

use crate::git::update::{ConfigCopy, Settings};
use crate::ledger::{Entry, Step, Version};
use crate::policy::GitFile;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::git_state::Moves;

/// Narrows each step on a config with later work to the keys that `entries` changed. It stays later
/// work only if someone else has changed one of those.
pub fn merge_settings(
    workspace: &Workspace,
    entries: &[Entry],
    steps: &mut Vec<Step>,
    later_work: &mut BTreeSet<RelPath>,
) {
    for step in steps.iter_mut() {
        let is_config = GitFile::at(&step.path, false) == Some(GitFile::Config);
        if !(is_config && later_work.contains(&step.path) && step.after.is_some()) {
            continue;
        }
        match merge(workspace, entries, step) {
            Ok(true) => drop(later_work.remove(&step.path)),
            Ok(false) => {}
            Err(error) => log::debug!("{} is undone as a whole: {error}", step.path),
        }
    }
    steps.retain(|step| step.before != step.after || later_work.contains(&step.path));
}

/// Makes the step change only those keys. Returns whether they are all as they were left.
fn merge(workspace: &Workspace, entries: &[Entry], step: &mut Step) -> Result<bool> {
    let Some(version) = step.before.filter(|it| it.mode.kind().is_file()) else { return Ok(false) };
    let settings = |version: Option<Version>| match version.and_then(|it| it.content) {
        Some(digest) => ConfigCopy::new(&workspace.versions.read(&digest)?)?.settings(),
        None => Ok(Settings::new()),
    };
    let values = |all: &Settings, key: &[u8]| all.get(key).cloned().unwrap_or_default();
    let mut keys = BTreeMap::<_, Moves<_>>::new();
    for change in entries.iter().flat_map(Entry::steps).filter(|it| it.path == step.path) {
        let old = settings(change.before)?;
        let new = settings(change.after)?;
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [&old, &new].map(|all| values(all, key));
            if old != new {
                keys.entry(key.clone()).or_default().push(old, new);
            }
        }
    }
    let copy = ConfigCopy::new(&workspace.tree.read(&step.path, u64::MAX)?.unwrap_or_default())?;
    let all = copy.settings()?;
    let mut is_as_left = true;
    for (key, moves) in keys {
        let now = values(&all, &key);
        let reversed = moves.reverse(&now, true);
        is_as_left &= reversed.blocked == 0;
        if *reversed.value != now {
            copy.set(&key, &now, reversed.value)?;
        }
    }
    let content = Some(workspace.versions.put(&copy.text()?)?.into());
    step.after = Some(Version { content, ..version });
    Ok(is_as_left)
}
