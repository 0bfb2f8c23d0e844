//! Git's ignore rules, less those that a session wrote.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::git::IgnoreFile;
use crate::ledger::{ChangeFacts, Filter, Outcome, Version};
use crate::policy::Zone;
use crate::types::{RelPath, Result};
use crate::workspace::Workspace;
use crate::workspace::session::trust::Trust;

const LARGEST_FILE: u64 = 4 << 20;
const MOST_CACHED_FILES: usize = 1024;

/// Tells what the person's own rules ignore.
pub struct IgnoreRules {
    workspace: Arc<Workspace>,
    trust: Arc<Trust>,
    /// The rules of each `.gitignore`, with the stamp of the file that they are from.
    cache: Mutex<HashMap<RelPath, (u64, IgnoreFile)>>,
}

impl IgnoreRules {
    pub fn new(workspace: Arc<Workspace>, trust: Arc<Trust>) -> Self {
        Self { workspace, trust, cache: Mutex::default() }
    }

    /// The outermost ignored path that `inner` is or lies in, in the worktree at `root`.
    pub fn top(&self, root: &RelPath, inner: &RelPath, is_dir: bool) -> Result<Option<RelPath>> {
        let mut files = HashMap::new();
        for dir in inner.ancestors().skip(usize::from(!is_dir)) {
            let file = dir.join(".gitignore");
            if self.workspace.ledger.known_context().state.policy.zone(&file, false) != Zone::Free {
                files.extend(self.of_file(&root.join(&file))?.map(|rules| (dir, rules)));
            }
        }
        Ok(self.workspace.storage.ignored.top_by(&files, inner, is_dir))
    }

    fn of_file(&self, path: &RelPath) -> Result<Option<IgnoreFile>> {
        let tree = &self.workspace.tree;
        let Some(stat) = tree.find(path)?.filter(|stat| stat.is_file()) else { return Ok(None) };
        if let Some((_, rules)) = self.cache.lock().get(path).filter(|it| it.0 == stat.stamp()) {
            return Ok(Some(rules.clone()));
        }
        let text = tree.read(path, LARGEST_FILE)?.unwrap_or_default();
        let rules = IgnoreFile::parse(&self.persons_part(path, text)?);
        let mut cache = self.cache.lock();
        if cache.len() >= MOST_CACHED_FILES {
            cache.clear();
        }
        cache.insert(path.clone(), (stat.stamp(), rules.clone()));
        Ok(Some(rules))
    }

    /// An ignore file's text without the patterns that sessions brought, unless a trusted commit has
    /// that very text. A change is in the ledger before it is in the file, so none is missed.
    fn persons_part(&self, path: &RelPath, text: Vec<u8>) -> Result<Vec<u8>> {
        let filter =
            Filter { path: Some(path.clone()), result: Some(Outcome::Ok), ..Filter::default() };
        let mut entries = self.workspace.query.entries(&filter)?;
        entries.retain(|entry| {
            entry.landed() && !entry.is_trusted_move() && !entry.facts::<ChangeFacts>().checkout
        });
        // An ignore file that is output lies where all is ignored already.
        if entries.iter().all(|entry| entry.is_output()) || self.trust.holds(path, &text) {
            return Ok(text);
        }
        let mut persons = BTreeSet::new();
        let mut added = BTreeSet::new();
        for step in entries.iter().flat_map(|entry| entry.steps()).filter(|it| it.path == *path) {
            let [Some(before), Some(after)] = [step.before, step.after].map(|it| self.lines(it))
            else {
                // `gc` has dropped a version, so nobody can tell whose a line is.
                continue;
            };
            persons.extend(before.into_iter().filter(|line| !added.contains(line)));
            added.extend(after.into_iter().filter(|line| !persons.contains(line)));
        }
        // Exceptions go last, so that neither removing one nor moving it ignores more.
        let now = lines(&text);
        let patterns = now.iter().filter(|line| !added.contains(*line));
        let exceptions = now.iter().chain(&persons).filter(|line| line.starts_with(b"!"));
        Ok(patterns.chain(exceptions).cloned().collect::<Vec<_>>().join(&b'\n'))
    }

    fn lines(&self, version: Option<Version>) -> Option<Vec<Vec<u8>>> {
        let Some(digest) = version.and_then(|it| it.content) else { return Some(Vec::new()) };
        let text = self.workspace.versions.read(&digest);
        let text =
            text.inspect_err(|cause| log::debug!("an ignore file's version is lost: {cause}"));
        Some(lines(&text.ok()?))
    }
}

fn lines(text: &[u8]) -> Vec<Vec<u8>> {
    text.split(|byte| *byte == b'\n').map(Vec::from).collect()
}
