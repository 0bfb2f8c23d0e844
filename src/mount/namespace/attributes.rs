//! Changing a file's size, mode, owner and times.

use std::sync::Arc;

use rustix::fs::OFlags;

use crate::ledger::Tool;
use crate::mount::files::{FileTable, ReleaseQueue, without_privileges};
use crate::mount::nodes::{Location, NodeEntry, Nodes, Resolver};
use crate::mount::parts::Parts;
use crate::tree::Attributes;
use crate::types::Result;
use crate::workspace::{Caller, Closing, Session};

/// A change of a file's size.
pub struct Truncation {
    pub size: u64,
    /// The number of the open file, if it comes from `ftruncate`.
    pub file: Option<u64>,
}

pub struct AttributeCalls {
    session: Arc<Session>,
    nodes: Arc<Nodes>,
    resolver: Arc<Resolver>,
    table: Arc<FileTable>,
    releases: Arc<ReleaseQueue>,
}

impl AttributeCalls {
    pub fn new(parts: &Parts, table: Arc<FileTable>, releases: Arc<ReleaseQueue>) -> Self {
        Self {
            session: parts.session.clone(),
            nodes: parts.nodes.clone(),
            resolver: parts.resolver.clone(),
            table,
            releases,
        }
    }

    /// Changes a node's size, then its other attributes, and returns them all as they now are.
    pub fn set(
        &self,
        caller: &Caller,
        id: u64,
        mut wanted: Attributes,
        truncation: Option<Truncation>,
        drop_privileges: bool,
    ) -> Result<NodeEntry> {
        let tool = if truncation.is_some() { Tool::Write } else { Tool::Chmod };
        let (location, stat) = self.resolver.locate_to_change(caller, id, tool)?;
        if let Some(truncation) = truncation {
            self.truncate(caller, &location, truncation)?;
        }
        if drop_privileges {
            wanted.mode = wanted.mode.or(without_privileges(stat.mode));
        }
        if wanted != Attributes::default() {
            if self.nodes.snapshot(id).is_some_and(|node| node.handle.is_none()) {
                self.releases.catch_up();
            }
            self.session.attributes.set(caller, location.subject(), &wanted)?;
        }
        self.resolver.attributes(id)
    }

    /// Resizes a file through the caller's handle, or else as a whole save of its own.
    fn truncate(&self, caller: &Caller, location: &Location, truncation: Truncation) -> Result<()> {
        let Truncation { size, file } = truncation;
        let writes = &self.session.writes;
        if let Some(Ok(handle)) = file.map(|number| self.table.handle(number)) {
            return writes.resize(caller, &handle, size);
        }
        let handle = match location {
            Location::At(path) => self.session.files.open(caller, path, OFlags::WRONLY),
            Location::Open(other) => self.session.files.reopen(caller, other, OFlags::WRONLY),
        }?;
        let resized = writes
            .resize(caller, &handle, size)
            .and_then(|()| writes.close(caller, &handle, Closing::Last));
        writes.release(&handle);
        resized
    }
}
