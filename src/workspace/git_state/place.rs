//! Which git directory a path lies in, and what it holds there.

use crate::git::formats::refs::RefName;
use crate::tree::Tree;
use crate::types::RelPath;

/// The refs outside `refs/` that hold state. The others, such as ORIG_HEAD, are scratch notes.
const ROOT_REFS: [&str; 4] = ["HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"];
pub const STASH_LOG: &str = "logs/refs/stash";

/// Whether the moves of a ref with this name are recorded.
pub fn is_recorded(name: &RefName) -> bool {
    name.is_within("refs") || ROOT_REFS.iter().any(|root| root.as_bytes() == name.as_bytes())
}

/// The directory with the branches that the HEAD in `git_dir` can name.
pub fn common_dir(git_dir: &RelPath) -> RelPath {
    let above = git_dir.parent();
    if above.name() == b"worktrees" && above.is_in_git_dir() {
        above.parent()
    } else {
        git_dir.clone()
    }
}

/// The kinds of file, and of directory above them, whose meaning is recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    LooseRef,
    /// `packed-refs`, a reftable, or the list of those.
    Table,
    StashLog,
    Index,
}

/// A path in a git directory.
pub struct Place {
    pub git_dir: RelPath,
    /// The path from there.
    pub name: RelPath,
}

impl Place {
    /// `None` outside a git directory.
    pub fn of(tree: &Tree, path: &RelPath) -> Option<Self> {
        let depth = path.names().position(|name| name == b".git")?;
        let mut git_dir = path.names().take(depth + 1).fold(RelPath::ROOT, |dir, it| dir.join(it));
        // A submodule's name may hold slashes. Its config marks the end, and is protected.
        let has_config =
            |dir: &RelPath| matches!(tree.find(&dir.join("config")), Ok(Some(it)) if it.is_file());
        loop {
            let name = path.relative_to(&git_dir)?;
            let inner = match name.names().take(2).collect::<Vec<_>>()[..] {
                [b"worktrees", worktree] => Some(git_dir.join("worktrees").join(worktree)),
                [b"modules", _] => {
                    let dirs = path.ancestors().take_while(|dir| *dir != git_dir);
                    dirs.filter(has_config).last()
                }
                _ => None,
            };
            match inner {
                Some(inner) => git_dir = inner,
                None => return Some(Self { git_dir, name }),
            }
        }
    }

    /// What it holds, if that is recorded.
    pub fn part(&self) -> Option<Part> {
        let name = self.name.as_bytes();
        let is_table = name.ends_with(b".ref") || name == b"reftable/tables.list";
        match name {
            b"index" => Some(Part::Index),
            b"packed-refs" | b"reftable" => Some(Part::Table),
            b"logs" | b"logs/refs" => Some(Part::StashLog),
            _ if name == STASH_LOG.as_bytes() => Some(Part::StashLog),
            _ if name.ends_with(b".lock") => None,
            _ if self.name.is_within("reftable") => is_table.then_some(Part::Table),
            _ => is_recorded(&self.name).then_some(Part::LooseRef),
        }
    }
}
