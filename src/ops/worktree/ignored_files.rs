//! Bringing into a worktree the files that a build needs and git does not check out.

use std::collections::BTreeSet;
use std::path::Path;

use super::copy;
use super::relocate::Relocation;
use crate::gate;
use crate::git::worktree::linked;
use crate::policy::{Policy, Zone};
use crate::tree::Tree;
use crate::types::{RelPath, Result};

/// The most that is brought of an ignored path outside the free zones. More is likely to be data.
const MOST_BYTES: u64 = 64 << 20;

/// What came with a new worktree besides its commit.
#[derive(Default)]
pub struct Brought {
    pub copied: BTreeSet<RelPath>,
    /// The ignored paths that were too large, and the paths and submodules that could not be read.
    pub left: BTreeSet<RelPath>,
}

/// Whether a directory with these names in it is better made anew, or is no part of the project.
fn is_skipped(policy: &Policy, dir: &RelPath, names: &[Vec<u8>]) -> bool {
    let has = |name: &str| names.iter().any(|it| it == name.as_bytes());
    let is_free = policy.zone(dir, true) == Zone::Free;
    let is_installed = dir.names().any(|name| matches!(name, b"site-packages" | b"node_modules"));
    // These builds would go on compiling the other tree's sources.
    let names_sources = has("CMakeCache.txt") || has("meson-info");
    // These caches are of no use at another path.
    let is_bound_to_path = is_free && matches!(dir.name(), b"incremental" | b"__pycache__");
    let is_own = policy.zone(dir, true) == Zone::Sealed;
    is_own || !is_installed && (names_sources || is_bound_to_path || has(".git") && !is_free)
}

/// The outermost paths below `root` that git ignores, and those in free zones that it does not track.
fn candidates(policy: &Policy, root: &Path) -> Result<Vec<RelPath>> {
    let mut all = linked::untracked(root, true)?;
    let untracked = linked::untracked(root, false)?.into_iter();
    all.extend(untracked.filter(|path| policy.zone(path, true) == Zone::Free));
    let is_outermost = |path: &&RelPath| !path.parent().ancestors().any(|dir| all.contains(&dir));
    Ok(all.iter().filter(is_outermost).cloned().collect())
}

/// The directories in free zones below `root` that git tracks nothing in: installs and builds.
pub fn free_dirs(policy: &Policy, root: &Path) -> Result<Vec<RelPath>> {
    let tree = Tree::open(root)?;
    let mut dirs = candidates(policy, root)?;
    dirs.retain(|dir| policy.zone(dir, true) == Zone::Free && tree.has_dir(dir).is_ok_and(|it| it));
    Ok(dirs)
}

/// Copies those of the tree at `from` that the worktree at `to` lacks.
pub fn bring(policy: &Policy, from: &Path, to: &Path) -> Result<Brought> {
    let source = Tree::open(from)?;
    let target = Tree::open(to)?;
    let mut brought = Brought::default();
    let mut listing = copy::Listing::new();
    for top in candidates(policy, from)? {
        if target.find(&top)?.is_some() || !target.has_dir(&top.parent())? {
            continue;
        }
        let limit = if policy.zone(&top, true) == Zone::Free { u64::MAX } else { MOST_BYTES };
        let found = copy::list(&source, &top, limit, &|dir, names| is_skipped(policy, dir, names));
        let found = found.inspect_err(|cause| log::debug!("cannot list {top}: {cause}"));
        let Ok(Some(mut found)) = found else {
            brought.left.insert(top);
            continue;
        };
        found.retain(|(path, stat)| {
            policy.zone(path, stat.is_dir()) != Zone::Sealed && !gate::is_proposal(path)
        });
        if found.iter().any(|(_, stat)| !stat.is_dir()) {
            listing.append(&mut found);
            brought.copied.insert(top);
        }
    }
    copy::copy(&source, to, &listing, Some(&Relocation { from, to }))?;
    Ok(brought)
}
