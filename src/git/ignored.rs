//! Git's ignore rules, matched without starting git.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use parking_lot::Mutex;

use super::locate::read_small;
use super::{common_dir, config, toplevel};
use crate::types::RelPath;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_CACHED_FILES: usize = 1024;

/// Answers from the ignore files as they are now: each question costs a `stat` per file, and a file
/// is read again when it has changed. Whether git tracks a path plays no part.
pub struct Ignored {
    /// The worktree's root, which may lie above the workspace's.
    top: PathBuf,
    /// The workspace's root, from `top`.
    prefix: RelPath,
    /// `info/exclude`, then the user's own file.
    shared: Vec<PathBuf>,
    cache: Mutex<HashMap<OsString, (Stamp, Arc<Gitignore>)>>,
}

/// Inode, size and change time.
type Stamp = (u64, u64, i64, i64);

impl Ignored {
    pub fn new(root: &Path) -> Self {
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        let top = toplevel(&root).unwrap_or_else(|| root.clone());
        let prefix = root.strip_prefix(&top).unwrap_or(Path::new(""));
        let prefix = RelPath::ROOT.join(prefix.as_os_str().as_bytes());
        let git_dir = common_dir(&top);
        let own = git_dir.as_ref().and_then(|dir| excludes_file(&dir.join("config")));
        let users = own.map(|file| top.join(file)).or_else(gitconfig_excludes_path);
        let shared = git_dir.map(|dir| dir.join("info/exclude")).into_iter().chain(users).collect();
        Self { top, prefix, shared, cache: Mutex::default() }
    }

    /// Whether git ignores a file at this path.
    pub fn contains(&self, path: &RelPath) -> bool {
        self.matches(path, false)
    }

    pub(super) fn matches(&self, path: &RelPath, is_dir: bool) -> bool {
        let path = self.prefix.join(path);
        let bytes = path.as_bytes();
        // From weakest to strongest, each with the offset of the part of the path that it sees.
        let shared = self.shared.iter().rev().filter_map(|file| self.rules(file));
        let mut rules: Vec<(usize, Arc<Gitignore>)> = shared.map(|rules| (0, rules)).collect();
        let (mut dir, mut start) = (self.top.clone(), 0);
        for name in path.names() {
            rules.extend(self.rules(&dir.join(".gitignore")).map(|rules| (start, rules)));
            let end = start + name.len();
            let verdict = rules.iter().rev().find_map(|(from, rules)| {
                let seen = OsStr::from_bytes(bytes.get(*from..end)?);
                let found = rules.matched(seen, is_dir || end < bytes.len());
                (!found.is_none()).then(|| found.is_ignore())
            });
            // Nothing below an ignored directory can be taken back in.
            if verdict == Some(true) {
                return true;
            }
            dir.push(OsStr::from_bytes(name));
            start = end + 1;
        }
        false
    }

    fn rules(&self, file: &Path) -> Option<Arc<Gitignore>> {
        let about = file.metadata().ok()?;
        let stamp = (about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        if let Some((known, rules)) = self.cache.lock().get(file.as_os_str())
            && *known == stamp
        {
            return Some(rules.clone());
        }
        let text = read_small(file, MAX_FILE_BYTES)?;
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // Git has no `{a,b}`, and it too passes over a pattern that it cannot read.
            let _ = builder.add_line(None, &line.replace('{', "[{]").replace('}', "[}]"));
        }
        let rules = Arc::new(builder.build().ok()?);
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED_FILES {
            cache.clear();
        }
        cache.insert(file.into(), (stamp, rules.clone()));
        Some(rules)
    }
}

/// The repository's own `core.excludesFile`.
fn excludes_file(config: &Path) -> Option<PathBuf> {
    let settings = config::parse(&read_small(config, MAX_FILE_BYTES)?)?;
    let setting = settings.into_iter().rfind(|setting| {
        setting.section == "core" && setting.subsection.is_none() && setting.key == "excludesfile"
    });
    Some(super::locate::expand_home(&setting?.value?))
}
