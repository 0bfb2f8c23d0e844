//! Files that live in the mount only: editors' temporary files, sandboxes' placeholders, sidecars.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::FileType;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Session;
use super::cite::sidecar_target;
use super::draft::{Draft, Phase};
use super::overlay::Entered;
use super::view::is_hidden;
use crate::gate::{self, Act};
use crate::ledger::Tool;
use crate::policy::{self, Temporary, Zone};
use crate::tree::{New, Stat};
use crate::types::{Code, Content, Digest, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::body::{self, Body};
use crate::workspace::{Caller, Workspace};

const MOST_HELD: usize = 100_000;
/// A closed file larger than this waits on the disk.
const LARGEST_IN_MEMORY: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Hold {
    Temporary(Temporary),
    /// Empty, and held until something is written to it.
    Placeholder {
        by_sandbox: bool,
    },
    /// It cites this plan.
    Sidecar(Option<PlanId>),
}

/// What the store keeps beside the bytes of a held file that outlasts its session.
#[derive(Serialize, Deserialize)]
struct Kept {
    worktree: Option<String>,
    path: RelPath,
    hold: Hold,
    stat: Stat,
}

impl Workspace {
    fn kept(&self) -> Result<Vec<(PathBuf, Kept)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.store().path("held"))? {
            let place = entry?.path();
            let about = place.extension().and_then(|_| fs::read(&place).ok());
            let kept = about.and_then(|text| serde_json::from_slice::<Kept>(&text).ok());
            found.extend(
                kept.filter(|kept| kept.worktree == self.site.worktree_name())
                    .map(|kept| (place, kept)),
            );
        }
        Ok(found)
    }

    /// The swap and backup files that mounts show, and the real tree does not have.
    pub fn kept_files(&self) -> Result<Vec<RelPath>> {
        let kept =
            self.kept()?.into_iter().filter(|(_, kept)| matches!(kept.hold, Hold::Temporary(_)));
        let mut paths: Vec<_> = kept.map(|(_, kept)| kept.path).collect();
        paths.sort();
        Ok(paths)
    }
}

impl Session {
    pub(super) fn require_may_hold(&self) -> Result<()> {
        Ok(gate::may_change_anything(self.writer.role).map_err(|_| Errno::ROFS)?)
    }

    /// Why something new with this name and mode would be held, if it would.
    pub(super) fn hold_for(
        &self,
        caller: &Caller,
        path: &RelPath,
        mode: u32,
        exclusive: bool,
    ) -> Result<Option<Hold>> {
        let kind = FileType::from_raw_mode(mode);
        if is_hidden(path) || matches!(self.zone(path, kind)?, Zone::Sealed | Zone::Free) {
            return Ok(None);
        }
        let exists = |name: &[u8]| {
            let sibling = path.parent().join(name);
            self.overlay.contains(&sibling)
                || self.workspace.tree.find(&sibling).is_ok_and(|it| it.is_some())
        };
        let temporary =
            || self.workspace.law.read().state.policy.temporary(path, exclusive, &exists);
        // What git makes under such a name is a file of the repository's.
        let is_tracked =
            |temporary: &Temporary| *temporary != Temporary::Staging && caller.process().is_git();
        let hold = if kind.is_file() && sidecar_target(path).is_some() {
            Hold::Sidecar(None)
        } else if let Some(temporary) =
            temporary().filter(|temporary| !kind.is_dir() && !is_tracked(temporary))
        {
            Hold::Temporary(temporary)
        } else if !kind.is_symlink()
            && policy::is_placeholder(&self.split_at_worktree(path).1, kind.is_dir())
        {
            let by_sandbox = mode & 0o222 == 0 || caller.process().program == "bwrap";
            if !by_sandbox
                && (caller.process().is_git() || self.admit(path, kind, Act::Write).is_ok())
            {
                return Ok(None);
            }
            Hold::Placeholder { by_sandbox }
        } else {
            return Ok(None);
        };
        if !matches!(hold, Hold::Placeholder { .. }) {
            self.require_may_hold()?;
        }
        if self.overlay.len() > MOST_HELD {
            let reason = "A session holds 100,000 temporary files at most.";
            return Err(Refusal::new(Code::LimitExceeded, reason, "Remove some.").at(path).into());
        }
        Ok(Some(hold))
    }

