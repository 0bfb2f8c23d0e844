//! A git command is all or nothing.
//!
//! Git goes on after a refused file, updates the index and exits 0, and the next commit then
//! reverts other people's work. So the first refusal spoils the command: what it has changed is put
//! back, in the tree and in `.git`, and it may change nothing more.

use std::collections::HashSet;

use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::Session;
use super::draft::Author;
use crate::gate::Permit;
use crate::ledger::Version;
use crate::tree::New;
use crate::types::{Code, Refusal, RelPath, Result};
use crate::workspace::land::Look;
use crate::workspace::process::Watch;
use crate::workspace::{Caller, Snapshot};

pub(super) struct GitCommand {
    watch: Option<Watch>,
    spoiled: bool,
    undo: Vec<Undo>,
    /// The files in `.git` whose earlier state is in `undo`.
    remembered: HashSet<RelPath>,
}

enum Undo {
    Governed { permit: Permit, before: Option<Version>, after: Option<Version> },
    Gits { path: RelPath, before: Option<Snapshot> },
}

pub(super) fn as_told_to_git(refusal: Refusal) -> Refusal {
    let reason = format!("{} The whole git command is undone.", refusal.reason);
    if refusal.code == Code::Immutable {
        return Refusal { reason, ..refusal };
    }
    let hint = format!(
        "{} For your own git work, use `kaizafs run --role operator --purpose TEXT -- git ...`.",
        refusal.hint.trim_end_matches('.').to_owned() + "."
    );
    Refusal { reason, hint, ..refusal }
}

/// Objects that nothing refers to do no harm, and git removes its own lock files.
fn is_gits_state(path: &RelPath) -> bool {
    path.is_gits()
        && path.names_in_git().next() != Some(b"objects")
        && !path.name().ends_with(b".lock")
}

impl Session {
    /// Who the caller is. Fails if it is part of a spoiled git command.
    pub(super) fn author(&self, caller: &Caller) -> Result<Author> {
        let process = caller.process().clone();
        // Git runs itself for the steps of a pull or a stash.
        let top =
            process.is_git().then(|| process.line().take_while(|it| it.is_git()).last()).flatten();
        if let Some(top) = &top {
            let mut commands = self.git_commands.lock();
            let is_running = |command: &GitCommand| {
                command.watch.as_ref().is_some_and(|watch| !watch.has_ended())
            };
            if !commands.get(&top.pid).is_some_and(is_running) {
                let (watch, undo, remembered) = (top.watch(), Vec::new(), HashSet::new());
                commands.insert(top.pid, GitCommand { watch, spoiled: false, undo, remembered });
                self.keeper.retry.ring();
            }
        }
        let git_command = top.map(|top| top.pid);
        self.require_unspoiled(git_command)?;
        Ok(Author { uid: caller.owner.uid, process, git_command })
    }

    /// The command has had its notice, so this is a bare error.
    pub(super) fn require_unspoiled(&self, command: Option<u32>) -> Result<()> {
        let is_spoiled =
            |pid| self.git_commands.lock().get(&pid).is_some_and(|command| command.spoiled);
        if command.is_some_and(is_spoiled) { Err(Errno::ACCESS.into()) } else { Ok(()) }
    }

    /// Whether the command has made something below this directory of git's own.
    pub(super) fn has_made_below(&self, pid: u32, dir: &str) -> bool {
        let is_made =
            |step: &Undo| matches!(step, Undo::Gits { path, before: None } if path.is_within(dir));
        self.git_commands.lock().get(&pid).is_some_and(|command| command.undo.iter().any(is_made))
    }

    /// True if some are still running.
    pub(super) fn forget_ended_git_commands(&self) -> bool {
        let mut commands = self.git_commands.lock();
        commands
            .retain(|_, command| command.watch.as_ref().is_some_and(|watch| !watch.has_ended()));
        !commands.is_empty()
    }

