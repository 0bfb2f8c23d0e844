//! Hard links. Two names for one inode would let a write through one skip the gates of the other.

use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;

use super::draft::Draft;
use super::free::FreeFile;
use super::open::Open;
use super::overlay::{Entered, OpenFile};
use super::{Session, Subject};
use crate::gate::Act;
use crate::ledger::{Entry, Tool};
use crate::policy::Zone;
use crate::tree::{Inode, Stat};
use crate::types::{RelPath, Result};
use crate::workspace::land::{Look, open_real};
use crate::workspace::{Body, Caller};

impl Session {
    pub fn link(&self, caller: &Caller, source: Subject, to: &RelPath) -> Result<()> {
        let (stat, tree) = (self.stat(source)?, &self.workspace.tree);
        let to_free = self.goes_straight_through(to, stat.kind());
        let link = |inode: &Inode<&dyn AsFd>| {
            self.before_free_change(caller, to)?;
            let dir = tree.parent(to)?;
            dir.link(to.name(), inode)?;
            self.note_real_naming(&dir);
            if stat.links == 1 {
                self.linked.lock().insert(stat.identity);
            }
            Ok(())
        };
        match source {
            Subject::At(from) if to_free && self.goes_straight_through(from, stat.kind()) => {
                link(&Inode(&tree.inode(from)?.0))
            }
            Subject::Open(handle) if stat.links == 0 => match &handle.open {
                Open::Free(free) if to_free => link(&Inode(&free.file)),
                Open::Free(free) => {
                    self.name_a_copy(caller, free, &stat, to)?;
                    handle.left_free_zone(to);
                    Ok(())
                }
                Open::Governed(open) => self.attempt(caller, Tool::Write, |entry| {
                    let mut file = self.overlay.lock(&open.file);
                    self.name_anew(caller, &mut file, to, entry)
                }),
            },
            _ => self.attempt(caller, Tool::Link, |_| {
                let from = if let Subject::At(from) = source { Some(from) } else { None };
                for end in from.into_iter().chain([to]) {
                    if self.zone(end, stat.kind())? == Zone::Sealed {
                        self.admit(end, stat.kind(), Act::Alter)?;
                    }
                }
                Err(Errno::XDEV.into())
            }),
        }
    }

    /// Saves a copy of a free zone's O_TMPFILE at a governed path.
    fn name_a_copy(
        &self,
        caller: &Caller,
        free: &FreeFile,
        stat: &Stat,
        to: &RelPath,
    ) -> Result<()> {
        let real = Body::Borrowed(Arc::new(Inode(&free.file).reopen(OFlags::RDONLY)?), stat.size);
        self.attempt(caller, Tool::Write, |entry| {
            let mut draft = Draft::new(Stat { links: 1, ..*stat }, Default::default());
            draft.body = Body::copy_of(&real, self.workspace.scratch()?)?;
            let file = OpenFile { draft: Some(draft), ..OpenFile::default() };
            let mut file = self.overlay.lock(&Arc::new(file.into()));
            self.name_anew(caller, &mut file, to, entry)
        })
    }

    /// Gives a nameless draft a name that nothing has.
    fn name_anew(
        &self,
        caller: &Caller,
        file: &mut Entered,
        to: &RelPath,
        entry: &mut Entry,
    ) -> Result<()> {
        let mut target = self.overlay.enter(to);
        if self.find(&target)?.is_some() {
            return Err(Errno::EXIST.into());
        }
        self.name_draft(caller, file, &mut target, entry)?;
        self.note_naming(to);
        Ok(())
    }

    /// Whether this session gave the file all its further names, which are then all free.
    pub fn has_only_free_names(&self, stat: &Stat) -> bool {
        self.linked.lock().contains(&stat.identity)
    }

    /// Whether a real file may have another name that is governed or outside the workspace. Package
    /// managers make such links.
    pub(super) fn is_shared(&self, real: &Stat) -> bool {
        real.links > 1 && real.is_file() && !self.has_only_free_names(&self.aliases.show(*real))
    }

    /// Before a free file is changed, gives it an inode of its own if it is shared.
    pub(super) fn unshare(&self, path: &RelPath) -> Result<()> {
        let (workspace, tree) = (&self.workspace, &self.workspace.tree);
        let real = tree.stat(path)?;
        if !self.is_shared(&real) {
            return Ok(());
        }
        let file = Arc::new(open_real(tree, path)?);
        let (look, mut slot) = (Look::of(&real, &Inode(&file).xattrs()?), workspace.slot()?);
        let copy =
            workspace.stage_in(tree, path, &Body::Borrowed(file, real.size), &look, &mut slot)?;
        self.aliases.add(copy.stat.identity, Some(copy.stat.ctime), &self.aliases.show(real));
        copy.land(path.name(), RenameFlags::empty())?;
        Ok(())
    }

    /// A free file that is open for reading, and has lost its name, may still have a governed one.
    pub(super) fn require_unshared(&self, free: &FreeFile, writes: bool) -> Result<()> {
        let stat = self.aliases.show(Stat::of(&free.file)?);
        if writes || stat.links == 0 || self.has_only_free_names(&stat) {
            Ok(())
        } else {
            Err(Errno::STALE.into())
        }
    }
}
