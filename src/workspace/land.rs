//! Gate 5: a change reaches the real tree and the ledger as one step, or reaches neither.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Workspace;
use super::body::{self, Body};
use super::dir_times::DirTimes;
use super::journal::{Note, Slot};
use crate::gate::Permit;
use crate::ledger::{Entry, FileMode, Outcome, Tool, Version, Versions};
use crate::tree::{Attributes, Dir, Inode, New, Owner, Stat, Time, Tree, Xattrs};
use crate::types::{Code, Content, Error, Refusal, RelPath, Result};

/// Files with such names are on their way into the tree. No mount shows them.
pub(super) const STAGING: &str = ".kaiza-land-";
const DRAFT: &str = "-draft";

/// What a path held at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub stat: Stat,
    /// A file's bytes or a symlink's target.
    pub body: Body,
    taken: Time,
}

/// Opens a real file to read it, though its owner has taken that right from themselves.
pub(super) fn open_real(tree: &Tree, path: &RelPath) -> io::Result<File> {
    match tree.open_file(path, OFlags::RDONLY) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let inode = tree.inode(path)?;
            let mode = inode.stat()?.mode;
            let chmod = |mode| inode.set(&Attributes { mode: Some(mode), ..Attributes::default() });
            chmod(mode | 0o400).map_err(|_| error)?;
            let file = inode.reopen(OFlags::RDONLY);
            chmod(mode).and(file)
        }
        other => other,
    }
}

impl Snapshot {
    pub fn take(tree: &Tree, path: &RelPath) -> io::Result<Option<Self>> {
        let Some(stat) = tree.find(path)? else { return Ok(None) };
        if stat.is_file() {
            return Self::of_file(Arc::new(open_real(tree, path)?)).map(Some);
        }
        let target = if stat.is_link() { tree.read_link(path)? } else { Vec::new() };
        Ok(Some(Self::new(stat, target.into())))
    }

    pub(super) fn of_file(file: Arc<File>) -> io::Result<Self> {
        let stat = Stat::of(&file)?;
        Ok(Self::new(stat, Body::of_file(file, stat.size)?))
    }

    pub(super) fn new(stat: Stat, body: Body) -> Self {
        Self { stat, body, taken: Time::now() }
    }

    pub fn store(&self, versions: &Versions) -> io::Result<Version> {
        let has_content = self.stat.is_file() || self.stat.is_link();
        let content = has_content.then(|| versions.put(&self.body)).transpose()?;
        Ok(Version { mode: FileMode(self.stat.mode), content })
    }

    /// Whether the path still holds this, given its `stat` now. A mere `touch` is no change.
    pub(super) fn is_current(&self, tree: &Tree, path: &RelPath, now: &Stat) -> io::Result<bool> {
        let (then, copied) = (&self.stat, !matches!(self.body, Body::Borrowed(..)));
        // File times can move in steps of several milliseconds, and a write within the step of the
        // one before leaves the stamp as it was.
        let nanos = |time: Time| i128::from(time.secs) * 1_000_000_000 + i128::from(time.nanos);
        let doubtful = copied && nanos(self.taken) - nanos(then.ctime) < 20_000_000;
        if now.stamp() == then.stamp() && !(doubtful && now.is_file()) {
            return Ok(true);
        }
        if now.mode != then.mode || now.is_dir() {
            return Ok(now.mode == then.mode);
        }
        if !copied && now.identity == then.identity {
            return Ok((now.size, now.mtime) == (then.size, then.mtime));
        }
        let found = Self::take(tree, path)?;
        found.map_or(Ok(false), |found| body::same(&found.body, &self.body))
    }
}

/// All of a file but its bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Look {
    pub mode: u32,
    pub owner: Owner,
    /// When it was last read and written; otherwise now.
    pub times: Option<(Time, Time)>,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Look {
    pub fn plain(mode: u32, owner: Owner) -> Self {
        Self { mode, owner, times: None, xattrs: Vec::new() }
    }

    pub fn of(stat: &Stat, xattrs: &Xattrs) -> Self {
        let (times, xattrs) =
            (Some((stat.atime, stat.mtime)), xattrs.clone().into_iter().collect());
        Self { mode: stat.mode, owner: stat.owner, times, xattrs }
    }
}

