//! The copies of secrets that `git add` or `git stash` has left among git's loose objects.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sha1::{Digest as _, Sha1};

use super::finder::Finder;
use super::survey;
use crate::git::changes::{self, Blobs, FileChange};
use crate::tree::{Stat, Time};
use crate::types::{Digest, RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::session::view::Loaded;

/// How far a file's time may lag behind the clock.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// Keeps a run from the objects that have the content of a masked file.
pub struct Objects {
    workspace: Arc<Workspace>,
    finder: Arc<Finder>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The masked files, by the ids that git gives their content.
    masked: HashMap<Vec<u8>, RelPath>,
    /// When those were looked for. An object that is newer may be of a newer file.
    since: Option<Time>,
    /// The ids of the objects that the run has made.
    own: HashSet<Vec<u8>>,
}

/// The id of the loose object at a path, in hex.
fn id_at(path: &RelPath) -> Option<Vec<u8>> {
    let mut names = path.names().rev();
    let rest = names.next().filter(|name| matches!(name.len(), 38 | 62))?;
    let start = names.next().filter(|name| name.len() == 2)?;
    (names.next()? == b"objects" && path.is_in_git_dir()).then(|| [start, rest].concat())
}

/// The ids that git may give a content: by either hash, and with its line ends converted or not.
fn ids_of(text: &[u8]) -> Vec<Vec<u8>> {
    let converted: Vec<u8> = text.iter().copied().filter(|&byte| byte != b'\r').collect();
    let ids = [text, &converted].into_iter().flat_map(|text| {
        let blob = [format!("blob {}\0", text.len()).as_bytes(), text].concat();
        [hex::encode(Sha1::digest(&blob)), Digest::of(&blob).to_string()]
    });
    ids.map(String::into_bytes).collect()
}

impl Objects {
    pub fn new(workspace: Arc<Workspace>, finder: Arc<Finder>) -> Self {
        Self { workspace, finder, known: Mutex::default() }
    }

    /// Takes note of a name that the run is giving to a file.
    pub fn note_named(&self, path: &RelPath) {
        if let Some(id) = id_at(path).filter(|_| self.finder.is_on) {
            self.known.lock().own.insert(id);
        }
    }

    /// Refuses a path if it is the object of a masked file.
    pub fn require_shown(&self, path: &RelPath) -> Result<()> {
        let Some(id) = self.finder.is_on.then(|| id_at(path)).flatten() else { return Ok(()) };
        let mut known = self.known.lock();
        if !known.own.contains(&id) && self.is_new_blob(path, known.since)? {
            let since = SystemTime::now() - CLOCK_STEP;
            for (file, loaded) in survey::masked(&self.finder, true)? {
                if let Loaded::Whole(text) = loaded {
                    known.masked.extend(ids_of(&text).into_iter().map(|id| (id, file.clone())));
                }
            }
            match self.set_aside() {
                Ok(found) => known.masked.extend(found),
                Err(cause) => log::debug!("cannot look for staged and stashed secrets: {cause}"),
            }
            known.since = Some(since.into());
        }
        let Some(file) = known.masked.get(&id).cloned() else { return Ok(()) };
        drop(known);
        if self.finder.give(&file)? {
            return Ok(());
        }
        let why = "It holds secrets, and git has a copy that was staged or stashed outside this \
                   run. The person can take it out of the index with `git restore --staged`.";
        Err(self.finder.refuse(&file, why).into())
    }

    /// The staged and stashed versions that would be masked, which the tree may no longer have.
    fn set_aside(&self) -> Result<Vec<(Vec<u8>, RelPath)>> {
        let root = &self.workspace.site.root;
        let mut versions = changes::staged(root)?;
        versions.extend(changes::stashed(root)?);
        versions.retain(|version| self.finder.is_likely(&version.path));
        let mut found = Vec::new();
        if versions.is_empty() {
            return Ok(found);
        }
        let mut blobs = Blobs::open(root)?;
        for FileChange { path, new, .. } in versions {
            if self.finder.would_mask(&path, &blobs.read(&new)?)? {
                found.push((new.into_bytes(), path));
            }
        }
        Ok(found)
    }

    /// Whether an object is a file's content, and was made after a time.
    fn is_new_blob(&self, path: &RelPath, since: Option<Time>) -> Result<bool> {
        let tree = &self.workspace.tree;
        // Git touches an object that it would write again, so its birth counts where that is known.
        let made = |stat: Stat| match u64::try_from(stat.identity.born) {
            Ok(born @ 1..) => (SystemTime::UNIX_EPOCH + Duration::from_nanos(born)).into(),
            _ => stat.ctime,
        };
        if tree.find(path)?.map(made).is_none_or(|made| Some(made) < since) {
            return Ok(false);
        }
        let start = tree.read(path, 1024)?.unwrap_or_default();
        let mut kind = [0; 4];
        let is_read = flate2::bufread::ZlibDecoder::new(&*start).read_exact(&mut kind).is_ok();
        Ok(!is_read || kind == *b"blob")
    }
}
