//! What each path inside the sandbox shows. The rule of the nearest ancestor applies.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::paths::join;
use super::scratch::Use;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The host's own, read-only.
    Shown,
    /// The host's own, read-only, because the caller asked: it outranks what is hidden around it.
    Required,
    /// The host's own, writable, because the policy says so.
    Writable,
    /// A mount in place of a real tree.
    Tree(PathBuf),
    /// A lasting directory of the sandbox's own, in place of the user's.
    Private(PathBuf),
    /// Another file or directory of the host's, read-only.
    File(PathBuf),
    /// Empty, writable, and gone when the run ends.
    Scratch(Use),
    /// Empty but for the rules below it, and read-only.
    Blank,
    /// A file or socket that cannot be opened.
    Masked,
    Link(PathBuf),
    Devices,
    Processes,
}

/// The rules by path. Paths sort by component, so a directory comes just before all that is below
/// it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Layout(BTreeMap<PathBuf, Rule>);

impl Layout {
    /// Sets the rule for `path`, and leaves those below it.
    pub fn set(&mut self, path: impl Into<PathBuf>, rule: Rule) {
        self.0.insert(path.into(), rule);
    }

    /// Sets the rule for `path` and all below it.
    pub fn replace(&mut self, path: &Path, rule: Rule) {
        self.clear(path, |_, _| false);
        self.set(path, rule);
    }

    /// Shows the host's `path`. The rules below it stay, but for those that it makes needless.
    pub fn show(&mut self, path: &Path) {
        self.clear(path, |_, rule| !matches!(rule, Rule::Shown | Rule::Link(_)));
        self.set(path, Rule::Shown);
    }

    /// The outermost mounts below a directory.
    pub fn mounts_in(&self, directory: &Path) -> Vec<&Path> {
        let from = self.0.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        let mut found: Vec<&Path> = Vec::new();
        for (path, rule) in from.take_while(|(path, _)| path.starts_with(directory)) {
            let is_outermost = !found.last().is_some_and(|last| path.starts_with(last));
            if is_outermost && !matches!(rule, Rule::Link(_)) {
                found.push(path);
            }
        }
        found
    }

    fn clear(&mut self, path: &Path, keep: impl Fn(&Path, &Rule) -> bool) {
        let from = self.0.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        let below = from.take_while(|(at, _)| at.starts_with(path));
        let gone: Vec<_> =
            below.filter(|(at, rule)| !keep(at, rule)).map(|(at, _)| at.clone()).collect();
        for at in gone {
            self.0.remove(&at);
        }
    }

    /// Takes `path` out of sight, but for the rules at or below it that `keep` picks.
    pub fn hide(&mut self, path: &Path, keep: impl Fn(&Path, &Rule) -> bool) {
        self.clear(path, |at, rule| matches!(rule, Rule::Scratch(_)) || keep(at, rule));
        if self.0.contains_key(path) {
            return;
        }
        if let Some(Ok(found)) = self.origin(path).map(|origin| origin.symlink_metadata()) {
            self.set(path, if found.is_dir() { Rule::Blank } else { Rule::Masked });
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Path, &Rule)> {
        self.0.iter().map(|(path, rule)| (path.as_path(), rule))
    }

    /// The rule that holds at `path`, and the path that it was set for.
    pub fn nearest<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Rule)> {
        path.ancestors().find_map(|at| Some((at, self.0.get(at)?)))
    }

    pub fn rule(&self, path: &Path) -> Option<&Rule> {
        self.nearest(path).map(|(_, rule)| rule)
    }

    /// Whether `path` is the same file inside as outside.
    pub fn shows(&self, path: &Path) -> bool {
        matches!(self.rule(path), Some(Rule::Shown | Rule::Required | Rule::Writable))
    }

    /// Whether `path` lies where the sandbox starts with nothing of the host's.
    pub fn is_vacant(&self, path: &Path) -> bool {
        matches!(self.rule(path), Some(Rule::Scratch(_) | Rule::Blank | Rule::Private(_)))
    }

    /// Where the host keeps what is seen at `path`.
    pub fn origin(&self, path: &Path) -> Option<PathBuf> {
        match self.nearest(path)? {
            (_, Rule::Shown | Rule::Required | Rule::Writable) => Some(path.to_owned()),
            (at, Rule::Tree(source) | Rule::File(source)) => {
                Some(join(source, path.strip_prefix(at).ok()?))
            }
            _ => None,
        }
    }

    /// The private directory in which a rule for `path` needs its mount point, and the place in it.
    pub fn in_private<'a>(&self, path: &'a Path) -> Option<(&Path, &'a Path)> {
        match self.nearest(path.parent()?)? {
            (at, Rule::Private(source)) => Some((source, path.strip_prefix(at).ok()?)),
            _ => None,
        }
    }

    /// The rules that can wait until the stage is running in `cwd`: plain entries of a writable
    /// directory, with nothing mounted below them.
    pub fn grafts(&self, cwd: &Path) -> Vec<&Path> {
        let mut rules = self.rules().peekable();
        let mut found = Vec::new();
        while let Some((path, rule)) = rules.next() {
            let is_leaf = !rules.peek().is_some_and(|(next, _)| next.starts_with(path));
            let parent = path.parent().and_then(|parent| self.0.get(parent));
            let is_entry = matches!(parent, Some(Rule::Scratch(_) | Rule::Private(_)));
            if *rule == Rule::Shown && is_leaf && is_entry && !cwd.starts_with(path) {
                found.push(path);
            }
        }
        found
    }

    /// The layout as bubblewrap's arguments. It leaves out `grafts`, which must be sorted.
    pub fn arguments(&self, grafts: &[&Path]) -> Vec<OsString> {
        let mut arguments = Vec::new();
        let mut add = |option: &str, paths: &[&Path]| {
            arguments.push(option.into());
            arguments.extend(paths.iter().map(OsString::from));
        };
        for (path, rule) in self.rules() {
            match rule {
                // bubblewrap's root starts as an empty directory.
                Rule::Blank if path.parent().is_none() => {}
                Rule::Shown if grafts.binary_search(&path).is_ok() => {}
                // An entry may be gone by the time that bubblewrap comes to it.
                Rule::Shown => add("--ro-bind-try", &[path, path]),
                Rule::Required => add("--ro-bind", &[path, path]),
                Rule::Writable => add("--bind", &[path, path]),
                Rule::Tree(source) | Rule::Private(source) => add("--bind", &[source, path]),
                Rule::File(source) => add("--ro-bind", &[source, path]),
                Rule::Scratch(_) | Rule::Blank => {
                    if let Rule::Scratch(purpose) = rule {
                        add("--size", &[Path::new(&purpose.max_bytes().to_string())]);
                    }
                    add("--perms", &[Path::new("0700")]);
                    add("--tmpfs", &[path]);
                }
                Rule::Masked => add("--ro-bind", &[Path::new("/dev/null"), path]),
                // A lasting link is made beforehand: bubblewrap 0.8 fails on one that exists.
                Rule::Link(_) if self.in_private(path).is_some() => {}
                Rule::Link(target) => add("--symlink", &[target, path]),
                Rule::Devices => add("--dev", &[path]),
                Rule::Processes => add("--proc", &[path]),
            }
        }
        // bubblewrap makes /dev a tmpfs too, and cannot give that one a size.
        let rules = self.rules();
        for (path, _) in rules.filter(|(_, rule)| matches!(rule, Rule::Blank | Rule::Devices)) {
            add("--remount-ro", &[path]);
        }
        arguments
    }
}
