//! Saves that span several calls, which a refusal undoes as a whole.
//!
//! Programs that are known to replace a file by removing it first have the removal put off, so that
//! the save lands as one change. After any other program's removal the file is restored instead.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::draft::Author;
use super::open::Open;
use super::overlay::Entered;
use super::{Handle, Session};
use crate::gate::Permit;
use crate::ledger::{Entry, Tool, Version};
use crate::tree::Stat;
use crate::types::{Code, Content, Digest, Error, Refusal, RelPath, Result};
use crate::workspace::land::conflict;
use crate::workspace::process::Watch;
use crate::workspace::{Body, Process, Snapshot};

/// How long one save may take between two of its calls.
const SPAN: Duration = Duration::from_secs(3);
const REPLACERS: [&str; 10] =
    ["install", "tar", "bsdtar", "cp", "mv", "patch", "unzip", "gzip", "ld", "ln"];

/// A removal that the mount shows and the real tree does not have yet.
pub(super) struct Removal {
    /// A refusal here stands unless the file is written again as it was.
    pub verdict: Result<Permit, Refusal>,
    pub author: Author,
    pub stamp: u64,
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Spans {
    removers: HashMap<u32, Remover>,
    gone: VecDeque<Gone>,
    refused: VecDeque<Refused>,
    /// The files that were last opened for reading.
    read: VecDeque<RelPath>,
}

struct Remover {
    watch: Option<Watch>,
    paths: VecDeque<(Instant, RelPath)>,
    /// The file that it closed last, and may have more to do with.
    closed: Option<(Instant, Arc<Handle>)>,
}

struct Gone {
    at: Instant,
    path: RelPath,
    version: Version,
    permit: Permit,
    /// The new name that it was given, and the permit for that.
    moved: Option<Permit>,
    process: Process,
}

struct Refused {
    at: Instant,
    path: RelPath,
    /// The process, then its ancestors.
    line: Vec<u32>,
    /// The content, if it was a new file's.
    new_content: Option<Digest>,
    refusal: Refusal,
}

impl Spans {
    pub fn note_read(&mut self, path: &RelPath) {
        self.read.truncate(15);
        self.read.push_front(path.clone());
    }

    /// Another save of the path has begun.
    pub fn forget_refusal(&mut self, path: &RelPath) {
        self.refused.retain(|refused| refused.path != *path);
    }

    fn remover(&mut self, process: &Process) -> &mut Remover {
        let new = || Remover { watch: process.watch(), paths: VecDeque::new(), closed: None };
        self.removers.entry(process.pid).or_insert_with(new)
    }

    fn forget_old(&mut self) {
        while self.gone.pop_front_if(|gone| gone.at.elapsed() > SPAN).is_some() {}
        while self.refused.pop_front_if(|refused| refused.at.elapsed() > SPAN).is_some() {}
    }
}

impl Gone {
    /// Whether the process, its parent or a child of either did this.
    fn is_by_kin_of(&self, process: &Process) -> bool {
        let (theirs, ours) =
            ([self.process.pid, self.process.parent], [process.pid, process.parent]);
        theirs.iter().any(|pid| *pid > 1 && ours.contains(pid))
    }
}

pub(super) fn replaces_by_removing(process: &Process) -> bool {
    process.is_git() || REPLACERS.contains(&process.program.as_str())
}

/// Codex moves a file by writing a copy and then removing the original. In its own sandbox it
/// starts an unrelated process for each step.
fn moves_by_copying(process: &Process) -> bool {
    ["codex", "apply_patch"].iter().any(|name| process.program.starts_with(name))
}

/// Whether a third or more of the old file's lines are in the new.
fn resembles(old: &Body, new: &Body) -> bool {
    let (Ok(old), Ok(new)) = (old.read(0, 1 << 20), new.read(0, 1 << 20)) else { return false };
    let lines = |text| -> HashSet<&[u8]> {
        <[u8]>::split(text, |&byte| byte == b'\n').filter(|line| !line.is_empty()).collect()
    };
    let (old, new) = (lines(&old), lines(&new));
    !old.is_empty() && old.intersection(&new).count() * 3 >= old.len()
}

impl Session {
    /// Hides the locked path's real file, and removes it later unless it is replaced first.
    pub(super) fn put_off_removal(
        &self,
        file: &mut Entered,
        verdict: Result<Permit, Refusal>,
        author: Author,
        real: &Stat,
    ) {
        let (since, process) = (Instant::now(), &author.process);
        let mut spans = self.spans.lock();
        spans.remover(process).paths.push_back((since, file.path.clone()));
        drop(spans);
        file.removal = Some(Removal {
            verdict: verdict.map(Permit::promised),
            author,
            stamp: real.stamp(),
            since,
        });
        self.keeper.removals.ring();
    }

