//! The requests on a file that is open, from reading it to releasing it.

use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::release_queue::ReleaseQueue;
use super::table::{Exchange, FileKind, FileTable};
use crate::mount::kernel::KernelCache;
use crate::mount::nodes::{Nodes, Resolver};
use crate::mount::parts::Parts;
use crate::mount::served::ServedFiles;
use crate::tree::Attributes;
use crate::types::{Content, Result};
use crate::workspace::{Caller, Closing, Session, Subject};

/// The most bytes that can be written to the served file that takes a request.
const LONGEST_REQUEST: usize = 4 << 20;

pub struct FileCalls {
    session: Arc<Session>,
    cache: Arc<KernelCache>,
    served: Arc<ServedFiles>,
    nodes: Arc<Nodes>,
    resolver: Arc<Resolver>,
    table: Arc<FileTable>,
    releases: Arc<ReleaseQueue>,
}

impl FileCalls {
    pub fn new(parts: &Parts, table: Arc<FileTable>, releases: Arc<ReleaseQueue>) -> Self {
        Self {
            session: parts.session.clone(),
            cache: parts.cache.clone(),
            served: parts.served.clone(),
            nodes: parts.nodes.clone(),
            resolver: parts.resolver.clone(),
            table,
            releases,
        }
    }

    pub fn read(&self, caller: &Caller, number: u64, offset: u64, len: usize) -> Result<Vec<u8>> {
        match &self.table.get(number)?.kind {
            FileKind::Session(handle) => self.session.files.read(handle, offset, len),
            FileKind::Served(content) => Ok(content.read(offset, len)?.into_owned()),
            FileKind::Request(exchange) => {
                let Exchange { request, answer } = &mut *exchange.lock();
                if request.is_empty() {
                    return Ok(Vec::new());
                }
                let answer = answer.get_or_insert_with(|| self.served.answer(caller, request));
                // The answer follows the request, as it would in a file.
                let offset = offset.saturating_sub(request.len() as u64);
                Ok(Content::read(answer, offset, len)?.into_owned())
            }
        }
    }

    /// Writes `data` at `offset`, or at the file's end if there is none.
    pub fn write(
        &self,
        caller: &Caller,
        number: u64,
        offset: Option<u64>,
        data: &[u8],
    ) -> Result<usize> {
        match &self.table.get(number)?.kind {
            FileKind::Session(handle) => self.session.writes.write(caller, handle, offset, data),
            FileKind::Served(_) => Err(Errno::BADF.into()),
            FileKind::Request(exchange) => {
                let request = &mut exchange.lock().request;
                if request.len() + data.len() > LONGEST_REQUEST {
                    return Err(Errno::FBIG.into());
                }
                request.extend_from_slice(data);
                Ok(data.len())
            }
        }
    }

    /// Finds the next hole from `offset`, or else the next data.
    pub fn seek(&self, number: u64, offset: u64, to_hole: bool) -> Result<u64> {
        match &self.table.get(number)?.kind {
            FileKind::Session(handle) => self.session.files.seek(handle, offset, to_hole),
            FileKind::Served(content) if offset < content.size() => {
                Ok(if to_hole { content.size() } else { offset })
            }
            _ => Err(Errno::NXIO.into()),
        }
    }

    pub fn allocate(
        &self,
        caller: &Caller,
        number: u64,
        offset: u64,
        len: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        self.session.writes.allocate(caller, &*self.table.handle(number)?, offset, len, mode)
    }

    pub fn sync(&self, caller: &Caller, number: u64, data_only: bool) -> Result<()> {
        self.releases.catch_up();
        self.session.writes.sync(caller, &*self.table.handle(number)?, data_only)
    }

    /// Clears the file's set-id bits, as a write by someone without privileges must.
    pub fn drop_privileges(&self, caller: &Caller, number: u64) -> Result<()> {
        let file = self.table.get(number)?;
        let Some(handle) = file.handle() else { return Ok(()) };
        let Some(mode) = self.nodes.mode(file.node).and_then(without_privileges) else {
            return Ok(());
        };
        let wanted = Attributes { mode: Some(mode), ..Attributes::default() };
        self.session.attributes.set(caller, Subject::Open(handle), &wanted)?;
        self.cache.invalidate_attributes(file.node);
        self.resolver.attributes(file.node).map(drop)
    }

    /// Answers the `close` of one descriptor, which also ends its process's `fcntl` locks.
    pub fn flush(&self, caller: &Caller, number: u64, lock_owner: u64) -> Result<()> {
        let file = self.table.get(number)?;
        let Some(handle) = file.handle() else { return Ok(()) };
        let flushed = self.session.writes.close(caller, handle, Closing::Descriptor);
        // Whoever takes the lock next, in any session, must find what was written under it.
        if file.locks.is_locked_by(lock_owner) {
            self.session.writes.before_unlock(caller, handle);
        }
        file.locks.closed_by(lock_owner);
        flushed
    }

    /// Ends an open file after its last descriptor has gone, and the locks taken through it.
    pub fn release(&self, number: u64) {
        let Some(file) = self.table.remove(number) else { return };
        let Some(handle) = file.handle() else { return };
        self.nodes.remove_handle(file.node, handle);
        self.releases.release(handle);
        if file.locks.is_locked_through(handle) {
            self.session.land_closed();
            file.locks.released(handle);
        }
    }

    /// Releases every open file, and returns once none waits in the queue.
    pub fn release_all(&self) {
        for number in self.table.numbers() {
            self.release(number);
        }
        self.releases.drain();
    }
}

/// The mode without the set-id bits that a write or a change of owner clears, if it has any.
pub fn without_privileges(mode: u32) -> Option<u32> {
    let setgid = if mode & libc::S_IXGRP == 0 { 0 } else { libc::S_ISGID };
    let dropped = mode & (libc::S_ISUID | setgid);
    (dropped != 0 && mode & libc::S_IFMT == libc::S_IFREG).then_some(mode & !dropped)
}