    /// Makes the held directories above a path real, through the gates.
    pub(super) fn make_held_parents(&self, caller: &Caller, path: &RelPath) -> Result<()> {
        let parent = path.parent();
        // A real directory is locked only by a rename, which may be waiting for the caller's path.
        if !self.overlay.contains(&parent) || self.workspace.tree.find(&parent)?.is_some() {
            return Ok(());
        }
        self.overlay.get(&parent).map_or(Ok(()), |mut dir| self.make_held_dir(caller, &mut dir))
    }

    pub(super) fn make_held_dir(&self, caller: &Caller, dir: &mut Entered) -> Result<()> {
        let Some(shown) = dir.draft.as_ref().map(|draft| draft.stat).filter(Stat::is_dir) else {
            return Ok(());
        };
        if self.workspace.tree.find(&dir.path)?.is_none() {
            self.make_real(
                caller,
                &dir.path,
                &New::Dir { mode: shown.mode },
                &mut Default::default(),
            )?;
        }
        let real = self.workspace.tree.stat(&dir.path)?;
        self.aliases.add(real.identity, Some(real.ctime), &shown);
        dir.draft = None;
        Ok(())
    }

    /// A placeholder that is about to be written to becomes a save like any other.
    pub(super) fn release_placeholder(&self, caller: &Caller, file: &mut Entered) -> Result<()> {
        let (path, nameless) = (file.path.clone(), file.nameless);
        let is_placeholder =
            |draft: &&mut Draft| matches!(draft.hold, Some(Hold::Placeholder { .. }));
        let Some(draft) = file.draft.as_mut().filter(is_placeholder).filter(|_| !nameless) else {
            return Ok(());
        };
        let admission = self.admit_save(&path, &draft.author, false)?;
        self.make_held_parents(caller, &path)?;
        (draft.hold, draft.admission) = (None, Some(admission));
        Ok(())
    }

    /// A shell ignores the error from `close`, so a sidecar is checked once it has a whole line.
    pub(super) fn held_was_written(
        &self,
        caller: &Caller,
        path: &RelPath,
        draft: &mut Draft,
    ) -> Result<()> {
        let size = draft.body.size();
        let whole = || {
            size >= 64
                || draft.body.read(size.saturating_sub(1), 1).is_ok_and(|last| *last == *b"\n")
        };
        if matches!(draft.hold, Some(Hold::Sidecar(_))) && whole() {
            return self.held_was_closed(caller, path, draft);
        }
        Ok(())
    }

    pub(super) fn held_was_closed(
        &self,
        caller: &Caller,
        path: &RelPath,
        draft: &mut Draft,
    ) -> Result<()> {
        if let (Some(Hold::Sidecar(cites)), Some(target)) = (&mut draft.hold, sidecar_target(path))
            && matches!(draft.phase, Phase::Dirty)
            && draft.body.size() > 0
        {
            *cites = self.set_citation(caller, &target, Some(&draft.body.read(0, 200)?)).map_err(
                |error| match error {
                    Error::Refused(refusal) => Refusal { line: Some(1), ..refusal.at(path) }.into(),
                    other => other,
                },
            )?;
        }
        Ok(())
    }

    pub(super) fn held_was_released(&self, file: &mut Entered) -> Result<()> {
        let path = file.path.clone();
        let Some(draft) = &mut file.draft else { return Ok(()) };
        if let Some(Hold::Sidecar(_)) = draft.hold {
            if draft.body.size() == 0 {
                self.forget_held(&Caller::this_process(), &path, draft)?;
                draft.hold = Some(Hold::Sidecar(None));
            }
            return self.keep_held(file);
        }
        if matches!(draft.body, Body::Memory(_)) && draft.body.size() > LARGEST_IN_MEMORY {
            draft.body = Body::spilled(&draft.body, self.workspace.scratch()?)?;
        }
        Ok(())
    }

    /// What a held file goes back to when a write to it is refused.
    pub(super) fn what_a_refusal_leaves(&self, mut draft: Draft) -> Option<Draft> {
        let text = match draft.hold? {
            Hold::Sidecar(cites) => format!("{}\n", cites?),
            Hold::Placeholder { by_sandbox: true } => String::new(),
            Hold::Placeholder { .. } => return None,
            Hold::Temporary(_) => return Some(draft),
        };
        (draft.stat.size, draft.phase) = (text.len() as u64, Phase::Clean);
        draft.body = text.into_bytes().into();
        Some(draft)
    }

