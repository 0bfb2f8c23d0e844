//! Temporary files that nobody has renamed or removed. Each may be a real file with an unlucky
//! name, so it goes through the gates.

use super::image::Image;
use super::open_file::{Draft, FileGuard, TemporaryFile, TemporaryKind};
use super::parts::Parts;
use super::quirks::LEAVES_A_TEMPORARY_FILE;
use super::refusal::Operation;
use super::temporary::is_worthless;
use crate::git;
use crate::ledger::Tool;
use crate::policy::{GitFile, Temporary};
use crate::tree::{Stat, Time};
use crate::types::{Content, Error, RelPath, Result};
use crate::workspace::storage::body;
use crate::workspace::storage::journal::ClosedTemporary;
use crate::workspace::threads::health::OrLog;
use crate::workspace::threads::schedule::Job;
use crate::workspace::{Body, Caller, Snapshot};

pub struct Leftovers<'a>(pub &'a Parts);

/// The draft that saves a temporary file under its own name.
fn leftover(temporary: &Draft) -> Draft {
    let mut draft = Draft::whole(temporary.image.clone(), None, &temporary.author);
    draft.is_leftover = true;
    draft
}

impl Leftovers<'_> {
    /// Saves a temporary file under its own name.
    fn save(&self, op: &mut Operation, file: &mut FileGuard) -> Result<()> {
        let Some(old) = file.save.draft() else { return Ok(()) };
        let mut draft = leftover(old);
        self.0.delivery.save_at_once(op, &file.path, &mut draft)?;
        file.save.begin(draft);
        self.0.endings.read_from_draft(file, false);
        file.save.rest_if_unused();
        Ok(())
    }

    /// Lands the temporary files that have been left alone for long, if the gates let them pass.
    pub fn land_old(&self) {
        let Parts { workspace, view, judge, endings, .. } = self.0;
        let now = workspace.schedule.now();
        for path in view.files.below(&RelPath::ROOT) {
            endings.run_unattended(&path, |op| {
                let Some(mut file) = view.files.get(&path).filter(|file| file.handles == 0) else {
                    return Ok(());
                };
                let Some((draft, temporary)) = file.save.temporary() else { return Ok(()) };
                let is_staging = temporary.kind == TemporaryKind::OfATool(Temporary::Staging);
                let Some(closed) = temporary.closed.filter(|_| is_staging) else { return Ok(()) };
                let left = (closed + LEAVES_A_TEMPORARY_FILE.time).saturating_duration_since(now);
                if !left.is_zero() {
                    workspace
                        .schedule
                        .add(Job::LandLeftovers, left.max(LEAVES_A_TEMPORARY_FILE.time / 4));
                    return Ok(());
                }
                let permit = judge.whole(&path, &mut leftover(draft));
                let passes = permit
                    .or_log(format_args!("land {path} yet"))
                    .flatten()
                    .is_some_and(|it| !it.needs_review());
                match passes.then(|| self.save(op, &mut file)) {
                    // It is refused and recorded at the session's end, if it is still there.
                    None | Some(Err(Error::Refused(_))) => Ok(()),
                    Some(saved) => saved,
                }
            });
        }
    }

    /// Readies a file of a stopped git operation for whoever continues that outside the session.
    /// Returns false if there is no use for it: it is a lock, or the operation is over.
    fn ready_to_continue(&self, path: &RelPath, draft: &mut Draft) -> Result<bool> {
        if path.name() == b"git-rebase-todo" {
            let todo = git::guard_commands(&draft.image.body().read(0, usize::MAX)?);
            let stat = Stat { size: todo.len() as u64, ..draft.image.stat };
            draft.image = Image::new(stat, todo.into(), draft.image.xattrs.clone());
        }
        Ok(!path.name().ends_with(b".lock") && self.0.workspace.tree.has_dir(&path.parent())?)
    }

    /// Ends a temporary file with its session: stores it for the next, drops it if it is worthless,
    /// or puts it to the gates. Returns false if they refused it.
    pub fn end(&self, path: &RelPath) -> Result<bool> {
        let Parts { view, runner, temporaries, .. } = self.0;
        let author = view.files.get(path).and_then(|file| Some(file.save.draft()?.author.clone()));
        let ended = runner.run(&author.unwrap_or_else(Caller::this_process), Tool::Write, |op| {
            let Some(mut file) = view.files.get(path) else { return Ok(()) };
            if temporaries.store_if_lasting(&mut file)? {
                return Ok(());
            }
            let Some((draft, temporary)) = file.save.temporary() else { return Ok(()) };
            let is_dropped = match temporary.kind {
                _ if GitFile::at(path, false) == Some(GitFile::Operation) => {
                    !self.ready_to_continue(path, draft)?
                }
                TemporaryKind::OfATool(kind) => is_worthless(kind, &draft.image.stat),
                TemporaryKind::Placeholder { by_sandbox } => by_sandbox,
                TemporaryKind::Sidecar(_) => true,
            };
            if is_dropped { Ok(()) } else { self.save(op, &mut file) }
        });
        let has_failed = matches!(&ended, Err(error) if !matches!(error, Error::Refused(_)));
        if let Some(mut file) = view.files.get(path)
            && let Some(draft) = file.save.draft_mut()
        {
            // After a failure the next process finds the file in the journal.
            if let Some(slot) = draft.slot().filter(|_| has_failed) {
                slot.abandon();
            }
            draft.forget_journal();
        }
        match ended {
            Err(Error::Refused(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Ends a temporary file that a killed session had closed, as that session would have.
    pub fn end_journalled(&self, closed: ClosedTemporary, body: Body) -> Result<()> {
        let ClosedTemporary { path, kind, metadata, actor, .. } = closed;
        let (atime, mtime) = metadata.times.unwrap_or((Time::now(), Time::now()));
        let mode = metadata.mode;
        let owner = metadata.owner;
        let size = body.size();
        let stat =
            Stat { mode, owner, links: 1, size, atime, mtime, ctime: mtime, ..Stat::default() };
        if let Some(real) = Snapshot::take(&self.0.workspace.tree, &path)?
            && body::same(&real.body, &body)?
        {
            // It had landed already.
            return Ok(());
        }
        let image = Image::new(stat, body, metadata.xattrs.into_iter().collect());
        let draft = Draft::whole(image, None, &Caller::recalled(actor));
        let temporary = TemporaryFile::new(TemporaryKind::OfATool(kind));
        self.0.view.files.enter(&path).save.begin_temporary(draft, temporary);
        self.end(&path).map(drop)
    }
}