    /// As `release`. But `install` sets the mode after it has closed the file, so its release waits
    /// for that, and the file never lands with the private mode that it is written under.
    pub fn release_when_due(&self, handle: &Arc<Handle>) {
        let installer = match &handle.open {
            Open::Governed(open) if handle.writes => {
                let file = self.overlay.lock(&open.file);
                let author = file
                    .draft
                    .as_ref()
                    .filter(|draft| draft.has_verdict())
                    .map(|draft| &draft.author);
                author
                    .map(|author| author.process.clone())
                    .filter(|process| process.program == "install")
            }
            _ => None,
        };
        let Some(process) = installer else { return self.release(handle) };
        let earlier =
            self.spans.lock().remover(&process).closed.replace((Instant::now(), handle.clone()));
        earlier.iter().for_each(|(_, handle)| self.release(handle));
        self.keeper.removals.ring();
    }

    /// Carries out the removals whose process has ended or whose time is up. True if others wait.
    pub(super) fn finish_due_removals(&self) -> bool {
        // Whoever asks next must find them done, not merely begun.
        let _one_at_a_time = self.keeper.removing.lock();
        let (mut due, mut closed_files) = (Vec::new(), Vec::new());
        self.spans.lock().removers.retain(|_, Remover { watch, paths, closed }| {
            let ended = watch.as_ref().is_none_or(Watch::has_ended);
            due.extend(std::iter::from_fn(|| {
                paths.pop_front_if(|(since, _)| ended || since.elapsed() > SPAN)
            }));
            closed_files.extend(closed.take_if(|(since, _)| ended || since.elapsed() > SPAN));
            !paths.is_empty() || closed.is_some()
        });
        closed_files.iter().for_each(|(_, handle)| self.release(handle));
        for (since, path) in due {
            if let Some(mut file) = self.overlay.get(&path)
                && file.removal.as_ref().is_some_and(|removal| removal.since == since)
            {
                self.finish_removal(&mut file);
            }
        }
        !self.spans.lock().removers.is_empty()
    }

    /// Carries out every removal now, for checks to see, though its program may still be running.
    pub fn finish_removals(&self) {
        for path in self.overlay.below(&RelPath::ROOT) {
            if let Some(mut file) = self.overlay.get(&path) {
                self.finish_removal(&mut file);
            }
        }
        self.after_refusals();
    }

    /// If that fails, the file shows again.
    pub(super) fn finish_removal(&self, file: &mut Entered) {
        let Some(Removal { verdict, author, stamp, .. }) = file.removal.take() else { return };
        let path = &file.path;
        let removed = verdict.map_err(Error::from).and_then(|permit| {
            self.require_unspoiled(author.git_command)?;
            match Snapshot::take(&self.workspace.tree, path)? {
                Some(real) if real.stat.stamp() == stamp => {
                    self.remove_real(&author, permit, &real, &mut Entry::default())
                }
                Some(_) => Err(conflict(path).into()),
                None => Ok(()),
            }
        });
        if let Err(error) = removed {
            let refusal = match error {
                Error::Refused(refusal) => *refusal,
                cause => {
                    let reason = format!("The file could not be removed and recorded: {cause}.");
                    Refusal::new(Code::LimitExceeded, reason, "It is still there. Remove it again.")
                        .at(path)
                }
            };
            self.record(
                Entry { actor: Some(author.actor()), ..Entry::at(Tool::Delete, path) },
                &refusal,
            );
            self.note_naming(path);
            self.changed(path);
        }
    }

    /// Remembers a change that has landed, in case a later part of the same save is refused.
    pub(super) fn note_change(
        &self,
        author: &Author,
        permit: &Permit,
        path: &RelPath,
        before: Option<Version>,
        after: Option<Version>,
    ) {
        if permit.is_free() {
            return;
        }
        self.note_worktree_change(path, after.is_some());
        if let Some(command) = author.git_command {
            self.note_git_change(command, permit, path, before, after);
        }
        let mut spans = self.spans.lock();
        spans.forget_old();
        spans.forget_refusal(path);
        if let (Some(version @ Version { content: Some(_), .. }), None) = (before, after) {
            let (path, permit, process) = (path.clone(), permit.clone(), author.process.clone());
            spans.gone.push_back(Gone {
                at: Instant::now(),
                path,
                version,
                permit,
                moved: None,
                process,
            });
        }
    }

    /// The file that has just gone from `from` has the permit's path, which held nothing before.
    pub(super) fn note_move(&self, from: &RelPath, arrives: &Permit) {
        if let Some(gone) = self.spans.lock().gone.iter_mut().rfind(|gone| gone.path == *from) {
            gone.moved = Some(arrives.to_restore(arrives.path()));
        }
    }