/// A finished file under a hidden name, beside the path that it is for. Dropping it removes it.
pub(super) struct Staged<'a> {
    tree: &'a Tree,
    times: &'a DirTimes,
    parent: RelPath,
    dir: Dir<'a>,
    name: Option<Vec<u8>>,
    pub stat: Stat,
}

impl Staged<'_> {
    pub fn sync(&self) -> io::Result<()> {
        let inode = self.dir.inode(self.name.as_deref().unwrap_or_default())?;
        match inode.reopen(OFlags::RDONLY).or_else(|_| inode.reopen(OFlags::WRONLY)) {
            Ok(file) => file.sync_all(),
            Err(_) => Ok(rustix::fs::syncfs(Inode(&self.dir).reopen(OFlags::RDONLY)?)?),
        }
    }

    /// Gives it its real name. Returns its `stat`, which the rename has changed.
    pub fn land(mut self, name: &[u8], flags: RenameFlags) -> io::Result<Stat> {
        let hidden = self.name.as_deref().unwrap_or_default();
        // If the directory has been moved since, the file must not land where it went.
        let dir = self.tree.dir(&self.parent)?;
        self.times.quietly(&dir, || match dir.rename(hidden, &dir, name, flags) {
            // Some filesystems know no flags.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                dir.rename(hidden, &dir, name, RenameFlags::empty())
            }
            other => other,
        })?;
        self.name = None;
        let now = self.dir.stat(name).ok().filter(|now| now.identity == self.stat.identity);
        Ok(now.map_or(self.stat, |now| Stat { ctime: now.ctime, ..self.stat }))
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // If it cannot be removed, it at least stays hidden from mounts and from git.
            let _ = self.times.quietly(&self.dir, || self.dir.remove(name, false));
        }
    }
}

/// An entry, and the proof that the gates let its change pass.
pub(super) struct Change {
    pub permit: Permit,
    pub entry: Entry,
}

/// The state moved on between the gates and the lock. The operation has to start again.
pub(super) fn outdated() -> Error {
    Errno::RESTART.into()
}

pub(super) fn is_outdated(error: &Error) -> bool {
    matches!(error, Error::Io(error) if Errno::from_io_error(error) == Some(Errno::RESTART))
}

pub(super) fn conflict(path: &RelPath) -> Refusal {
    Refusal::new(
        Code::WriteConflict,
        "The real file changed while this save was open. It stays, and the save is kept in the store.",
        "Read the file again and repeat the change. `kaizafs review` shows what was kept.",
    )
    .at(path)
}

/// Makes a refusal of an error that no later try would be spared, so that the save is kept and
/// reported instead of waiting for ever.
pub(super) fn refused_if_lasting(path: &RelPath, error: Error) -> Error {
    let Error::Io(cause) = &error else { return error };
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::EXIST | Errno::ISDIR) => {
            conflict(path).into()
        }
        Some(Errno::ACCESS | Errno::PERM | Errno::INVAL | Errno::FBIG | Errno::NAMETOOLONG) => {
            let reason = format!("The real tree does not take this save: {cause}.");
            let hint = "The file is unchanged. `kaizafs review` shows what was kept.";
            Refusal { reason, hint: hint.into(), ..conflict(path) }.into()
        }
        _ => error,
    }
}