    /// Remembers a file in `.git` before git changes it.
    pub(super) fn before_git_change(&self, caller: &Caller, path: &RelPath) -> Result<()> {
        if !is_gits_state(path) {
            return Ok(());
        }
        let Some(pid) = self.author(caller)?.git_command else { return Ok(()) };
        let mut commands = self.git_commands.lock();
        if let Some(command) = commands.get_mut(&pid)
            && command.remembered.insert(path.clone())
        {
            // Git replaces a large file or appends to it, so its first bytes stay as they are.
            let before = Snapshot::take(&self.workspace.tree, path)?;
            command.undo.push(Undo::Gits { path: path.clone(), before });
        }
        Ok(())
    }

    pub(super) fn note_git_change(
        &self,
        pid: u32,
        permit: &Permit,
        path: &RelPath,
        before: Option<Version>,
        after: Option<Version>,
    ) {
        if let Some(command) = self.git_commands.lock().get_mut(&pid) {
            command.undo.push(Undo::Governed { permit: permit.to_restore(path), before, after });
        }
    }

    /// No path may be locked.
    pub(super) fn spoil(&self, pid: u32, author: &Author) {
        match self.git_commands.lock().get_mut(&pid) {
            Some(command) => command.spoiled = true,
            None => return,
        }
        // Locking each path also waits for a landing that is under way.
        for path in self.overlay.below(&RelPath::ROOT) {
            let Some(mut file) = self.overlay.get(&path) else { continue };
            if file.removal.take_if(|removal| removal.author.git_command == Some(pid)).is_some() {
                self.note_naming(&path);
            }
            if file
                .draft
                .as_ref()
                .is_some_and(|it| it.hold.is_none() && it.author.git_command == Some(pid))
            {
                self.void(&mut file, &mut Default::default(), author.process.pid);
            }
            drop(file);
            self.changed(&path);
        }

        let undo =
            self.git_commands.lock().get_mut(&pid).map(|command| std::mem::take(&mut command.undo));
        for step in undo.into_iter().flatten().rev() {
            // A file that someone else has changed since is left to them.
            let (_, path) = match step {
                Undo::Governed { permit, before, after } => {
                    let path = permit.path().clone();
                    (self.put_back_governed(author, permit, before, after), path)
                }
                Undo::Gits { path, before } => (self.put_back_gits(&path, before), path),
            };
            self.changed(&path);
        }
    }

    /// Makes the permit's path hold `before` again, if it still holds `after`.
    pub(super) fn put_back_governed(
        &self,
        author: &Author,
        permit: Permit,
        before: Option<Version>,
        after: Option<Version>,
    ) -> Result<()> {
        let workspace = &self.workspace;
        let _locked = self.overlay.enter(permit.path());
        let found = Snapshot::take(&workspace.tree, permit.path())?;
        let now = found.as_ref().map(|found| found.store(&workspace.versions)).transpose()?;
        let content = |version: Option<Version>| version.map(|version| version.content);
        if content(now) == content(after) {
            self.restore(author, permit, found.as_ref(), before)
        } else {
            Ok(())
        }
    }

    fn put_back_gits(&self, path: &RelPath, before: Option<Snapshot>) -> Result<()> {
        let (workspace, tree) = (&self.workspace, &self.workspace.tree);
        let (dir, name, now) = (tree.parent(path)?, path.name(), tree.find(path)?);
        match (before, now) {
            (None, Some(now)) => dir.remove(name, now.is_dir())?,
            (Some(before), None) if before.stat.is_dir() => {
                dir.make(name, &New::Dir { mode: before.stat.mode }, before.stat.owner)?;
            }
            (Some(before), _) if before.stat.is_file() => {
                let (look, mut slot) =
                    (Look::of(&before.stat, &Default::default()), workspace.slot()?);
                workspace
                    .stage_in(tree, path, &before.body, &look, &mut slot)?
                    .land(name, RenameFlags::empty())?;
            }
            _ => {}
        }
        self.note_naming(path);
        Ok(())
    }
}
