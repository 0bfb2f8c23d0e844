//! Reading the tree as the session shows it: the real files, with the overlay on top.

use std::collections::{BTreeSet, HashMap};
use std::io;

use parking_lot::RwLock;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::open::Open;
use super::overlay::OpenFile;
use super::{Session, Subject};
use crate::gate;
use crate::policy::Zone;
use crate::tree::{Dir, Identity, Owner, Stat, Time};
use crate::types::{Content, RelPath, Result};
use crate::workspace::SECRET_FILE;
use crate::workspace::land::STAGING;

/// Landing puts a new inode in a file's place. Programs go on seeing the number and the change time
/// that they saw before, as they would after writing in place.
#[derive(Default)]
pub(super) struct Aliases(RwLock<HashMap<u64, Alias>>);

struct Alias {
    born: i64,
    /// Unknown until the rename that sets it is done.
    real_ctime: Option<Time>,
    shown: (Identity, Time),
}

impl Aliases {
    pub fn add(&self, real: Identity, real_ctime: Option<Time>, shown: &Stat) {
        let alias = Alias { born: real.born, real_ctime, shown: (shown.identity, shown.ctime) };
        self.0.write().insert(real.ino, alias);
    }

    pub fn remove(&self, real: Identity) {
        self.0.write().remove(&real.ino);
    }

    pub fn show(&self, mut stat: Stat) -> Stat {
        if let Some(alias) = self.0.read().get(&stat.identity.ino)
            && alias.born == stat.identity.born
        {
            stat.identity = alias.shown.0;
            if alias.real_ctime.is_none_or(|ctime| ctime == stat.ctime) {
                stat.ctime = alias.shown.1;
            }
        }
        stat
    }
}

pub(super) fn is_hidden(path: &RelPath) -> bool {
    path.name().starts_with(STAGING.as_bytes()) || path.as_bytes() == SECRET_FILE.as_bytes()
}

impl Session {
    pub fn stat(&self, subject: Subject) -> Result<Stat> {
        match subject {
            Subject::At(path) => self.stat_with(path, || self.workspace.tree.stat(path)),
            Subject::Open(handle) => match &handle.open {
                Open::Free(free) => Ok(self.aliases.show(Stat::of(&free.file)?)),
                Open::Governed(open) => self.stat_open(&self.overlay.lock(&open.file)),
            },
        }
    }

    /// As `stat`, for many paths in one real directory.
    pub fn stat_in(&self, dir: &Dir, path: &RelPath) -> Result<Stat> {
        self.stat_with(path, || dir.stat(path.name()))
    }

    fn stat_with(&self, path: &RelPath, real: impl FnOnce() -> io::Result<Stat>) -> Result<Stat> {
        let file = self.overlay.get(path);
        if is_hidden(path) || file.as_ref().is_some_and(|file| file.removal.is_some()) {
            return Err(Errno::NOENT.into());
        }
        match file.as_ref().and_then(|file| file.shown()) {
            Some(draft) => Ok(draft.stat),
            None => Ok(self.aliases.show(self.workspace.dir_times.show(real()?))),
        }
    }

    fn stat_open(&self, file: &OpenFile) -> Result<Stat> {
        let stat = match (file.shown(), &file.real) {
            (Some(draft), _) => draft.stat,
            (None, Some((real, _))) => self.aliases.show(Stat::of(real)?),
            (None, None) => file.remains,
        };
        Ok(if file.nameless { Stat { links: 0, ..stat } } else { stat })
    }

    /// What the locked path shows.
    pub(super) fn find(&self, file: &OpenFile) -> io::Result<Option<Stat>> {
        match file.shown() {
            _ if file.removal.is_some() => Ok(None),
            Some(draft) => Ok(Some(draft.stat)),
            None => Ok(self.workspace.tree.find(&file.path)?.map(|real| self.aliases.show(real))),
        }
    }

    pub fn list(&self, dir: &RelPath) -> Result<BTreeSet<Vec<u8>>> {
        // The overlay is read first: a draft that lands in between is then found in both.
        let mut own = Vec::new();
        for path in self.overlay.below(dir).into_iter().filter(|path| path.parent() == *dir) {
            let Some(file) = self.overlay.get(&path) else { continue };
            if file.removal.is_some() || file.shown().is_some() {
                own.push((path.name().to_vec(), file.removal.is_none()));
            }
        }
        let is_held = self.overlay.get(dir).is_some_and(|file| file.shown().is_some());
        let real = if is_held { Vec::new() } else { self.workspace.tree.list(dir)? };
        let may_hide = |name: &[u8]| {
            name.starts_with(STAGING.as_bytes()) || SECRET_FILE.as_bytes().ends_with(name)
        };
        let shown = real.into_iter().filter(|name| !(may_hide(name) && is_hidden(&dir.join(name))));
        let mut names: BTreeSet<_> = shown.collect();
        for (name, present) in own {
            _ = if present { names.insert(name) } else { names.remove(&name) };
        }
        Ok(names)
    }

    pub fn read_link(&self, path: &RelPath) -> Result<Vec<u8>> {
        match self.overlay.get(path).as_ref().and_then(|file| file.shown()) {
            Some(draft) => Ok(draft.body.read(0, usize::MAX)?.into_owned()),
            None => Ok(self.workspace.tree.read_link(path)?),
        }
    }

    pub(super) fn zone(&self, path: &RelPath, kind: FileType) -> Result<Zone> {
        Ok(gate::zone(&self.workspace.law()?.state.policy, &self.split_at_worktree(path).1, kind))
    }

    /// A ledger that cannot be read frees nothing.
    pub fn is_free(&self, path: &RelPath, kind: FileType) -> bool {
        self.zone(path, kind).is_ok_and(|zone| zone == Zone::Free)
    }

    /// As `is_free` for a file, by what was last known. Enough for a reader, whom no zone refuses.
    pub(super) fn was_free(&self, path: &RelPath) -> bool {
        let policy = self.workspace.law.read().state.policy.clone();
        policy.zone(&self.worktrees.lock().split(&policy, path).1, false) == Zone::Free
    }

    /// The name has just come or gone in the mount, whenever the real tree may follow.
    pub(super) fn note_naming(&self, path: &RelPath) {
        if let Ok(dir) = self.workspace.tree.parent(path).and_then(Stat::of) {
            let now = Time::now();
            self.workspace.dir_times.touch(&dir, Some(now), now);
        }
    }

    /// As `note_naming`, where the real directory has had the same change.
    pub(super) fn note_real_naming(&self, dir: &Dir) {
        let times = &self.workspace.dir_times;
        if let Some(dir) = Stat::of(dir).ok().filter(|dir| times.has(dir)) {
            let now = Time::now();
            times.touch(&dir, Some(now), now);
        }
    }

    /// The `stat` of something new that is not in the real tree.
    pub(super) fn new_stat(&self, dir: &RelPath, mode: u32, creator: Owner) -> Result<Stat> {
        let now = Time::now();
        Ok(Stat {
            // Above what filesystems hand out.
            identity: Identity { ino: (1 << 52) + self.next_number(), born: 0 },
            mode,
            owner: self.stat(Subject::At(dir))?.owner_for_child(creator),
            links: 1,
            atime: now,
            mtime: now,
            ctime: now,
            ..Stat::default()
        })
    }
}
