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
/// A name that only `*` matches.
const ANY_NAME: &str = "\x01";

/// The compiled patterns of one ignore file.
#[derive(Clone)]
pub struct IgnoreFile(Arc<Gitignore>);

impl IgnoreFile {
    pub fn parse(text: &[u8]) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
            // Git too passes over a pattern that it cannot read.
            if let Err(error) = builder.add_line(None, &escape_braces(line)) {
                log::debug!("an ignore pattern is passed over: {error}");
            }
        }
        Self(Arc::new(builder.build().unwrap_or_else(|error| {
            log::warn!("one of git's ignore files cannot be used: {error}");
            Gitignore::empty()
        })))
    }
}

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
    /// `info/exclude`.
    exclude: Option<PathBuf>,
    /// The user's own file.
    users: Option<PathBuf>,
    cache: Mutex<HashMap<OsString, (Stamp, IgnoreFile)>>,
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
        let exclude = git_dir.map(|dir| dir.join("info/exclude"));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let real_root = rustix::fs::open(given, flags, Mode::empty())
            .inspect_err(|error| {
                log::warn!("cannot read git's ignore rules in {}: {error}", root.display())
            })
            .ok();
        Self { root, real_root, top, prefix, exclude, users, cache: Mutex::default() }
    }

    /// Whether git ignores a file at this path.
    pub fn contains(&self, path: &RelPath) -> bool {
        self.matches(path, false)
    }

    /// Whether git ignores a path or, as with `build/*`, all that is in it.
    pub fn covers(&self, path: &RelPath, is_dir: bool) -> bool {
        if is_dir { self.contains(&path.join(ANY_NAME)) } else { self.contains(path) }
    }

    pub(super) fn matches(&self, path: &RelPath, is_dir: bool) -> bool {
        let shared = self.exclude.iter().chain(&self.users).rev();
        let shared = shared.filter_map(|file| self.rules(file));
        outermost(shared, &self.prefix.join(path), is_dir, |dir| self.rules_in(dir)).is_some()
    }

    /// The outermost path, at or above this one, that is [covered](Self::covers). `files` stand in for
    /// the workspace's ignore files, by their directories, and nothing else that a run can write counts.
    pub fn top_by(
        &self,
        files: &HashMap<RelPath, IgnoreFile>,
        path: &RelPath,
        is_dir: bool,
    ) -> Option<RelPath> {
        let top_of = |path: &RelPath| {
            let users = self.users.iter().filter(|file| !file.starts_with(&self.root));
            let rules_in = |dir: &RelPath| match dir.relative_to(&self.prefix) {
                Some(inner) => files.get(&inner).cloned(),
                None => self.rules_in(dir),
            };
            let users = users.filter_map(|file| self.rules(file));
            outermost(users, &self.prefix.join(path), false, rules_in)
        };
        // A workspace that is ignored as a whole has no rules of its own to go by.
        let top = top_of(&if is_dir { path.join(ANY_NAME) } else { path.clone() })?;
        let top = top.relative_to(&self.prefix).filter(|top| !top.is_root())?;
        let dir = top.parent();
        let has_all_ignored = top_of(&dir.join(ANY_NAME)).is_some();
        if has_all_ignored && !dir.is_root() { Some(dir) } else { Some(top) }
    }

    /// The rules in a directory, which is named from the worktree's root.
    fn rules_in(&self, dir: &RelPath) -> Option<IgnoreFile> {
        self.rules(&self.top.join(dir.join(".gitignore").as_path()))
    }

    /// The compiled rules of one ignore file, from the cache unless it has changed.
    fn rules(&self, file: &Path) -> Option<IgnoreFile> {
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
        let rules = IgnoreFile::parse(&text);
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED_FILES {
            cache.clear();
        }
        cache.insert(file.into(), (stamp, rules.clone()));
        Some(rules)
    }
}

/// The outermost ignored path at or above this one. `shared` apply everywhere, the weakest first.
fn outermost(
    shared: impl Iterator<Item = IgnoreFile>,
    path: &RelPath,
    is_dir: bool,
    rules_in: impl Fn(&RelPath) -> Option<IgnoreFile>,
) -> Option<RelPath> {
    let bytes = path.as_bytes();
    // From weakest to strongest, each with the offset of the part of the path that it sees.
    let mut rules: Vec<(usize, IgnoreFile)> = shared.map(|rules| (0, rules)).collect();
    let mut reached = RelPath::ROOT;
    let mut start = 0;
    for name in path.names() {
        rules.extend(rules_in(&reached).map(|rules| (start, rules)));
        reached = reached.join(name);
        let end = start + name.len();
        let verdict = rules.iter().rev().find_map(|(from, rules)| {
            let seen = OsStr::from_bytes(bytes.get(*from..end)?);
            let found = rules.0.matched(seen, is_dir || end < bytes.len());
            (!found.is_none()).then(|| found.is_ignore())
        });
        // Nothing below an ignored directory can be taken back in.
        if verdict == Some(true) {
            return Some(reached);
        }
        start = end + 1;
    }
    None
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
