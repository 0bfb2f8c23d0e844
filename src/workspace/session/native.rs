//! Free directories that a run shows as they are on the disk, with no mount between.
//!
//! What is written there must never turn up under a governed name. So none of their files may have
//! a name elsewhere, and no session moves one of their directories while the run lasts.

use std::collections::HashMap;

use rustix::fs::FileType;

use super::parts::Parts;
use crate::tree::{Identity, New, Owner};
use crate::types::{Error, RelPath, Result};

pub struct NativeDirs<'a>(pub &'a Parts);

impl NativeDirs<'_> {
    /// Readies the policy's native directories, and returns those that can be bound. The mount
    /// serves the others, and `warn` is told of each that has a fault.
    pub fn claim(&self, warn: &dyn Fn(&RelPath, Error)) -> Result<Vec<RelPath>> {
        let workspace = &self.0.workspace;
        let mut dirs = workspace.context()?.state.policy.native.clone();
        dirs.retain(|dir| self.0.zones.is_free(dir, FileType::Directory));
        if dirs.is_empty() || self.0.admitter.require_may_change().is_err() {
            return Ok(Vec::new());
        }
        workspace.storage.presence.claim_native(dirs.clone())?;
        // Wait for any move that began before the claim, and so has not seen it.
        drop(workspace.ledger.lock()?);

        dirs.retain(|dir| self.ready_native(dir).map_err(|cause| warn(dir, cause)) == Ok(true));
        workspace.storage.presence.claim_native(dirs.clone())?;
        Ok(dirs)
    }

    /// Makes a directory fit to be bound. Returns false if it is missing and cannot be made.
    fn ready_native(&self, dir: &RelPath) -> Result<bool> {
        let tree = &self.0.workspace.tree;
        if tree.find(dir)?.is_none()
            && let Ok(parent) = tree.parent(dir)
            && let Err(error) =
                parent.make(dir.name(), &New::Dir { mode: 0o755 }, Owner::this_process())
        {
            log::debug!("cannot make {dir}, which another run may be making: {error}");
        }
        let is_there = tree.has_dir(dir)?;
        if is_there {
            self.unshare_below(dir)?;
        }
        Ok(is_there)
    }

    /// Gives an inode of its own to each file that also has a name outside `top`. Fails at a masked
    /// file, which only the mount can serve.
    fn unshare_below(&self, top: &RelPath) -> Result<()> {
        let tree = &self.0.workspace.tree;
        let mut linked = HashMap::<Identity, (u32, Vec<RelPath>)>::new();
        let mut dirs = vec![top.clone()];
        while let Some(path) = dirs.pop() {
            let (dir, names) = match tree.dir(&path).and_then(|dir| Ok((dir, tree.list(&path)?))) {
                // A build in another run may have removed it.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                listed => listed?,
            };
            for name in names {
                if self.0.masks.is_evidently_masked(&path.join(&name))? {
                    return Err(Error::Failed(format!("{} holds secrets", path.join(name))));
                }
                match dir.find(&name)? {
                    Some(stat) if stat.is_dir() => dirs.push(path.join(name)),
                    Some(stat) if self.0.free.is_shared(&stat) => {
                        let (links, names) = linked.entry(stat.identity).or_default();
                        *links = stat.links;
                        names.push(path.join(name));
                    }
                    _ => {}
                }
            }
        }
        let shared = linked.into_values().filter(|(links, names)| names.len() < *links as usize);
        shared.flat_map(|(_, names)| names).try_for_each(|path| self.0.free.unshare(&path))
    }
}
