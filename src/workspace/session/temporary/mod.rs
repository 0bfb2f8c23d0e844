//! Files that live in the mount only: editors' temporary files, sandboxes' placeholders, sidecars.
//!
//! That a name is temporary is a guess. So a tool's file is journalled at each `close`, like any
//! save, and goes through the gates if it is still there when its session ends or dies.

mod stored;

use std::fs::File;
use std::sync::Arc;

use rustix::fs::FileType;

pub use stored::mount_only_files;

use super::gates::{Admitter, sidecar_target};
use super::image::Image;
use super::open_file::{Draft, FileGuard, Name, StoreCopy, TemporaryFile, TemporaryKind};
use super::quirks;
use super::view::{View, is_hidden};
use super::zones::Zones;
use crate::gate::Act;
use crate::policy::{self, GitFile, Temporary, Zone};
use crate::tree::{Stat, Xattrs};
use crate::types::{Code, Content, Error, Refusal, RelPath, Result};
use crate::workspace::storage::journal::ClosedTemporary;
use crate::workspace::storage::journal::Note;
use crate::workspace::threads::schedule::Job;
use crate::workspace::{Body, Caller, Workspace};

const MOST_FILES: usize = 100_000;
/// A closed temporary file larger than this is moved from memory to the disk.
const LARGEST_IN_MEMORY: u64 = 64 << 10;

/// Recognises temporary files, and journals or stores them.
pub struct Temporaries {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    view: Arc<View>,
    admitter: Arc<Admitter>,
}

impl Temporaries {
    pub fn new(
        workspace: Arc<Workspace>,
        zones: Arc<Zones>,
        view: Arc<View>,
        admitter: Arc<Admitter>,
    ) -> Self {
        Self { workspace, zones, view, admitter }
    }

    /// What kind of temporary file something new with this name and mode would be, if any.
    pub fn kind_of(
        &self,
        caller: &Caller,
        path: &RelPath,
        mode: u32,
        exclusive: bool,
    ) -> Result<Option<TemporaryKind>> {
        let file_type = FileType::from_raw_mode(mode);
        if is_hidden(path) || matches!(self.zones.zone(path, file_type)?, Zone::Sealed | Zone::Free)
        {
            return Ok(None);
        }
        let exists = |name: &[u8]| {
            let sibling = path.parent().join(name);
            self.view.covers(&sibling)
                || self.workspace.tree.find(&sibling).is_ok_and(|it| it.is_some())
        };
        let is_git = || quirks::is_git(caller.process());
        let of_a_tool = self.zones.policy().temporary(path, exclusive, &exists);
        let kind = if file_type.is_file() && sidecar_target(path).is_some() {
            TemporaryKind::Sidecar(None)
        } else if file_type.is_symlink() && is_gits_probe(path) && exists(b"config") {
            TemporaryKind::OfATool(Temporary::Lock)
        } else if let Some(kind) =
            of_a_tool.filter(|it| !file_type.is_dir() && (*it == Temporary::Staging || !is_git()))
        {
            TemporaryKind::OfATool(kind)
        } else if !file_type.is_symlink()
            && policy::is_placeholder(&self.zones.split(path).1, file_type.is_dir())
        {
            let by_sandbox =
                mode & 0o222 == 0 || quirks::MAKES_MOUNT_POINTS.applies_to(caller.process());
            if !by_sandbox && (is_git() || self.admitter.admit(path, file_type, Act::Write).is_ok())
            {
                return Ok(None);
            }
            TemporaryKind::Placeholder { by_sandbox }
        } else {
            return Ok(None);
        };
        if !matches!(kind, TemporaryKind::Placeholder { .. }) {
            self.admitter.require_may_change()?;
        }
        if self.view.files.len() > MOST_FILES {
            let reason = "A session holds 100,000 temporary files at most.";
            return Err(Refusal::new(Code::LimitExceeded, reason, "Remove some.").at(path).into());
        }
        Ok(Some(kind))
    }

