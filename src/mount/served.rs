//! `.kaiza/` as the mount serves it: files that are made when they are read.

use std::sync::Arc;

use rustix::fs::FileType;

use crate::ledger::Tool;
use crate::tree::{Identity, Stat, Time};
use crate::types::{Content, Digest, RelPath, Result};
use crate::workspace::{Caller, Session};

pub const KAIZA_DIR: &str = ".kaiza";

/// What is served at one path.
pub enum ServedFile {
    /// A directory, with its names.
    Dir(Vec<Vec<u8>>),
    File(Arc<dyn Content + Send + Sync>),
    /// A symlink, with its target.
    Link(Vec<u8>),
    /// A file on which each handle takes one request, and then gives the answer.
    Requests,
}

/// Makes the served files. Its paths are relative to `.kaiza/`.
pub trait Served: Send + Sync {
    /// What is served at this path, without the work of making it.
    fn kind(&self, path: &RelPath) -> Option<FileType>;

    /// Makes what is served at a path for which `kind` has an answer.
    fn make(&self, path: &RelPath) -> Result<ServedFile>;

    /// Answers what was written to a [`ServedFile::Requests`].
    fn answer(&self, caller: &Caller, request: &[u8]) -> Vec<u8>;
}

/// The served files, by their paths from the workspace's root.
pub struct ServedFiles {
    session: Arc<Session>,
    source: Box<dyn Served>,
}

impl ServedFiles {
    pub fn new(session: Arc<Session>, source: Box<dyn Served>) -> Self {
        Self { session, source }
    }

    /// The type of what is served at a path, if anything is.
    pub fn kind(&self, path: &RelPath) -> Option<FileType> {
        self.source.kind(&path.relative_to(KAIZA_DIR)?)
    }

    /// Makes what is served at a path, if anything is.
    pub fn get(&self, path: &RelPath) -> Result<Option<ServedFile>> {
        let inner = path.relative_to(KAIZA_DIR).filter(|inner| self.source.kind(inner).is_some());
        inner.map(|inner| self.source.make(&inner)).transpose()
    }

    pub fn answer(&self, caller: &Caller, request: &[u8]) -> Vec<u8> {
        self.source.answer(caller, request)
    }

    /// Refuses a change under `.kaiza/`, but for one to a task's notes. What is served exists only
    /// here, so the session would not come to refuse it by itself.
    pub fn require_changeable(&self, caller: &Caller, path: &RelPath, tool: Tool) -> Result<()> {
        if path.is_within(KAIZA_DIR) && crate::policy::task_of_note(path).is_none() {
            return Err(self.session.refuse_sealed(caller, tool, path));
        }
        Ok(())
    }

    /// The attributes of a served file. It is made, in order to learn its size.
    pub fn stat(&self, path: &RelPath, kind: FileType) -> Result<Stat> {
        let file = if kind.is_dir() { None } else { self.get(path)? };
        self.describe(path, kind, file.as_ref())
    }

    /// The attributes of a served file, with a size of zero. This spares a listing from making it.
    pub fn stat_without_size(&self, path: &RelPath, kind: FileType) -> Result<Stat> {
        self.describe(path, kind, None)
    }

    fn describe(&self, path: &RelPath, kind: FileType, file: Option<&ServedFile>) -> Result<Stat> {
        let (permissions, size) = match file {
            _ if kind.is_dir() => (0o755, 0),
            Some(ServedFile::File(content)) => (0o444, content.size()),
            Some(ServedFile::Link(target)) => (0o777, target.len() as u64),
            Some(ServedFile::Requests) => (0o666, 0),
            _ => (0o444, 0),
        };
        // The inode number comes from the path, and lies far above the usual real ones.
        let [a, b, c, d, e, f, ..] = Digest::of(path).0;
        let now = Time::now();
        Ok(Stat {
            identity: Identity { ino: u64::from_le_bytes([a, b, c, d, e, f, 0x18, 0]), born: 0 },
            mode: kind.as_raw_mode() | permissions,
            owner: self.session.workspace.tree.stat(&RelPath::ROOT)?.owner,
            links: 1,
            size,
            blocks: size.div_ceil(512),
            atime: now,
            mtime: now,
            ctime: now,
            device: 0,
        })
    }
}
