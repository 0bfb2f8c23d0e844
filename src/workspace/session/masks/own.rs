//! The content that runs have written themselves, which is never masked.
//!
//! It is put together from the run's own writes, and never read back from the file. Otherwise what
//! a person adds while a run has the file open would count as the run's.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;

use crate::mask::Format;
use crate::types::{Digest, RelPath};
use crate::workspace::Workspace;

/// How many files are followed at once, which bounds the memory of their copies.
const MOST_FOLLOWED: usize = 256;
/// How many of those may be too large to be read for secrets.
const MOST_LARGE: usize = 4;

pub struct OwnContent {
    workspace: Arc<Workspace>,
    open: Mutex<OpenCopies>,
    /// The hashes of what this session has written.
    written: Mutex<HashSet<Digest>>,
}

#[derive(Default)]
struct OpenCopies {
    /// The path that each writing handle was opened by.
    handles: HashMap<u64, RelPath>,
    copies: HashMap<RelPath, FileCopy>,
}

/// What the run's writes have made of one file.
struct FileCopy {
    format: Format,
    /// `None` once the file is too large to be followed.
    bytes: Option<Vec<u8>>,
    writers: usize,
}

impl FileCopy {
    fn is_large(&self) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| bytes.len() as u64 > self.format.largest())
    }
}

impl OpenCopies {
    /// Gives up the copy at a path if it is one large copy too many.
    fn limit_memory(&mut self, path: &RelPath) {
        let is_large = self.copies.get(path).is_some_and(FileCopy::is_large);
        if is_large
            && self.copies.values().filter(|copy| copy.is_large()).count() > MOST_LARGE
            && let Some(copy) = self.copies.get_mut(path)
        {
            copy.bytes = None;
        }
    }
}

impl OwnContent {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self { workspace, open: Mutex::default(), written: Mutex::default() }
    }

    /// Starts to follow a handle's writes. The run must have been free to read `bytes`.
    pub fn begin(&self, handle: u64, path: &RelPath, format: Format, bytes: Option<Vec<u8>>) {
        let mut open = self.open.lock();
        if open.copies.len() >= MOST_FOLLOWED && !open.copies.contains_key(path) {
            return;
        }
        let old = open.copies.remove(path);
        let writers = old.as_ref().map_or(0, |old| old.writers) + 1;
        open.handles.insert(handle, path.clone());
        open.copies.insert(path.clone(), FileCopy { format, bytes, writers });
        open.limit_memory(path);
    }

    /// The format of a handle's file, as long as it is small enough to be read for secrets.
    pub fn format_of(&self, handle: u64) -> Option<Format> {
        let open = self.open.lock();
        let copy = open.copies.get(open.handles.get(&handle)?)?;
        (copy.bytes.is_some() && !copy.is_large()).then_some(copy.format)
    }

    pub fn write(&self, handle: u64, offset: Option<u64>, data: &[u8]) {
        self.change(handle, |bytes, largest| {
            let start = offset.unwrap_or(bytes.len() as u64);
            let end = start.checked_add(data.len() as u64).filter(|end| *end <= largest)? as usize;
            bytes.resize(bytes.len().max(end), 0);
            bytes.get_mut(start as usize..end)?.copy_from_slice(data);
            Some(())
        });
    }

    pub fn resize(&self, handle: u64, size: u64) {
        self.change(handle, |bytes, largest| {
            (size <= largest).then(|| bytes.resize(size as usize, 0))
        });
    }

    /// Changes a handle's copy, or gives it up if `change` fails.
    fn change(&self, handle: u64, change: impl FnOnce(&mut Vec<u8>, u64) -> Option<()>) {
        let mut open = self.open.lock();
        let Some(path) = open.handles.get(&handle).cloned() else { return };
        if let Some(copy) = open.copies.get_mut(&path) {
            let largest = copy.format.largest_known();
            copy.bytes.take_if(|bytes| change(bytes, largest).is_none());
        }
        open.limit_memory(&path);
    }

    /// Stops following a handle, and remembers what it leaves.
    pub fn end(&self, handle: u64, for_later_runs: bool) {
        let OpenCopies { handles, copies } = &mut *self.open.lock();
        let Some(path) = handles.remove(&handle) else { return };
        let Some(mut copy) = copies.remove(&path) else { return };
        if let Some(bytes) = &copy.bytes {
            self.remember(copy.format, bytes, for_later_runs);
        }
        copy.writers -= 1;
        if copy.writers > 0 {
            copies.insert(path, copy);
        }
    }

    /// Remembers content as the run's own, if it would otherwise be masked.
    pub fn remember(&self, format: Format, bytes: &[u8], for_later_runs: bool) {
        if bytes.len() as u64 <= format.largest() && format.apply(bytes).is_none() {
            return;
        }
        let digest = Digest::of(bytes);
        let is_new = self.written.lock().insert(digest);
        let store = || -> io::Result<()> {
            fs::create_dir_all(self.workspace.store().own_content_dir())?;
            fs::write(self.mark(&digest), [])
        };
        if is_new
            && for_later_runs
            && let Err(error) = store()
        {
            log::warn!("later runs will see a file masked that this one wrote: {error}");
        }
    }

    /// Whether this is what the run has so far written at a path. Ask this before `contains`, since
    /// content passes from the one to the other.
    pub fn is_being_written(&self, path: &RelPath, bytes: &[u8]) -> bool {
        self.open.lock().copies.get(path).is_some_and(|copy| copy.bytes.as_deref() == Some(bytes))
    }

    pub fn contains(&self, bytes: &[u8]) -> bool {
        let digest = Digest::of(bytes);
        self.written.lock().contains(&digest) || self.mark(&digest).exists()
    }

    /// The empty file in the store that says that a run wrote some content.
    fn mark(&self, digest: &Digest) -> std::path::PathBuf {
        let name = self.workspace.versions.keyed(digest).to_string();
        self.workspace.store().own_content_dir().join(name)
    }
}
