//! Between node ids and paths: lookups, attributes, and the operations on names.

use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::ledger::Tool;
use crate::mount::Core;
use crate::mount::served::{DIR, View};
use crate::tree::{Attributes, New, Stat};
use crate::types::{Refusal, RelPath, Result};
use crate::workspace::{Caller, Closing, Handle, Subject};

/// How long the kernel may keep what a watch looks after.
const WATCHED: Duration = Duration::from_secs(3600);

/// Names that git and ripgrep look for in every directory. That others are absent is not cached,
/// so a file that has just been made outside the mount opens at once.
pub const PROBED: [&[u8]; 6] =
    [b".gitignore", b".gitattributes", b".ignore", b".rgignore", b".git", b".jj"];

pub fn is_probed(name: &[u8]) -> bool {
    PROBED.contains(&name)
}

/// An answer about one node.
pub struct Found {
    pub id: u64,
    pub stat: Stat,
    pub ttl: Duration,
}

/// A directory, and how many outside changes it had seen before it was looked into.
pub struct Parent {
    pub id: u64,
    pub path: RelPath,
    changes: Option<u64>,
}

/// How to reach what a node stands for.
pub enum Place {
    At(RelPath),
    Open(Arc<Handle>),
}

impl Place {
    pub fn subject(&self) -> Subject<'_> {
        match self {
            Self::At(path) => Subject::At(path),
            Self::Open(handle) => Subject::Open(handle),
        }
    }
}

impl Core {
    pub fn parent(&self, id: u64) -> Result<Parent> {
        let nodes = self.nodes.lock();
        Ok(Parent { id, path: nodes.path(id).ok_or(Errno::STALE)?, changes: nodes.changes(id) })
    }

    pub fn stat(&self, path: &RelPath) -> Result<Stat> {
        match self.served_kind(path) {
            Some(kind) if kind.is_dir() => self.served_stat(path, kind, None),
            Some(kind) => self.served_stat(path, kind, self.view(path)?.as_ref()),
            None => self.session.view.stat(Subject::At(path)),
        }
    }

    /// Tells the node table of something that the kernel is about to be told.
    pub fn enter(&self, parent: &Parent, path: &RelPath, stat: Stat) -> Found {
        let shared = stat.links > 1
            && self.session.free.has_only_free_names(&stat)
            && self.session.zones.is_free(path, stat.kind());
        let mut nodes = self.nodes.lock();
        let id = nodes.enter(parent.id, path.name(), &stat, shared);
        let undisturbed = parent.changes.is_some() && parent.changes == nodes.changes(parent.id);
        let unwatched_dir = stat.is_dir() && nodes.changes(id).is_none();
        drop(nodes);
        // A held directory cannot be watched yet. The session reports it when it lands or is dropped.
        let is_followed =
            || !unwatched_dir || self.watch(id, path) || self.session.view.is_held(path);
        let lasting = !path.is_within(DIR) && is_followed() && undisturbed;
        Found { id, stat, ttl: if lasting { WATCHED } else { Duration::ZERO } }
    }

    pub fn lookup(&self, parent: u64, name: &[u8]) -> Result<Found> {
        let parent = self.parent(parent)?;
        let path = parent.path.join(name);
        match self.stat(&path) {
            Err(error) if error.is_absent() => {
                let stays_absent = is_probed(name) && !self.session.view.is_held(&path);
                let mut nodes = self.nodes.lock();
                nodes.detach(parent.id, name);
                match stays_absent
                    && parent.changes.is_some()
                    && parent.changes == nodes.changes(parent.id)
                {
                    true => Ok(Found {
                        id: 0,
                        stat: Stat { mode: libc::S_IFREG, ..Stat::default() },
                        ttl: WATCHED,
                    }),
                    false => Err(Errno::NOENT.into()),
                }
            }
            stat => Ok(self.enter(&parent, &path, stat?)),
        }
    }