    /// Makes the citation that a sidecar's text asks for. A shell ignores the error from `close`,
    /// so this is also done after a write, once there is a whole line.
    pub fn cite(
        &self,
        caller: &Caller,
        path: &RelPath,
        image: &Image,
        kind: &mut TemporaryKind,
        is_closed: bool,
    ) -> Result<()> {
        let (TemporaryKind::Sidecar(cites), Some(target)) = (kind, sidecar_target(path)) else {
            return Ok(());
        };
        let text = image.body().read(0, 200)?;
        if text.is_empty() || !(is_closed || text.len() >= 64 || text.ends_with(b"\n")) {
            return Ok(());
        }
        *cites =
            self.admitter.citations.set(caller, &target, Some(&text)).map_err(
                |error| match error {
                    Error::Refused(refusal) => Refusal { line: Some(1), ..refusal.at(path) }.into(),
                    other => other,
                },
            )?;
        Ok(())
    }

    /// Journals a tool's closed file so that it survives a crash, or makes a sidecar's citation.
    /// With `sync`, for an `fsync`, the journal goes to the disk.
    pub fn close(&self, caller: &Caller, file: &mut FileGuard, sync: bool) -> Result<()> {
        let path = file.path.clone();
        let workspace = &self.workspace;
        let is_named = file.name != Name::Unlinked;
        let Some((draft, temporary)) = file.save.temporary().filter(|_| is_named) else {
            return Ok(());
        };
        if temporary.closed.is_none() {
            self.cite(caller, &path, &draft.image, &mut temporary.kind, true)?;
            if let TemporaryKind::OfATool(kind) = temporary.kind
                && !is_worthless(kind, &draft.image.stat)
            {
                workspace.quota.require_room(&path, draft.size())?;
                let size = draft.size();
                let metadata = draft.image.metadata();
                let actor = draft.author.actor();
                let writer = self.admitter.writer.clone();
                let closed = ClosedTemporary { path, kind, size, metadata, actor, writer };
                draft
                    .journal(&workspace.storage.staging.journal)?
                    .note(&Note::Temporary(closed.into()))?;
                workspace.schedule.add(Job::LandLeftovers, quirks::LEAVES_A_TEMPORARY_FILE.time);
            }
            temporary.closed = Some(workspace.schedule.now());
        }
        if sync {
            draft.image.is_synced = true;
            draft.slot().map(|slot| slot.sync()).transpose()?;
        }
        Ok(())
    }

    /// Stores a sidecar, or frees a temporary file's memory and descriptor, after its last writer.
    pub fn release(&self, caller: &Caller, file: &mut FileGuard) -> Result<()> {
        let path = file.path.clone();
        let Some((draft, temporary)) = file.save.temporary() else { return Ok(()) };
        if let TemporaryKind::Sidecar(_) = temporary.kind {
            if draft.size() == 0 {
                self.forget(caller, &path, temporary)?;
                temporary.kind = TemporaryKind::Sidecar(None);
            }
            return self.store_if_lasting(file).map(drop);
        }
        // There may be more temporary files than this process has descriptors or memory for.
        if let Some(slot) = draft.slot().filter(|_| self.view.files.len() > 100) {
            slot.close();
        }
        if matches!(draft.image.body(), Body::Memory(_)) && draft.size() > LARGEST_IN_MEMORY {
            let spilled = Body::spilled(draft.image.body(), self.workspace.storage.scratch()?)?;
            draft.image.move_body(spilled);
        }
        Ok(())
    }

    /// Clears the citation and the store's copy of a temporary file that is losing its name.
    pub fn forget(
        &self,
        caller: &Caller,
        path: &RelPath,
        temporary: &mut TemporaryFile,
    ) -> Result<()> {
        if let (TemporaryKind::Sidecar(Some(_)), Some(target)) =
            (temporary.kind, sidecar_target(path))
        {
            self.admitter.citations.set(caller, &target, None)?;
        }
        if std::mem::replace(&mut temporary.store_copy, StoreCopy::None) != StoreCopy::None {
            stored::remove(&self.workspace, path)?;
        }
        temporary.closed = None;
        Ok(())
    }