    /// After a refused write, brings back what was removed to make way for it.
    pub(super) fn undo_span(&self, author: &Author, entry: &Entry, refusal: &Refusal) {
        let replaces = matches!(entry.tool, Tool::Write | Tool::Rename | Tool::Symlink);
        let Some(path) =
            refusal.path.as_ref().filter(|path| replaces && entry.path.as_ref() == Some(path))
        else {
            return;
        };
        let line = author.process.line().take(4).map(|process| process.pid).collect();
        let new_content = entry.after.filter(|_| entry.before.is_none());
        let mut spans = self.spans.lock();
        spans.forget_old();
        spans.forget_refusal(path);
        let (at, refusal) = (Instant::now(), refusal.clone());
        spans.refused.push_back(Refused { at, path: path.clone(), line, new_content, refusal });
        let gone = spans
            .gone
            .iter()
            .rfind(|gone| gone.path == *path && gone.is_by_kin_of(&author.process));
        let gone =
            gone.map(|gone| (gone.permit.to_restore(path), gone.version, gone.moved.clone()));
        drop(spans);

        let mut file = self.overlay.enter(path);
        if file.removal.take().is_some() {
            self.note_naming(path);
        } else if let Some((permit, version, moved)) = gone
            && self.find(&file).is_ok_and(|found| found.is_none())
        {
            // If something else has the name by now, the old content is still in the store.
            let restored = self.restore(author, permit, None, Some(version));
            drop(file);
            if let Some(moved) = moved.filter(|moved| restored.is_ok() && !moved.is_free()) {
                let path = moved.path().clone();
                let _ = self.put_back_governed(author, moved, None, Some(version));
                self.changed(&path);
            }
        }
    }

    pub(super) fn restore(
        &self,
        author: &Author,
        permit: Permit,
        found: Option<&Snapshot>,
        version: Option<Version>,
    ) -> Result<()> {
        let entry = Entry { actor: Some(author.actor()), ..Entry::new(Tool::Restore) };
        let path = permit.path().clone();
        self.workspace.put(permit, entry, found, version)?;
        self.note_naming(&path);
        Ok(())
    }

    /// Refuses to remove a file as part of a save that has been refused: a failed build's target,
    /// or the old half of a move.
    pub(super) fn require_no_refused_span(
        &self,
        process: &Process,
        path: &RelPath,
        real: &Snapshot,
    ) -> Result<()> {
        let mut spans = self.spans.lock();
        spans.forget_old();
        for refused in spans.refused.iter().rev() {
            let same = refused.line.first() == Some(&process.pid);
            let kin = refused.line.contains(&process.pid)
                || refused.line.first() == Some(&process.parent);
            let is_old_half =
                |digest| self.stored(&digest).is_ok_and(|new| resembles(&real.body, &new));
            let moves = moves_by_copying(process);
            let reason = if refused.path == *path && (same || kin && !replaces_by_removing(process))
            {
                "Its replacement has just been refused, so the old file stays.".to_owned()
            } else if refused
                .new_content
                .is_some_and(|digest| same && moves || (same || moves) && is_old_half(digest))
            {
                format!(
                    "Its move to {} has just been refused, so the old file stays.",
                    refused.path
                )
            } else {
                continue;
            };
            let hint = "To remove it all the same, try again in a few seconds.";
            let refusal = Refusal::new(refused.refusal.code, reason, hint).at(path);
            return Err(Refusal { plan: refused.refusal.plan, ..refusal }.into());
        }
        Ok(())
    }

    /// The files that a new one written by this process may be the new half of a move of.
    pub(super) fn files_on_the_move(&self, process: &Process) -> Vec<(RelPath, Body)> {
        const MOST: usize = 32;
        let spans = self.spans.lock();
        let gone = spans
            .gone
            .iter()
            .rev()
            .filter(|gone| gone.at.elapsed() < SPAN && gone.is_by_kin_of(process));
        let gone: Vec<_> =
            gone.take(MOST).map(|gone| (gone.path.clone(), gone.version.content)).collect();
        let going = spans
            .removers
            .get(&process.pid)
            .into_iter()
            .flat_map(|remover| remover.paths.iter().rev());
        let mut present: Vec<_> = going.take(MOST).map(|(_, path)| path.clone()).collect();
        let read = spans.read.clone();
        drop(spans);
        if moves_by_copying(process) {
            present.extend(read);
        }

        let from_store =
            |(path, digest): (RelPath, Option<Digest>)| Some((path, self.stored(&digest?).ok()?));
        let from_tree = |path: RelPath| {
            Snapshot::take(&self.workspace.tree, &path).ok()?.map(|real| (path, real.body))
        };
        gone.into_iter()
            .filter_map(from_store)
            .chain(present.into_iter().filter_map(from_tree))
            .collect()
    }
}
