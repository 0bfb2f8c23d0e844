//! The files that the kernel has open, by the number that it was given for each.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

use crate::types::{Content, Result};
use crate::workspace::{Handle, Locks};

/// What one `open` or `create` has opened.
pub(super) struct File {
    pub node: u64,
    /// The node's locks, which all of its open files share.
    pub locks: Arc<Locks>,
    pub kind: FileKind,
    /// It was opened by `exec`.
    pub is_running: bool,
}

pub(super) enum FileKind {
    /// A file of the workspace.
    Session(Arc<Handle>),
    /// A served file, as it was when it was opened.
    Served(Arc<dyn Content + Send + Sync>),
    /// The served file that takes a request.
    Request(Mutex<Exchange>),
}

/// A request that is being written, and from the first read on, its answer.
#[derive(Default)]
pub(super) struct Exchange {
    pub request: Vec<u8>,
    pub answer: Option<Vec<u8>>,
}

impl File {
    /// The session's handle. A served file has none.
    pub fn handle(&self) -> Option<&Arc<Handle>> {
        if let FileKind::Session(handle) = &self.kind { Some(handle) } else { None }
    }
}

#[derive(Default)]
pub struct FileTable {
    files: RwLock<HashMap<u64, Arc<File>>>,
    last_number: AtomicU64,
}

impl FileTable {
    /// The session's handle behind an open file. Fails for a served file.
    pub fn handle(&self, number: u64) -> Result<Arc<Handle>> {
        Ok(self.get(number)?.handle().ok_or(Errno::INVAL)?.clone())
    }

    pub(super) fn get(&self, number: u64) -> Result<Arc<File>> {
        Ok(self.files.read().get(&number).ok_or(Errno::BADF)?.clone())
    }

    /// Adds a file, and returns its number.
    pub(super) fn add(&self, file: File) -> u64 {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        self.files.write().insert(number, Arc::new(file));
        number
    }

    pub(super) fn remove(&self, number: u64) -> Option<Arc<File>> {
        self.files.write().remove(&number)
    }

    pub(super) fn numbers(&self) -> Vec<u64> {
        self.files.read().keys().copied().collect()
    }

    /// Whether a program is running from this node.
    pub(super) fn is_running(&self, node: u64) -> bool {
        self.files.read().values().any(|file| file.node == node && file.is_running)
    }
}