impl Workspace {
    pub(super) fn stage_in<'a>(
        &'a self,
        tree: &'a Tree,
        path: &RelPath,
        content: &dyn Content,
        look: &Look,
        slot: &mut Slot,
    ) -> Result<Staged<'a>> {
        self.stage(tree, (path, ""), content, look, slot)
    }

    /// As `stage_in`, for a draft that the session's mount shows already.
    pub(super) fn stage_draft(
        &self,
        path: &RelPath,
        content: &dyn Content,
        look: &Look,
        slot: &mut Slot,
    ) -> Result<Staged<'_>> {
        self.stage(&self.tree, (path, DRAFT), content, look, slot)
    }

    /// Whether one of this session's drafts has this name while it lands.
    pub fn is_own_draft(&self, name: &[u8]) -> bool {
        let rest = name
            .strip_prefix(STAGING.as_bytes())
            .and_then(|rest| rest.strip_prefix(self.id.as_bytes()));
        rest.is_some_and(|rest| rest.ends_with(DRAFT.as_bytes()))
    }

    fn stage<'a>(
        &'a self,
        tree: &'a Tree,
        (path, suffix): (&RelPath, &str),
        content: &dyn Content,
        look: &Look,
        slot: &mut Slot,
    ) -> Result<Staged<'a>> {
        let name =
            format!("{STAGING}{}-{}{suffix}", self.id, self.journal.next_number()).into_bytes();
        let primary = std::ptr::eq(tree, &self.primary);
        slot.note(&Note::Staged { path: path.parent().join(&name), primary })?;
        let (parent, dir, times) = (path.parent(), tree.parent(path)?, &self.dir_times);
        let mut staged =
            Staged { tree, times, parent, dir, name: Some(name.clone()), stat: Stat::default() };

        let dir = &staged.dir;
        let inode = if FileMode(look.mode).kind().is_symlink() {
            let target = content.read(0, libc::PATH_MAX as usize)?.into_owned();
            times.quietly(dir, || dir.make(&name, &New::Link { target }, look.owner))?;
            dir.inode(&name)?
        } else {
            // Until it has its owner and xattrs, no one else may open it.
            let is_plain = look.owner == Owner::this_process() && look.xattrs.is_empty();
            let first_mode = if is_plain { look.mode & 0o744 } else { 0o600 };
            let create = || dir.create(&name, OFlags::WRONLY, first_mode, Owner::this_process());
            let file = times.quietly(dir, create)?;
            body::copy(content, &file)?;
            Inode(file.into())
        };
        let made = inode.stat()?;
        if made.owner != look.owner {
            let (uid, gid) = (Some(look.owner.uid), Some(look.owner.gid));
            // Only root gives files away. Anyone else keeps the file, as after an editor's save.
            let _ = (inode.set(&Attributes { uid, gid, ..Attributes::default() }))
                .or_else(|_| inode.set(&Attributes { gid, ..Attributes::default() }));
        }
        for (name, value) in &look.xattrs {
            match inode.set_xattr(name, Some(value), 0) {
                Err(_) if name.starts_with(b"security.") || name.starts_with(b"trusted.") => {}
                // A draft takes any xattr. One that this filesystem lacks must not cost the content.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => {}
                other => other?,
            }
        }
        let (atime, mtime) = look.times.unzip();
        let mode = Some(look.mode).filter(|mode| made.is_file() && *mode != made.mode);
        inode.set(&Attributes { mode, atime, mtime, ..Attributes::default() })?;
        staged.stat = inode.stat()?;
        Ok(staged)
    }

    /// Completes an entry about a change. The hashes of files that git does not publish are keyed,
    /// so that the ledger does not publish them either. Those that it is given must be plain.
    pub(super) fn complete(&self, mut entry: Entry) -> io::Result<Entry> {
        entry.worktree = self.site.worktree_name();
        let is_private = |path: &RelPath| self.is_private(path);
        let secret = entry.code == Some(Code::SecretDetected)
            || entry.warnings.iter().any(|warning| warning.code == Code::SecretDetected);
        let has_content = entry.before.is_some() || entry.after.is_some();
        if has_content
            && (entry.keyed || secret || entry.path.iter().chain(&entry.from).any(is_private))
        {
            entry.keyed = true;
            for digest in entry.before.iter_mut().chain(&mut entry.after) {
                *digest = self.versions.put_keyed(digest)?;
            }
        }
        Ok(entry)
    }

    pub(super) fn with_plain_hashes(&self, mut entry: Entry) -> io::Result<Entry> {
        for digest in entry.before.iter_mut().chain(&mut entry.after) {
            *digest = self.versions.get(digest)?.digest;
        }
        Ok(entry)
    }

    pub(super) fn change(&self, permit: Permit, entry: Entry) -> io::Result<Change> {
        Ok(Change { entry: self.complete(permit.endorse(entry))?, permit })
    }

    /// Under the ledger's lock: checks the permits again, checks that each path in `expected` is as
    /// the gates saw it, records the changes and runs `apply`. The first path is one that it alters.
    pub(super) fn commit(
        &self,
        changes: &[Change],
        expected: &[(&RelPath, Option<&Snapshot>)],
        apply: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        let mut locked = self.lock()?;
        let law = locked.law();
        let mut entries = Vec::new();
        for Change { permit, entry } in changes.iter().filter(|change| !change.permit.is_free()) {
            if !permit.is_current(&law) {
                return Err(outdated());
            }
            permit.require_in_time(&law)?;
            permit.require_review(&law, entry)?;
            entries.push(entry.clone());
        }
        let mut witness = None;
        for (path, then) in expected {
            let now = self.tree.find(path)?;
            let unchanged = match (then, &now) {
                (Some(then), Some(now)) => then.is_current(&self.tree, path, now)?,
                (then, now) => then.is_none() && now.is_none(),
            };
            if !unchanged {
                return Err(conflict(path).into());
            }
            witness.get_or_insert((*path, now));
        }
        let checkpoints = locked.strict_checkpoints(&entries)?;
        let is_strict = !checkpoints.is_empty();
        entries.extend(checkpoints);
        match witness.filter(|_| !entries.is_empty()) {
            Some(witness) => locked.append_change(&mut entries, witness, apply)?,
            None => apply()?,
        }
        entries.iter().for_each(|entry| self.notify_if_waiting(entry));
        drop(locked);
        if is_strict {
            // The change has landed whatever this says, and the sealing thread tries again.
            let _ = self.make_durable(&entries);
        }
        Ok(())
    }

    /// Makes the permit's path, which holds `found`, hold a stored version, or nothing.
    pub fn put(
        &self,
        permit: Permit,
        entry: Entry,
        found: Option<&Snapshot>,
        wanted: Option<Version>,
    ) -> Result<()> {
        let owner = found.map(|found| found.stat.owner);
        let owner = owner.unwrap_or(self.tree.stat(&permit.path().parent())?.owner);
        let mut look = Look::plain(wanted.map_or(0, |version| version.mode.0), owner);
        if found.is_some_and(|found| found.stat.is_file()) {
            look.xattrs = self.tree.inode(permit.path())?.xattrs()?.into_iter().collect();
        }
        self.put_as(permit, entry, found, wanted, &look)
    }

    pub(super) fn put_as(
        &self,
        permit: Permit,
        entry: Entry,
        found: Option<&Snapshot>,
        mut wanted: Option<Version>,
        look: &Look,
    ) -> Result<()> {
        let path = permit.path().clone();
        let mut slot = self.slot()?;
        let mut staged = None;
        if let Some(Version { content: Some(digest), .. }) = &mut wanted {
            let stored = self.versions.get(digest)?;
            *digest = stored.digest;
            staged = Some(self.stage_in(&self.tree, &path, &stored, look, &mut slot)?);
        }
        let before = found.map(|found| found.store(&self.versions)).transpose()?;
        let entry = Entry { path: Some(path.clone()), ..entry }.between(before, wanted);

        let was_dir = found.is_some_and(|found| found.stat.is_dir());
        self.commit(&[self.change(permit, entry)?], &[(&path, found)], || {
            let (dir, name) = (self.tree.parent(&path)?, path.name());
            let is_dir = wanted.is_some_and(|version| version.mode.kind().is_dir());
            if was_dir && is_dir {
                let mode = Some(look.mode);
                return dir.inode(name)?.set(&Attributes { mode, ..Attributes::default() });
            }
            if found.is_some() && (was_dir || staged.is_none()) {
                dir.remove(name, was_dir)?;
            }
            match (staged, wanted) {
                (Some(staged), _) => staged.land(name, RenameFlags::empty()).map(drop),
                (None, Some(_)) if is_dir => {
                    dir.make(name, &New::Dir { mode: look.mode }, look.owner)
                }
                (None, Some(_)) => {
                    dir.make(name, &New::Special { mode: look.mode, device: 0 }, look.owner)
                }
                (None, None) => Ok(()),
            }
        })
    }

    /// Records a refusal. `entry` says what was tried, and names any content that was kept.
    pub fn record_refusal(&self, entry: Entry, refusal: &Refusal) -> Result<()> {
        let text = serde_json::to_vec(refusal).map_err(io::Error::from)?;
        let entry = self.complete(Entry {
            result: Outcome::Refused,
            code: Some(refusal.code),
            rule: refusal.rule.clone(),
            line: refusal.line,
            plan_hash: refusal.plan.or(entry.plan_hash),
            notice: Some(self.versions.put_keyed(&self.versions.put(&text)?)?),
            ..entry
        })?;
        self.notify_if_waiting(&entry);
        self.lock()?.append(&mut [entry])
    }

    /// Records something that changed no file.
    pub fn record(&self, tool: Tool, detail: serde_json::Value) -> Result<()> {
        let actor = Some(super::Caller::this_process().actor());
        self.lock()?.append(&mut [Entry { actor, detail: Some(detail), ..Entry::new(tool) }])
    }
}