    /// Finds what a node stands for. Where its path has gone to another file and nothing has it
    /// open, that file answers in its place, as if the kernel had looked the name up just now.
    pub fn locate(&self, id: u64) -> Result<(Place, Stat)> {
        let known = self.nodes.lock().known(id).ok_or(Errno::STALE)?;
        let now = match known.path.as_ref().map(|path| self.stat(path)) {
            Some(Err(error)) if !error.is_absent() => return Err(error),
            now => {
                now.and_then(Result::ok).filter(|now| (now.mode ^ known.mode) & libc::S_IFMT == 0)
            }
        };
        match (known.path.zip(now), known.handle) {
            (Some((path, now)), _) if known.named && now.identity == known.identity => {
                Ok((Place::At(path), now))
            }
            (_, Some(handle)) => {
                let stat = self.session.view.stat(Subject::Open(&handle))?;
                Ok((Place::Open(handle), stat))
            }
            (Some((path, now)), None) if known.named || now.is_file() => Ok((Place::At(path), now)),
            _ => Err(Errno::STALE.into()),
        }
    }

    /// As `locate`, for a change. That must not reach another file than the one that was checked.
    pub fn locate_exactly(&self, caller: &Caller, id: u64, tool: Tool) -> Result<(Place, Stat)> {
        let (place, stat) = self.locate(id)?;
        if let Place::At(path) = &place {
            self.require_unserved(caller, path, tool)?;
            let known = self.nodes.lock().known(id).ok_or(Errno::STALE)?;
            if !known.named
                || (stat.mode, stat.owner) != (known.mode, known.owner)
                    && stat.identity != known.identity
            {
                return Err(Errno::STALE.into());
            }
        }
        Ok((place, stat))
    }

    pub fn attributes(&self, id: u64) -> Result<Found> {
        let located = self.locate(id);
        let mut nodes = self.nodes.lock();
        let known = nodes.known(id).ok_or(Errno::STALE)?;
        let stands_in =
            matches!(&located, Ok((Place::At(_), stat)) if stat.identity != known.identity);
        if stands_in && known.handle.is_some() {
            // It has been opened in the meantime, and the file that is open must answer.
            drop(nodes);
            return self.attributes(id);
        }
        let (stat, lasting) = match located {
            Ok((Place::At(path), stat)) => {
                (stat, known.watched && known.named && !path.is_within(DIR))
            }
            Ok((Place::Open(_), stat)) => (stat, false),
            // A removed directory can still be someone's working directory, and a FIFO be open.
            Err(_) if !known.named && known.mode & libc::S_IFMT != libc::S_IFREG => {
                (Stat { mode: known.mode, owner: known.owner, ..Stat::default() }, false)
            }
            Err(error) => return Err(error),
        };
        if let Some(node) = nodes.get(id) {
            node.mixed |= stands_in;
            node.show(&stat);
        }
        Ok(Found { id, stat, ttl: if lasting { WATCHED } else { Duration::ZERO } })
    }

    pub fn read_link(&self, id: u64) -> Result<Vec<u8>> {
        let (Place::At(path), _) = self.locate(id)? else { return Err(Errno::STALE.into()) };
        match self.view(&path)? {
            Some(View::Link(target)) => Ok(target),
            _ => self.session.view.read_link(&path),
        }
    }

    /// What is served exists only here, so the session has to be asked for its refusal.
    pub fn require_unserved(&self, caller: &Caller, path: &RelPath, tool: Tool) -> Result<()> {
        if path.is_within(DIR) && crate::policy::task_of_note(path).is_none() {
            Err(self.session.refuse_sealed(caller, tool, path))
        } else {
            Ok(())
        }
    }

    pub fn child(
        &self,
        caller: &Caller,
        parent: u64,
        name: &[u8],
        tool: Tool,
    ) -> Result<(Parent, RelPath)> {
        let parent = self.parent(parent)?;
        let path = parent.path.join(name);
        self.require_unserved(caller, &path, tool)?;
        Ok((parent, path))
    }

