//! A real rename, judged at both ends for every file that it moves.

use rustix::fs::{FileType, RenameFlags};
use rustix::io::Errno;

use super::Session;
use super::draft::Author;
use super::verdict::Extent;
use super::view::is_hidden;
use crate::gate::{Act, Admission, Permit};
use crate::inspect::{self, Progress};
use crate::ledger::{Entry, Tool, Version};
use crate::policy::Zone;
use crate::types::{Error, RelPath, Result};
use crate::workspace::land::{Change, Look, conflict};
use crate::workspace::{Body, Caller, Snapshot};

/// One file's part in a rename.
struct Moved {
    from: RelPath,
    to: RelPath,
    /// Without its content, which is in the store.
    stat: crate::tree::Stat,
    version: Version,
    replaced: Option<Version>,
    leaves: Permit,
    arrives: Permit,
}

impl Moved {
    /// A writer may still hold the inode, so the governed zone gets a copy.
    fn enters(&self) -> bool {
        self.leaves.is_free() && !self.arrives.is_free() && self.stat.is_file()
    }
}

impl Session {
    pub(super) fn move_real(
        &self,
        caller: &Caller,
        from: &RelPath,
        to: &RelPath,
        flags: RenameFlags,
        tried: &mut Entry,
    ) -> Result<()> {
        let (workspace, tree, author) =
            (&self.workspace, &self.workspace.tree, self.author(caller)?);
        let (source, target) =
            (Snapshot::take(tree, from)?.ok_or(Errno::NOENT)?, Snapshot::take(tree, to)?);
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let mut moved = Vec::new();
        self.judge_tree(
            (from, to),
            &source,
            target.as_ref().filter(|_| !exchange),
            &mut moved,
            tried,
        )?;
        if let Some(target) = target.as_ref().filter(|_| exchange) {
            self.judge_tree((to, from), target, None, &mut moved, tried)?;
        }
        self.make_held_parents(caller, to)?;
        for (end, stat) in [(from, Some(source.stat)), (to, target.as_ref().map(|it| it.stat))] {
            if self.is_free(end, stat.unwrap_or(source.stat).kind()) {
                self.before_free_change(caller, end)?;
            }
        }

        let mut slot = workspace.slot()?;
        let mut copies = Vec::new();
        for file in moved.iter().filter(|file| file.enters()) {
            let content = workspace.versions.get(&file.version.content.unwrap_or_default())?;
            let mut xattrs = tree.inode(&file.from)?.xattrs()?;
            if file.replaced.is_some() {
                self.add_own_xattrs(&file.to, &mut xattrs)?;
            }
            let look = Look::of(&file.stat, &xattrs);
            copies.push((workspace.stage_in(tree, &file.from, &content, &look, &mut slot)?, file));
        }
        let changes = self.changes(&author, &moved, exchange)?;
        self.commit(&changes, &[(to, target.as_ref()), (from, Some(&source))], tried, || {
            if source.stat.is_dir() || exchange {
                self.require_unbound(from).and(self.require_unbound(to))?;
            }
            // What is below a directory was read before the lock was taken.
            for file in moved.iter().filter(|file| {
                source.stat.is_dir() && !file.stat.is_dir() && !file.leaves.is_free()
            }) {
                if tree.find(&file.from)?.is_none_or(|now| now.stamp() != file.stat.stamp()) {
                    return Err(std::io::Error::other(conflict(&file.from).reason));
                }
            }
            for (copy, file) in copies {
                self.aliases.add(
                    copy.stat.identity,
                    Some(copy.stat.ctime),
                    &self.aliases.show(file.stat),
                );
                copy.land(file.from.name(), RenameFlags::empty())?;
            }
            tree.parent(from)?.rename(from.name(), &tree.parent(to)?, to.name(), flags)
        })?;

        if let Some(target) = target.filter(|_| !exchange) {
            self.aliases.remove(target.stat.identity);
        }
        // In this order, undoing them backwards empties the new directories and fills the old.
        for file in &moved {
            self.note_change(&author, &file.arrives, &file.to, file.replaced, Some(file.version));
        }
        for file in moved.iter().rev().filter(|_| !exchange) {
            self.note_change(&author, &file.leaves, &file.from, Some(file.version), None);
        }
        if let [file @ Moved { replaced: None, .. }] = moved.as_slice() {
            self.note_move(&file.from, &file.arrives);
        }
        Ok(())
    }

    /// Judges `source`, and all below it, each directory before what it holds.
    fn judge_tree(
        &self,
        (from, to): (&RelPath, &RelPath),
        source: &Snapshot,
        replaced: Option<&Snapshot>,
        moved: &mut Vec<Moved>,
        tried: &mut Entry,
    ) -> Result<()> {
        let tree = &self.workspace.tree;
        moved.extend(self.judge_move((from, to), source, replaced, tried)?);
        let mut dirs: Vec<_> = source.stat.is_dir().then_some(RelPath::ROOT).into_iter().collect();
        while let Some(dir) = dirs.pop() {
            for rest in tree.list(&from.join(&dir))?.into_iter().map(|name| dir.join(name)) {
                let (from, to) = (from.join(&rest), to.join(&rest));
                let Some(stat) = tree.find(&from)?.filter(|_| !is_hidden(&from)) else { continue };
                if stat.is_dir() {
                    dirs.push(rest);
                }
                if !(self.is_free(&from, stat.kind()) && self.is_free(&to, stat.kind()))
                    && let Some(source) = Snapshot::take(tree, &from)?
                {
                    moved.extend(self.judge_move((&from, &to), &source, None, tried)?);
                }
            }
        }
        Ok(())
    }

