//! Open files, and what the kernel may cache of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fuser::FopenFlags;
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::ledger::Tool;
use crate::mount::Core;
use crate::mount::kernel::passthrough::Backing;
use crate::mount::nodes::resolver::{Found, Place, without_privileges};
use crate::mount::served::{DIR, View};
use crate::tree::{Attributes, Stat};
use crate::types::{Content, Error, Result};
use crate::workspace::{Caller, Closing, Handle, Locks, Subject};

/// The disk's own cache has a larger file already, and filling a second costs more than it saves.
const LARGEST_CACHED: u64 = 256 << 20;
/// Among the flags of an OPEN that `exec` sends.
const FOR_EXEC: OFlags = OFlags::from_bits_retain(0x20);
const LONGEST_REQUEST: usize = 4 << 20;

pub struct File {
    pub node: u64,
    pub locks: Arc<Locks>,
    kind: Kind,
    is_running: bool,
}

enum Kind {
    Session(Arc<Handle>),
    View(Arc<dyn Content + Send + Sync>),
    Request(Mutex<Exchange>),
}

#[derive(Default)]
struct Exchange {
    request: Vec<u8>,
    answer: Option<Vec<u8>>,
}

impl File {
    pub fn handle(&self) -> Option<&Arc<Handle>> {
        if let Kind::Session(handle) = &self.kind { Some(handle) } else { None }
    }
}

pub struct Opened {
    pub number: u64,
    pub flags: FopenFlags,
    pub backing: Option<(Arc<Backing>, FopenFlags)>,
}

#[derive(Default)]
pub struct Opens {
    /// Two opens of one node take turns, or each could give it another file.
    turns: [Mutex<()>; 32],
    /// The threads that have just been answered ESTALE.
    sent_back: Mutex<HashMap<u32, Instant>>,
}

fn is_stale(error: &Error) -> bool {
    matches!(error, Error::Io(error) if Errno::from_io_error(error) == Some(Errno::STALE))
}

impl Core {
    pub fn file(&self, number: u64) -> Result<Arc<File>> {
        Ok(self.files.read().get(&number).ok_or(Errno::BADF)?.clone())
    }

    pub fn handle(&self, number: u64) -> Result<Arc<Handle>> {
        Ok(self.file(number)?.handle().ok_or(Errno::INVAL)?.clone())
    }

    fn add_file(&self, file: File, flags: FopenFlags) -> Opened {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        self.files.write().insert(number, Arc::new(file));
        Opened { number, flags, backing: None }
    }

    /// After ESTALE the kernel looks the name up again, but only once. The node that it then brings
    /// had the name during this very `open`, so a reader may have it though it is replaced by now.
    pub fn open(
        &self,
        caller: &Caller,
        id: u64,
        flags: OFlags,
        drop_privileges: bool,
    ) -> Result<Opened> {
        const RETRY: Duration = Duration::from_secs(1);
        let sent_back = self.opens.sent_back.lock().remove(&caller.thread);
        let is_retry = sent_back.is_some_and(|at| at.elapsed() < RETRY);
        let turns = &self.opens.turns;
        let turn = turns.get(id as usize % turns.len()).map(Mutex::lock);
        let opened = self.open_node(caller, id, flags, is_retry);
        drop(turn);
        if !is_retry && opened.as_ref().is_err_and(is_stale) {
            let mut sent_back = self.opens.sent_back.lock();
            sent_back.retain(|_, at| at.elapsed() < RETRY);
            sent_back.insert(caller.thread, Instant::now());
        }
        let opened = opened?;
        if drop_privileges {
            self.drop_privileges(caller, opened.number)
                .inspect_err(|_| self.release(opened.number))?;
        }
        Ok(opened)
    }