    pub fn set_attributes(
        &self,
        caller: &Caller,
        id: u64,
        mut wanted: Attributes,
        (size, handle): (Option<u64>, Option<Arc<Handle>>),
        drop_privileges: bool,
    ) -> Result<Found> {
        let session = &self.session;
        let (place, stat) = self.locate_exactly(
            caller,
            id,
            if size.is_some() { Tool::Write } else { Tool::Chmod },
        )?;
        match (size, handle) {
            (Some(size), Some(handle)) => session.writes.resize(caller, &handle, size)?,
            (Some(size), None) => {
                let handle = match &place {
                    Place::At(path) => session.files.open(caller, path, OFlags::WRONLY),
                    Place::Open(other) => session.files.reopen(caller, other, OFlags::WRONLY),
                }?;
                let resized = session
                    .writes
                    .resize(caller, &handle, size)
                    .and_then(|()| session.writes.close(caller, &handle, Closing::Last));
                session.writes.release(&handle);
                resized?;
            }
            (None, _) => {}
        }
        if drop_privileges {
            wanted.mode = wanted.mode.or(without_privileges(stat.mode));
        }
        if wanted != Attributes::default() {
            if self.nodes.lock().known(id).is_some_and(|known| known.handle.is_none()) {
                self.land_earlier();
            }
            session.attributes.set(caller, place.subject(), &wanted)?;
        }
        self.attributes(id)
    }

    pub fn make(&self, caller: &Caller, parent: u64, name: &[u8], new: &New) -> Result<Found> {
        let (parent, path) = self.child(caller, parent, name, Tool::Write)?;
        self.land_earlier_than(&path, FileType::from_raw_mode(new.mode()));
        self.session.names.make(caller, &path, new)?;
        Ok(self.enter(&parent, &path, self.stat(&path)?))
    }

    pub fn remove(
        &self,
        caller: &Caller,
        parent: u64,
        name: &[u8],
        is_dir: bool,
    ) -> Result<Option<Refusal>> {
        let (parent, path) = self.child(caller, parent, name, Tool::Delete)?;
        self.land_earlier_than(
            &path,
            if is_dir { FileType::Directory } else { FileType::RegularFile },
        );
        let dropped_step = self.session.names.remove(caller, &path, is_dir)?;
        self.nodes.lock().detach(parent.id, name);
        Ok(dropped_step)
    }

    pub fn rename(
        &self,
        caller: &Caller,
        from: (u64, &[u8]),
        to: (u64, &[u8]),
        flags: RenameFlags,
    ) -> Result<()> {
        self.land_earlier();
        let (_, old) = self.child(caller, from.0, from.1, Tool::Rename)?;
        let (_, new) = self.child(caller, to.0, to.1, Tool::Rename)?;
        self.session.renames.rename(caller, &old, &new, flags)?;
        self.nodes.lock().rename(from, to, flags.contains(RenameFlags::EXCHANGE));
        Ok(())
    }

    pub fn link(&self, caller: &Caller, id: u64, parent: u64, name: &[u8]) -> Result<Found> {
        let (parent, path) = self.child(caller, parent, name, Tool::Link)?;
        let (place, _) = self.locate_exactly(caller, id, Tool::Link)?;
        self.session.renames.link(caller, place.subject(), &path)?;
        let stat = self.stat(&path)?;
        if stat.links == 1 || self.session.free.has_only_free_names(&stat) {
            let mut nodes = self.nodes.lock();
            nodes.attach(id, parent.id, name);
            if let Some(node) = nodes.get(id) {
                node.identity = stat.identity;
            }
        } else {
            self.forget_attributes(id);
        }
        Ok(self.enter(&parent, &path, stat))
    }
}

/// The mode that a write or a change of owner leaves, if that is another.
pub fn without_privileges(mode: u32) -> Option<u32> {
    let setgid = if mode & libc::S_IXGRP == 0 { 0 } else { libc::S_ISGID };
    let dropped = mode & (libc::S_ISUID | setgid);
    (dropped != 0 && mode & libc::S_IFMT == libc::S_IFREG).then_some(mode & !dropped)
}