    fn judge_move(
        &self,
        (from, to): (&RelPath, &RelPath),
        source: &Snapshot,
        replaced: Option<&Snapshot>,
        tried: &mut Entry,
    ) -> Result<Option<Moved>> {
        let (kind, versions, nothing) =
            (source.stat.kind(), &self.workspace.versions, Body::default());
        let leaves = self.admit_change((from, kind, Act::Move), &source.body, &nothing)?;
        let was_free = leaves.zone() == Zone::Free;
        if let Some(replaced) = replaced.filter(|replaced| replaced.stat.kind() != kind) {
            self.admit(to, replaced.stat.kind(), Act::Move)?;
        }
        // What is judged must be what lands, whoever is still writing to the free file.
        let source = match was_free {
            true => {
                Snapshot::new(source.stat, Body::copy_of(&source.body, self.workspace.scratch()?)?)
            }
            false => source.clone(),
        };
        let old =
            replaced.filter(|it| it.stat.is_file()).map_or(&nothing, |replaced| &replaced.body);
        let arrives = self.admit_change((to, kind, Act::Move), old, &source.body)?;
        if was_free
            && arrives.zone() == Zone::Free
            && replaced.is_none_or(|it| self.is_free(to, it.stat.kind()))
        {
            return Ok(None);
        }

        let version = source.store(versions)?;
        let replaced = replaced.map(|replaced| replaced.store(versions)).transpose()?;
        if kind.is_symlink() {
            self.require_gated_target(
                &arrives,
                to,
                &source.body,
                Some(from).filter(|_| !was_free),
            )?;
        }
        let baselines = [(!was_free).then_some((from, &source.body)), Some((to, old))];
        let arrives = match kind.is_file() && arrives.judges_content() {
            true => self.judge_arrival(&arrives, to, &source.body, baselines),
            false => Ok(arrives.without_content()),
        };
        if let Err(Error::Refused(_)) = arrives {
            *tried = Entry { from: Some(from.clone()), ..Entry::at(Tool::Rename, to) }
                .between(replaced, Some(version));
        }
        let (from, to, leaves) = (from.clone(), to.clone(), leaves.without_content());
        Ok(Some(Moved {
            from,
            to,
            stat: source.stat,
            version,
            replaced,
            leaves,
            arrives: arrives?,
        }))
    }

    /// Gate 4. The content must add nothing to what it was, or nothing to what the path has held.
    fn judge_arrival(
        &self,
        admission: &Admission,
        path: &RelPath,
        new: &Body,
        baselines: [Option<(&RelPath, &Body)>; 2],
    ) -> Result<Permit> {
        let law = self.workspace.law()?;
        let mut refused = None;
        for (old_path, old) in baselines.into_iter().flatten() {
            let change = inspect::Change { path, old_path, old, new };
            match admission.judge(&law, &law.rules.judge(&change, &mut Progress::default())?) {
                Ok(permit) => return Ok(permit),
                Err(refusal) => refused = Some(refusal),
            }
        }
        match refused {
            Some(refusal)
                if !self.returns_to(
                    &self.workspace.earlier_versions(path, FileType::RegularFile)?,
                    new,
                    Extent::Whole,
                )? =>
            {
                Err(refusal.into())
            }
            _ => Ok(admission.clone().without_content()),
        }
    }

    /// The entries, in an order in which replaying them gives the tree.
    fn changes(&self, author: &Author, moved: &[Moved], exchange: bool) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut add = |permit: &Permit, entry: Entry| {
            let entry = Entry { actor: Some(author.actor()), ..entry };
            self.workspace.change(permit.clone(), entry).map(|change| changes.push(change))
        };
        // One entry stands for both ends only where one permit can speak for both.
        let as_one = |file: &Moved| {
            !exchange && !file.arrives.is_free() && file.leaves.is_covered_by(&file.arrives)
        };
        let removal = |file: &Moved| {
            let tool = if file.stat.is_dir() { Tool::Rmdir } else { Tool::Delete };
            Entry::at(tool, &file.from).between(Some(file.version), None)
        };
        for file in moved.iter().rev().filter(|_| exchange) {
            add(&file.leaves, removal(file))?;
        }
        for file in moved {
            let tool = match file.stat {
                _ if as_one(file) => Tool::Rename,
                stat if stat.is_dir() => Tool::Mkdir,
                stat if stat.is_link() => Tool::Symlink,
                stat if stat.is_file() => Tool::Write,
                _ => Tool::Mknod,
            };
            let from = as_one(file).then(|| file.from.clone());
            if as_one(file) || file.replaced != Some(file.version) {
                add(
                    &file.arrives,
                    Entry { from, ..Entry::at(tool, &file.to) }
                        .between(file.replaced, Some(file.version)),
                )?;
            }
        }
        for file in moved.iter().rev().filter(|file| !exchange && !as_one(file)) {
            add(&file.leaves, removal(file))?;
        }
        Ok(changes)
    }
}