    fn open_node(&self, caller: &Caller, id: u64, flags: OFlags, is_retry: bool) -> Result<Opened> {
        let known = self.nodes.lock().known(id).ok_or(Errno::STALE)?;
        let changes = flags.intersects(OFlags::RWMODE | OFlags::TRUNC);
        if let Some(path) = known.path.as_ref().filter(|path| path.is_within(DIR)) {
            let direct = |kind| {
                let file = File { node: id, locks: Arc::default(), kind, is_running: false };
                self.add_file(file, FopenFlags::FOPEN_DIRECT_IO)
            };
            match self.view(path)? {
                Some(View::Requests) => return Ok(direct(Kind::Request(Mutex::default()))),
                _ if changes => self.require_unserved(caller, path, Tool::Write)?,
                Some(View::File(content)) => return Ok(direct(Kind::View(content))),
                _ => {}
            }
        }

        // Where an `open` truncates but does not write, the kernel checks this only afterwards.
        let is_running =
            || self.files.read().values().any(|file| file.node == id && file.is_running);
        if changes && !flags.intersects(OFlags::RWMODE) && is_running() {
            return Err(Errno::TXTBSY.into());
        }
        self.require_same_backing(caller, id, &known, changes)?;
        // One node has one page cache, and the kernel has checked the permissions that it knows. So
        // another file can stand in only for a node that nothing has open, and with those permissions.
        // A fresh lookup is better still, and the first try asks for one.
        let fits = |stat: &Stat| {
            stat.identity == known.identity && (is_retry || !known.mixed)
                || is_retry
                    && known.handle.is_none()
                    && (stat.mode, stat.owner) == (known.mode, known.owner)
        };
        let handle = match (&known.path, &known.handle) {
            (_, Some(other)) if !known.named || is_retry && !changes => {
                self.session.files.reopen(caller, other, flags)
            }
            // Truncation cannot be taken back, so the file is checked first.
            (Some(_), _) if changes => match self.locate_exactly(caller, id, Tool::Write)? {
                (Place::At(path), stat) if fits(&stat) => {
                    self.session.files.open(caller, &path, flags)
                }
                _ => Err(Errno::STALE.into()),
            },
            (Some(path), _) => self.session.files.open(caller, path, flags),
            (None, _) => Err(Errno::STALE.into()),
        };
        let handle =
            handle.map_err(|error| if error.is_absent() { Errno::STALE.into() } else { error })?;
        match self.session.view.stat(Subject::Open(&handle)) {
            Ok(stat)
                if changes
                    || (is_retry || !known.named) && known.handle.is_some()
                    || fits(&stat) =>
            {
                Ok(self.opened(id, handle, &stat, flags))
            }
            stat => {
                self.session.writes.release(&handle);
                Err(stat.err().unwrap_or(Errno::STALE.into()))
            }
        }
    }

    fn opened(&self, id: u64, handle: Handle, stat: &Stat, flags: OFlags) -> Opened {
        let (handle, stamp) = (Arc::new(handle), stat.stamp());
        let (mut locks, mut outdated, mut keeps, mut mixed) = (None, false, false, false);
        let mut backing = None;
        if let Some(node) = self.nodes.lock().get(id) {
            // After truncating a file, the kernel forgets its size and times by itself.
            let is_known =
                flags.contains(OFlags::TRUNC) && (node.mode, node.owner) == (stat.mode, stat.owner);
            (outdated, keeps) = (node.shown != stamp && !is_known, node.cached == stamp);
            node.mixed |= node.identity != stat.identity;
            mixed = node.mixed;
            (node.identity, node.cached) = (stat.identity, stamp);
            let rare = node.rare.get_or_insert_default();
            backing = self.backing(rare, &handle, stat);
            rare.handles.push(handle.clone());
            locks = Some(rare.locks.clone());
            if backing.is_some() {
                node.cached = 0;
            }
        }
        if outdated {
            self.forget_attributes(id);
        }
        let mut answer = FopenFlags::empty();
        answer.set(FopenFlags::FOPEN_KEEP_CACHE, keeps);
        answer.set(
            FopenFlags::FOPEN_NOFLUSH,
            !handle.writes() || handle.is_free() && flags.contains(OFlags::WRONLY),
        );
        // Bytes that go around the page cache cannot stay in it after a refusal.
        let is_huge = stat.size > LARGEST_CACHED
            && !handle.writes()
            && self.maps_direct.load(Ordering::Relaxed);
        answer.set(FopenFlags::FOPEN_DIRECT_IO, mixed || is_huge || flags.contains(OFlags::WRONLY));
        let (locks, kind) = (locks.unwrap_or_default(), Kind::Session(handle));
        let file = File { node: id, locks, kind, is_running: flags.contains(FOR_EXEC) };
        Opened { backing, ..self.add_file(file, answer) }
    }

