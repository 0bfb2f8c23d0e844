//! `.kaiza/` as the mount serves it: files that are made when they are read.

use std::sync::Arc;

use rustix::fs::FileType;

use crate::mount::Core;
use crate::tree::{Identity, Stat, Time};
use crate::types::{Content, Digest, RelPath, Result};
use crate::workspace::Caller;

pub const DIR: &str = ".kaiza";

pub enum View {
    Dir(Vec<Vec<u8>>),
    File(Arc<dyn Content + Send + Sync>),
    Link(Vec<u8>),
    /// Each handle on it takes one request, and then gives the answer.
    Requests,
}

/// Paths here are relative to `.kaiza/`.
pub trait Served: Send + Sync {
    /// What is served at this path, without the work of making it.
    fn kind(&self, path: &RelPath) -> Option<FileType>;

    fn view(&self, path: &RelPath) -> Result<View>;

    fn answer(&self, caller: &Caller, request: &[u8]) -> Vec<u8>;
}

impl Core {
    pub fn served_kind(&self, path: &RelPath) -> Option<FileType> {
        self.served.kind(&path.relative_to(DIR)?)
    }

    pub fn view(&self, path: &RelPath) -> Result<Option<View>> {
        let inner = path.relative_to(DIR).filter(|inner| self.served.kind(inner).is_some());
        inner.map(|inner| self.served.view(&inner)).transpose()
    }

    /// Without the view, the size is left at zero.
    pub fn served_stat(&self, path: &RelPath, kind: FileType, view: Option<&View>) -> Result<Stat> {
        let (permissions, size) = match view {
            _ if kind.is_dir() => (0o755, 0),
            Some(View::File(content)) => (0o444, content.size()),
            Some(View::Link(target)) => (0o777, target.len() as u64),
            Some(View::Requests) => (0o666, 0),
            _ => (0o444, 0),
        };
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
