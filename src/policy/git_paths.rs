//! The files by which git can be made to run a program or to reach another place, at any depth of
//! the tree.
//!
//! They are told by path alone. That is enough because a repository needs a `HEAD`, and a `HEAD` is
//! itself protected wherever the files beside it would not be.

use crate::types::RelPath;

/// The state of a stopped rebase or `am` that holds only text, ids, names of refs and flags.
const PLAIN_STATE: &str = "abort-safety allow_rerere_autoupdate amend applying author-script \
    autostash cdate_is_adate current-fixups dirtyindex done drop_redundant_commits dropped \
    final-commit git-rebase-todo.backup gpg_sign_opt head head-name ignore_date info interactive \
    keep keep_redundant_commits message message-fixup message-squash messageid msg \
    no-reschedule-failed-exec onto orig-head original-commit patch patch-merge-index quiet \
    quoted-cr rebasing refs-to-delete rerere-autoupdate reschedule-failed-exec rewritten \
    rewritten-list rewritten-pending scissors sign signoff squash-onto stopped-sha threeway \
    trailer update-refs utf8 verbose";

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
    /// Any other `commondir`, a link in the place of a worktree's or submodule's directory, or a
    /// remote in the old form, a file in `remotes/` or `branches/`.
    Redirect,
    /// `objects/info/alternates`.
    Alternates,
    /// `info/attributes`.
    Attributes,
    /// State of a stopped rebase, `am` or cherry-pick that is not known to be plain.
    Operation,
    /// A `HEAD` that would make a repository of a directory whose config and hooks are unprotected.
    StrayHead,
}

/// Whether a directory of this name is taken for a git directory: `.git`, or a bare `NAME.git`.
fn is_git_name(name: &[u8]) -> bool {
    name.ends_with(b".git")
}

/// Whether the path is a git directory or lies in one, a bare one included.
pub fn is_in_repository(path: &RelPath) -> bool {
    path.names().any(is_git_name)
}

impl GitFile {
    /// What the path is, if it is one of the files that git must not be left to trust.
    pub fn at(path: &RelPath, is_dir: bool) -> Option<Self> {
        let is_head = !is_dir && path.name() == b"HEAD";
        if !is_in_repository(path) {
            return is_head.then_some(Self::StrayHead);
        }
        let names: Vec<&[u8]> = path.names().collect();
        let mut rest = names.as_slice();
        while let [name, below @ ..] = rest {
            if (*name == b".git" || is_git_name(name) && !below.is_empty())
                && let Some(file) = Self::in_git_directory(below, is_dir)
            {
                return Some(file);
            }
            rest = below;
        }
        match names[..] {
            // A remote has a `HEAD` among its refs, so what else a repository needs is kept out.
            [.., b"refs", b"remotes", _, b"HEAD"] => None,
            [.., b"refs", b"remotes", _, b"objects" | b"commondir"] => Some(Self::Redirect),
            _ if is_head && Self::at(&path.parent().join("config"), false).is_none() => {
                Some(Self::StrayHead)
            }
            _ => None,
        }
    }

    fn in_git_directory(names: &[&[u8]], is_dir: bool) -> Option<Self> {
        if let [b"remotes" | b"branches", _] = names {
            return (!is_dir).then_some(Self::Redirect);
        }
        // `logs/HEAD` starts with an id, which is all that git asks of a repository's `HEAD`.
        let own =
            Self::in_own_directory(names.strip_prefix(&[&b"logs"[..]]).unwrap_or(names), is_dir);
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
            [b"remotes" | b"branches", b"origin"] => Some(Self::Redirect),
            [b"objects", b"info", b"alternates"] => Some(Self::Alternates),
            [b"info", b"attributes"] => Some(Self::Attributes),
            [b"sequencer", b"opts" | b"opts.lock"] => Some(Self::Operation),
            [b"rebase-merge" | b"rebase-apply", name] if !is_plain_state(name) => {
                Some(Self::Operation)
            }
            _ => None,
        }
    }
}

/// Whether a file of a stopped operation is in [`PLAIN_STATE`], the lock of one, or a numbered patch.
fn is_plain_state(name: &[u8]) -> bool {
    let name = name.strip_suffix(b".lock").unwrap_or(name);
    name.iter().all(u8::is_ascii_digit) || PLAIN_STATE.split(' ').any(|it| it.as_bytes() == name)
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