    /// With no name, an O_TMPFILE.
    pub fn create(
        &self,
        caller: &Caller,
        (parent, name): (u64, Option<&[u8]>),
        flags: OFlags,
        mode: u32,
    ) -> Result<(Found, Opened)> {
        let (parent, path) = self.child(caller, parent, name.unwrap_or_default(), Tool::Write)?;
        let handle = match name {
            Some(_) => self.session.files.create(caller, &path, flags, mode),
            None => self.session.files.create_unnamed(caller, &path, flags, mode),
        }?;
        let stat = self
            .session
            .view
            .stat(Subject::Open(&handle))
            .inspect_err(|_| self.session.writes.release(&handle))?;
        let found = if name.is_some() {
            self.enter(&parent, &path, stat)
        } else {
            let mut nodes = self.nodes.lock();
            let id = nodes.add(&stat);
            nodes.count(id, &stat);
            // The kernel takes the link away itself.
            Found { id, stat: Stat { links: 1, ..stat }, ttl: std::time::Duration::ZERO }
        };
        let opened = self.opened(found.id, handle, &stat, flags);
        Ok((found, opened))
    }

    pub fn read(&self, caller: &Caller, number: u64, offset: u64, len: usize) -> Result<Vec<u8>> {
        match &self.file(number)?.kind {
            Kind::Session(handle) => self.session.files.read(handle, offset, len),
            Kind::View(content) => Ok(content.read(offset, len)?.into_owned()),
            Kind::Request(exchange) => {
                let Exchange { request, answer } = &mut *exchange.lock();
                if request.is_empty() {
                    return Ok(Vec::new());
                }
                // The answer follows the request, as it would in a file.
                let answer = answer.get_or_insert_with(|| self.served.answer(caller, request));
                Ok(Content::read(answer, offset.saturating_sub(request.len() as u64), len)?
                    .into_owned())
            }
        }
    }

    /// No offset appends.
    pub fn write(
        &self,
        caller: &Caller,
        number: u64,
        offset: Option<u64>,
        data: &[u8],
    ) -> Result<usize> {
        match &self.file(number)?.kind {
            Kind::Session(handle) => self.session.writes.write(caller, handle, offset, data),
            Kind::View(_) => Err(Errno::BADF.into()),
            Kind::Request(exchange) => {
                let request = &mut exchange.lock().request;
                if request.len() + data.len() > LONGEST_REQUEST {
                    return Err(Errno::FBIG.into());
                }
                request.extend_from_slice(data);
                Ok(data.len())
            }
        }
    }

    pub fn seek(&self, number: u64, offset: u64, to_hole: bool) -> Result<u64> {
        match &self.file(number)?.kind {
            Kind::Session(handle) => self.session.files.seek(handle, offset, to_hole),
            Kind::View(content) if offset < content.size() => {
                Ok(if to_hole { content.size() } else { offset })
            }
            _ => Err(Errno::NXIO.into()),
        }
    }

    /// A write by someone without privileges clears the set-id bits.
    pub fn drop_privileges(&self, caller: &Caller, number: u64) -> Result<()> {
        let file = self.file(number)?;
        let mode = self.nodes.lock().get(file.node).and_then(|node| without_privileges(node.mode));
        let Some(handle) = file.handle().filter(|_| mode.is_some()) else { return Ok(()) };
        self.session.attributes.set(
            caller,
            Subject::Open(handle),
            &Attributes { mode, ..Attributes::default() },
        )?;
        self.forget_attributes(file.node);
        self.attributes(file.node).map(drop)
    }

    pub fn flush(&self, caller: &Caller, number: u64, lock_owner: u64) -> Result<()> {
        let file = self.file(number)?;
        let flushed = file.handle().map_or(Ok(()), |handle| {
            self.session.writes.close(caller, handle, Closing::Descriptor)
        });
        // Whoever takes the lock next, in any session, must find what was written under it.
        if let Some(handle) = file.handle().filter(|_| file.locks.is_held_by(lock_owner)) {
            self.session.writes.before_unlock(caller, handle);
        }
        file.locks.closed_by(lock_owner);
        flushed
    }

    pub fn release(&self, number: u64) {
        let Some(file) = self.files.write().remove(&number) else { return };
        let Some(handle) = file.handle() else { return };
        if let Some(node) = self.nodes.lock().get(file.node) {
            node.release(handle);
        }
        self.release_soon(handle);
        if file.locks.is_held_through(handle) {
            self.session.land_closed();
            file.locks.released(handle);
        }
    }

    pub fn release_all(&self) {
        let numbers: Vec<_> = self.files.read().keys().copied().collect();
        numbers.into_iter().for_each(|number| self.release(number));
        while self.land_next() {}
    }
}
