//! Git's ignore rules, matched without starting git.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags};

use super::locate::{expand_home, read_small, read_small_at};
use super::{common_dir, config, toplevel};
use crate::types::RelPath;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_CACHED_FILES: usize = 1024;

/// Tells whether git ignores a path, by the ignore files as they are now. Each question costs a
/// `stat` per file, and a file is read again when it has changed. Whether git tracks a path plays
/// no part.
pub struct Ignored {
    root: PathBuf,
    /// The root, opened at the start: a mount may later cover it, and must not be asked by its own
    /// handler.
    real_root: Option<OwnedFd>,
    /// The worktree's root, which may lie above the workspace's.
    top: PathBuf,
    /// The workspace's root, from `top`.
    prefix: RelPath,
    /// `info/exclude`, then the user's own file.
    shared: Vec<PathBuf>,
    cache: Mutex<HashMap<OsString, (Stamp, Arc<Gitignore>)>>,
}

/// Inode, size and change time.
type Stamp = (u64, i64, i128);

impl Ignored {
    pub fn new(given: &Path) -> Self {
        let root = given.canonicalize().unwrap_or_else(|_| given.into());
        let top = toplevel(&root).unwrap_or_else(|| root.clone());
        let prefix = root.strip_prefix(&top).unwrap_or(Path::new(""));
        let prefix = RelPath::ROOT.join(prefix.as_os_str().as_bytes());
        let git_dir = common_dir(&top);
        let own = git_dir.as_ref().and_then(|dir| excludes_file(&dir.join("config")));
        let users = own.map(|file| top.join(file)).or_else(gitconfig_excludes_path);
        let shared = git_dir.map(|dir| dir.join("info/exclude")).into_iter().chain(users).collect();
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let real_root = rustix::fs::open(given, flags, Mode::empty())
            .inspect_err(|error| {
                log::warn!("cannot read git's ignore rules in {}: {error}", root.display())
            })
            .ok();
        Self { root, real_root, top, prefix, shared, cache: Mutex::default() }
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
        let mut dir = self.top.clone();
        let mut start = 0;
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

    /// The compiled rules of one ignore file, from the cache unless it has changed.
    fn rules(&self, file: &Path) -> Option<Arc<Gitignore>> {
        let root = self.real_root.as_ref()?;
        let file = file.strip_prefix(&self.root).unwrap_or(file);
        let about = rustix::fs::statat(root, file, AtFlags::empty()).ok()?;
        let changed = i128::from(about.st_ctime) * 1_000_000_000 + i128::from(about.st_ctime_nsec);
        let stamp = (about.st_ino, about.st_size, changed);
        if let Some((known, rules)) = self.cache.lock().get(file.as_os_str())
            && *known == stamp
        {
            return Some(rules.clone());
        }
        let text = read_small_at(root.as_fd(), file, MAX_FILE_BYTES)?;
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // Git too passes over a pattern that it cannot read.
            if let Err(error) = builder.add_line(None, &escape_braces(line)) {
                log::debug!("{}: {error}", file.display());
            }
        }
        let rules = builder.build().unwrap_or_else(|error| {
            log::warn!("the ignore rules in {} cannot be used: {error}", file.display());
            Gitignore::empty()
        });
        let rules = Arc::new(rules);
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
    Some(expand_home(&setting?.value?))
}

/// Escapes braces, which the `ignore` crate reads as `{a,b}` and git does not.
fn escape_braces(pattern: &str) -> String {
    let mut escaped = String::new();
    let mut after_backslash = false;
    for c in pattern.chars() {
        if matches!(c, '{' | '}') && !after_backslash {
            escaped.push('\\');
        }
        after_backslash = c == '\\' && !after_backslash;
        escaped.push(c);
    }
    escaped
}