    /// As `forget`, for a locked file that may be a temporary one.
    pub fn forget_file(&self, caller: &Caller, file: &mut FileGuard) -> Result<()> {
        let path = file.path.clone();
        file.save.temporary().map_or(Ok(()), |(_, temporary)| self.forget(caller, &path, temporary))
    }

    fn outlasts_session(&self, kind: TemporaryKind) -> bool {
        match kind {
            TemporaryKind::OfATool(kind) => matches!(kind, Temporary::Swap | Temporary::Backup),
            TemporaryKind::Sidecar(_) => !self.admitter.writer.confined,
            TemporaryKind::Placeholder { .. } => false,
        }
    }

    /// Copies a swap file, a backup or a sidecar to the store. Returns false for any other file.
    pub fn store_if_lasting(&self, file: &mut FileGuard) -> Result<bool> {
        let path = file.path.clone();
        let lasting = file.save.temporary().filter(|(_, it)| self.outlasts_session(it.kind));
        let Some((draft, temporary)) = lasting else { return Ok(false) };
        if temporary.store_copy != StoreCopy::Current {
            stored::write(&self.workspace, &path, temporary.kind, &draft.image)?;
            temporary.store_copy = StoreCopy::Current;
        }
        Ok(true)
    }

    /// Shows the files that earlier sessions have left in the store.
    pub fn load(&self) -> Result<()> {
        let workspace = &self.workspace;
        for stored in stored::list(workspace)? {
            let path = &stored.path;
            let kind = stored.kind;
            let has_home = workspace.tree.has_dir(&path.parent())?;
            if !self.outlasts_session(kind) || !has_home || workspace.tree.find(path)?.is_some() {
                continue;
            }
            let bytes = match File::open(stored::place(workspace, path)) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let size = bytes.metadata()?.len();
            let stat = Stat { identity: self.view.new_identity(), size, ..stored.stat };
            let image = Image::new(stat, Body::of_file(Arc::new(bytes), size)?, Xattrs::new());
            let closed = Some(workspace.schedule.now());
            let temporary = TemporaryFile {
                store_copy: StoreCopy::Current,
                closed,
                ..TemporaryFile::new(kind)
            };
            let draft = Draft::whole(image, None, &Caller::this_process());
            self.view.files.enter(path).save.begin_temporary(draft, temporary);
        }
        Ok(())
    }
}

/// Whether a tool's file is a mere marker, which nobody misses.
pub fn is_worthless(kind: Temporary, stat: &Stat) -> bool {
    kind == Temporary::Lock && (stat.is_link() || stat.size == 0)
}

/// What a temporary file goes back to when a write to it is refused, if it stays at all.
pub fn after_refusal(mut draft: Draft, temporary: TemporaryFile) -> Option<(Draft, TemporaryFile)> {
    let text = match temporary.kind {
        TemporaryKind::Sidecar(cites) => format!("{}\n", cites?),
        TemporaryKind::Placeholder { by_sandbox: true } => String::new(),
        TemporaryKind::Placeholder { .. } => return None,
        TemporaryKind::OfATool(_) => return Some((draft, temporary)),
    };
    draft.image.stat.size = text.len() as u64;
    *draft.image.body_mut() = text.into_bytes().into();
    Some((draft, temporary))
}

/// Whether it is named like the `tXXXXXX` that git makes in a new repository, to learn whether
/// symlinks work.
fn is_gits_probe(path: &RelPath) -> bool {
    matches!(path.name(), [b't', _, _, _, _, _, _])
        && GitFile::at(&path.parent().join("config"), false) == Some(GitFile::Config)
}
