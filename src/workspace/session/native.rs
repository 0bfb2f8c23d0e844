//! Free directories that a run shows as they are on the disk, with no mount between.
//!
//! What is written there must never turn up under a governed name. So none of their files may have
//! a name elsewhere, and no session moves one of their directories while the run lasts.

use std::collections::HashMap;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Session;
use crate::gate;
use crate::tree::{Identity, New, Owner};
use crate::types::{Error, RelPath, Result};

impl Session {
    /// Readies the policy's native directories, and returns those that can be bound. The mount
    /// serves the others, and `warn` is told of each that has a fault.
    pub fn claim_native(&self, warn: &dyn Fn(&RelPath, Error)) -> Result<Vec<RelPath>> {
        let workspace = &self.workspace;
        let mut dirs = workspace.law()?.state.policy.native.clone();
        dirs.retain(|dir| self.is_free(dir, FileType::Directory));
        if dirs.is_empty() || gate::may_change_anything(self.writer.role).is_err() {
            return Ok(Vec::new());
        }
        workspace.presence.claim_native(dirs.clone())?;
        // A move that has not seen the claim holds this lock.
        drop(workspace.lock()?);

        dirs.retain(|dir| self.ready_native(dir).map_err(|cause| warn(dir, cause)) == Ok(true));
        workspace.presence.claim_native(dirs.clone())?;
        Ok(dirs)
    }

    /// False if there is no such directory, and none can be made.
    fn ready_native(&self, dir: &RelPath) -> Result<bool> {
        let tree = &self.workspace.tree;
        if tree.find(dir)?.is_none()
            && let Ok(parent) = tree.parent(dir)
        {
            // Another run may be making it too.
            let _ = parent.make(dir.name(), &New::Dir { mode: 0o755 }, Owner::this_process());
        }
        let is_there = tree.find(dir)?.is_some_and(|found| found.is_dir());
        if is_there {
            self.unshare_below(dir)?;
        }
        Ok(is_there)
    }

    /// Gives an inode of its own to each file that also has a name outside `top`.
    fn unshare_below(&self, top: &RelPath) -> Result<()> {
        let tree = &self.workspace.tree;
        let mut linked = HashMap::<Identity, (u32, Vec<RelPath>)>::new();
        let mut dirs = vec![top.clone()];
        while let Some(path) = dirs.pop() {
            let (dir, names) = match tree.dir(&path).and_then(|dir| Ok((dir, tree.list(&path)?))) {
                // A build in another run may have removed it.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                listed => listed?,
            };
            for name in names {
                match dir.find(&name)? {
                    Some(stat) if stat.is_dir() => dirs.push(path.join(name)),
                    Some(stat) if self.is_shared(&stat) => {
                        let (links, names) = linked.entry(stat.identity).or_default();
                        *links = stat.links;
                        names.push(path.join(name));
                    }
                    _ => {}
                }
            }
        }
        let shared = linked.into_values().filter(|(links, names)| names.len() < *links as usize);
        shared.flat_map(|(_, names)| names).try_for_each(|path| self.unshare(&path))
    }

    /// EBUSY if a run has bound this directory, or one above or below it.
    pub(super) fn require_unbound(&self, dir: &RelPath) -> std::io::Result<()> {
        let workspace = &self.workspace;
        let overlaps = |dirs: &[RelPath]| {
            dirs.iter().any(|native| native.is_within(dir) || dir.is_within(native))
        };
        let by_another = || {
            let peers = workspace.peers().map_err(std::io::Error::other)?;
            let worktree = workspace.site.worktree_name();
            let mut running = peers.iter().filter(|it| !it.dead && it.about.worktree == worktree);
            Ok::<_, std::io::Error>(running.any(|peer| overlaps(&peer.about.native)))
        };
        let may_be_bound = overlaps(&workspace.law.read().state.policy.native);
        if overlaps(&workspace.presence.native()) || may_be_bound && by_another()? {
            return Err(Errno::BUSY.into());
        }
        Ok(())
    }
}