    /// A held file is losing its name.
    pub(super) fn forget_held(
        &self,
        caller: &Caller,
        path: &RelPath,
        draft: &mut Draft,
    ) -> Result<()> {
        if let (Some(Hold::Sidecar(Some(_))), Some(target)) = (draft.hold, sidecar_target(path)) {
            self.set_citation(caller, &target, None)?;
        }
        if std::mem::take(&mut draft.kept) {
            let place = self.kept_path(path);
            // Another session may have removed it already.
            let _ =
                fs::remove_file(place.with_extension("json")).and_then(|()| fs::remove_file(place));
        }
        Ok(())
    }

    fn kept_path(&self, path: &RelPath) -> PathBuf {
        let worktree = self.workspace.site.worktree_name().unwrap_or_default();
        let name = Digest::of([worktree.as_bytes(), b"\0", path.as_bytes()].concat());
        self.workspace.store().path(format!("held/{name}"))
    }

    fn outlasts_session(&self, hold: Hold) -> bool {
        match hold {
            Hold::Temporary(kind) => matches!(kind, Temporary::Swap | Temporary::Backup),
            Hold::Sidecar(_) => !self.writer.confined,
            Hold::Placeholder { .. } => false,
        }
    }

    /// Copies a changed swap file, backup or sidecar to the store, for the next session.
    pub(super) fn keep_held(&self, file: &mut Entered) -> Result<()> {
        let (path, nameless) = (file.path.clone(), file.nameless);
        let Some(draft) =
            file.draft.as_mut().filter(|it| !nameless && matches!(it.phase, Phase::Dirty))
        else {
            return Ok(());
        };
        let Some(hold) = draft.hold.filter(|hold| self.outlasts_session(*hold)) else {
            return Ok(());
        };
        let place = self.kept_path(&path);
        let kept =
            Kept { worktree: self.workspace.site.worktree_name(), path, hold, stat: draft.stat };
        let about = serde_json::to_vec(&kept).map_err(io::Error::from)?;
        for (place, content) in
            [(place.clone(), &draft.body as &dyn Content), (place.with_extension("json"), &about)]
        {
            let copy = tempfile::NamedTempFile::new_in(self.workspace.scratch()?)?;
            body::copy(content, copy.as_file())?;
            copy.persist(place).map_err(io::Error::from)?;
        }
        (draft.kept, draft.phase) = (true, Phase::Clean);
        Ok(())
    }

    pub(super) fn load_held(&self) -> Result<()> {
        let tree = &self.workspace.tree;
        for (place, kept) in self.workspace.kept()? {
            if !self.outlasts_session(kept.hold) || tree.find(&kept.path)?.is_some() {
                continue;
            }
            let (Ok(bytes), Ok(fresh)) = (
                File::open(place.with_extension("")),
                self.new_stat(&kept.path.parent(), 0, kept.stat.owner),
            ) else {
                continue;
            };
            let size = bytes.metadata()?.len();
            let mut draft = Draft::new(
                Stat { identity: fresh.identity, size, ..kept.stat },
                Default::default(),
            );
            (draft.hold, draft.kept, draft.phase) = (Some(kept.hold), true, Phase::Clean);
            draft.body = Body::of_file(Arc::new(bytes), size)?;
            self.overlay.enter(&kept.path).draft = Some(draft);
        }
        Ok(())
    }

    /// At a session's end, a held file is kept for the next, dropped if it stands for nothing, or put
    /// to the gates as an ordinary file. False if they refused it.
    pub(super) fn end_hold(&self, path: &RelPath) -> Result<bool> {
        let caller = Caller::this_process();
        let ended = self.attempt(&caller, Tool::Write, |entry| {
            let Some(mut file) = self.overlay.get(path) else { return Ok(()) };
            let Some((hold, stat)) =
                file.draft.as_ref().and_then(|draft| Some((draft.hold?, draft.stat)))
            else {
                return Ok(());
            };
            match hold {
                _ if self.outlasts_session(hold) => self.keep_held(&mut file),
                Hold::Sidecar(_)
                | Hold::Placeholder { by_sandbox: true }
                | Hold::Temporary(Temporary::Lock) => Ok(()),
                // It is empty, and was held only because a sandbox made it or the gates refuse it.
                _ if stat.is_dir() => Ok(()),
                _ => {
                    let Some(held) = &file.draft else { return Ok(()) };
                    let mut draft = held.copy_over(None, held.author.clone());
                    self.save_at_once(&caller, path, &mut draft, entry)
                }
            }
        });
        match ended {
            Err(Error::Refused(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }
}
