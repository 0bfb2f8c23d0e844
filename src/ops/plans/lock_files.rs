//! The lock files that a scope needs because it covers a package of a workspace.

use crate::tree::Tree;
use crate::types::{Domains, Pattern, RelPath, Result, Scope};

/// The scope, and each lock file above a directory of it that holds that file's manifest, itself or
/// one level down. A scope alone cannot tell whether a directory is a package.
pub fn with_lock_files(tree: &Tree, domains: &Domains, entries: &[String]) -> Result<Vec<String>> {
    let mut all = entries.to_vec();
    // The plan's own check reports a bad entry, with its line.
    let Ok(scope) = Scope::compile(entries, domains) else { return Ok(all) };
    let patterns = entries.iter().filter_map(|entry| Pattern::narrow(entry).ok());
    for dir in patterns.filter_map(|pattern| pattern.literal().cloned()) {
        if !tree.has_dir(&dir)? {
            continue;
        }
        let names = tree.list(&dir)?;
        let packages: Vec<_> =
            names.iter().map(|name| dir.join(name)).chain([dir.clone()]).collect();
        let exists = |path: &RelPath| tree.find(path).is_ok_and(|found| found.is_some());
        for (lock, manifest) in Scope::LOCKS {
            let above = dir.ancestors().skip(1).map(|above| above.join(lock)).find(exists);
            let needs_it = |package: &RelPath| {
                let manifest = package.join(manifest);
                exists(&manifest) && scope.covers(&manifest) && !exists(&package.join(lock))
            };
            let lacking = above.filter(|path| !scope.covers(path) && !scope.excludes(path));
            let entry = lacking.map(|path| Scope::entry_for(&path));
            all.extend(entry.filter(|entry| !all.contains(entry) && packages.iter().any(needs_it)));
        }
    }
    Ok(all)
}
