//! The files in a git directory that can make git run a program, at any depth of the tree.

use crate::types::RelPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitFile {
    /// `config` or `config.worktree`.
    Config,
    /// A hook, or a link in the place of the hooks directory.
    Hook,
    /// `commondir` in a linked worktree's directory.
    WorktreeCommonDir,
    /// A `.git` that is not a directory.
    Pointer,
    /// Any other `commondir`, or a link in the place of a worktree's or submodule's directory.
    Redirect,
}

impl GitFile {
    /// What the path is, if it is one of git's protected files.
    pub fn at(path: &RelPath, is_dir: bool) -> Option<Self> {
        let names: Vec<&[u8]> = path.names().collect();
        let mut rest = names.as_slice();
        while let [name, below @ ..] = rest {
            if *name == b".git"
                && let Some(file) = Self::in_git_directory(below, is_dir)
            {
                return Some(file);
            }
            rest = below;
        }
        None
    }

    fn in_git_directory(names: &[&[u8]], is_dir: bool) -> Option<Self> {
        let own = Self::in_own_directory(names, is_dir);
        if own.is_some() {
            return own;
        }
        let [b"modules" | b"worktrees", _, rest @ ..] = names else { return None };
        // A submodule's name may hold slashes, so its git directory could begin at any of these
        // names. Among its refs, though, `config` and `hooks/x` are branches.
        let tails = (0..rest.len()).filter_map(|start| rest.get(start..));
        tails
            .take_while(|tail| !matches!(tail, [b"refs", b"heads" | b"remotes" | b"tags", ..]))
            // `modules` may be part of the name, as in `src/modules/a`, with ordinary files below.
            .filter(|tail| !matches!(tail, [b"modules", _]))
            .find_map(|tail| Self::in_own_directory(tail, is_dir))
    }

    fn in_own_directory(names: &[&[u8]], is_dir: bool) -> Option<Self> {
        match names {
            [b"hooks", name] if !is_dir && name.ends_with(b".sample") => None,
            [b"hooks", _, ..] => Some(Self::Hook),
            _ if is_dir => None,
            [] => Some(Self::Pointer),
            [b"hooks"] => Some(Self::Hook),
            [b"config" | b"config.worktree"] => Some(Self::Config),
            [b"worktrees", _, b"commondir"] => Some(Self::WorktreeCommonDir),
            [b"commondir" | b"modules" | b"worktrees"] => Some(Self::Redirect),
            [b"modules" | b"worktrees", _] => Some(Self::Redirect),
            _ => None,
        }
    }
}

/// Whether `dir` is a git directory at the root, or one of those in it that hold protected files.
pub fn could_hold_protected(dir: &RelPath) -> bool {
    let mut names = dir.names();
    names.next() == Some(b".git")
        && match names.next() {
            None | Some(b"hooks") => true,
            Some(b"modules" | b"worktrees") => names.count() <= 1,
            Some(_) => false,
        }
}
