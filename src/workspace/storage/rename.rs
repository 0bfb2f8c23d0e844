//! The renames that a batch is made of. Each can be reversed, even after a crash.

use std::io;

use rustix::fs::RenameFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::dir_times::DirTimes;
use super::staging::STAGING_PREFIX;
use crate::tree::{Dir, Identity, Stat, Time, Tree};
use crate::types::RelPath;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Gives something staged a name that nothing has.
    Create,
    /// Moves something, with all that is in it, to a name that nothing has.
    Move,
    /// Takes the place of what has the name.
    Replace,
    Exchange,
    /// Hides a file or an empty directory, for it to be removed.
    Remove,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rename {
    kind: Kind,
    from: RelPath,
    pub to: RelPath,
    /// What moves: its identity, and its mtime unless it is a directory.
    moved: (Identity, Option<Time>),
}

fn mark(stat: &Stat) -> (Identity, Option<Time>) {
    (stat.identity, (!stat.is_dir()).then_some(stat.mtime))
}

impl Rename {
    pub fn new(kind: Kind, from: &RelPath, to: &RelPath, moved: &Stat) -> Self {
        Self { kind, from: from.clone(), to: to.clone(), moved: mark(moved) }
    }

    /// A path that shows, after a crash, whether the rename was made.
    pub fn witness(&self) -> &RelPath {
        if self.kind == Kind::Remove { &self.from } else { &self.to }
    }

    /// Makes the change irreversibly: what it replaces or removes is gone at once.
    pub fn apply_for_good(&self, tree: &Tree, times: &DirTimes) -> io::Result<()> {
        let flags = match self.kind {
            Kind::Create | Kind::Move => RenameFlags::NOREPLACE,
            Kind::Replace => RenameFlags::empty(),
            Kind::Exchange => RenameFlags::EXCHANGE,
            Kind::Remove => {
                let dir = tree.parent(&self.from)?;
                return times
                    .quietly(&dir, || dir.remove(self.from.name(), self.moved.1.is_none()));
            }
        };
        rename(tree, times, &self.from, &self.to, flags)
    }

    /// Makes the change so that [`roll_back`] can reverse it.
    pub fn apply(&self, tree: &Tree, times: &DirTimes) -> io::Result<()> {
        if self.kind == Kind::Move && tree.stat(&self.from)?.identity != self.moved.0 {
            return Err(Errno::NOENT.into());
        }
        if self.kind == Kind::Remove && self.moved.1.is_none() && !tree.list(&self.from)?.is_empty()
        {
            return Err(Errno::NOTEMPTY.into());
        }
        rename(tree, times, &self.from, &self.to, self.reversible_flags())
    }

    fn reversible_flags(&self) -> RenameFlags {
        match self.kind {
            Kind::Replace | Kind::Exchange => RenameFlags::EXCHANGE,
            Kind::Create | Kind::Move | Kind::Remove => RenameFlags::NOREPLACE,
        }
    }
}

/// Reverses those of the renames that have been made. What someone has changed since stays.
pub fn roll_back(renames: &[Rename], tree: &Tree, times: &DirTimes) -> io::Result<()> {
    for step in renames.iter().rev() {
        let is_staged = matches!(step.kind, Kind::Create | Kind::Replace);
        let Some(now) = tree.find(&step.to)?.filter(|now| now.identity == step.moved.0) else {
            continue;
        };
        // What was staged is deleted once it is hidden again, so it must hold no one's work.
        let is_changed =
            mark(&now) != step.moved || now.is_dir() && !tree.list(&step.to)?.is_empty();
        if is_staged && is_changed {
            continue;
        }
        match rename(tree, times, &step.to, &step.from, step.reversible_flags()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                log::warn!("{} is not put back, since something new has its name", step.from);
            }
            reversed => reversed?,
        }
    }
    Ok(())
}

fn rename(
    tree: &Tree,
    times: &DirTimes,
    from: &RelPath,
    to: &RelPath,
    flags: RenameFlags,
) -> io::Result<()> {
    let old = tree.parent(from)?;
    let call = |new: &Dir| match old.rename(from.name(), new, to.name(), flags) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput && !flags.is_empty() => {
            rename_without_flags((&old, from.name()), (new, to.name()), flags)
        }
        other => other,
    };
    if from.parent() == to.parent() {
        return times.quietly(&old, || call(&old));
    }
    let new = tree.parent(to)?;
    times.quietly(&old, || times.quietly(&new, || call(&new)))
}

/// Does what the flags ask with plain renames, for filesystems that know no flags.
fn rename_without_flags(
    (old, from): (&Dir, &[u8]),
    (new, to): (&Dir, &[u8]),
    flags: RenameFlags,
) -> io::Result<()> {
    let plain = RenameFlags::empty();
    if flags == RenameFlags::NOREPLACE {
        return if new.find(to)?.is_some() {
            Err(Errno::EXIST.into())
        } else {
            old.rename(from, new, to, plain)
        };
    }
    if !from.starts_with(STAGING_PREFIX.as_bytes()) && !to.starts_with(STAGING_PREFIX.as_bytes()) {
        // A program's own exchange gets the filesystem's answer.
        return Err(Errno::INVAL.into());
    }
    let aside =
        [if from.starts_with(STAGING_PREFIX.as_bytes()) { from } else { to }, b"-aside"].concat();
    new.rename(to, old, &aside, plain)?;
    old.rename(from, new, to, plain)?;
    old.rename(&aside, old, from, plain)
}
