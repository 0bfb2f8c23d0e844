//! Modes, owners, times and xattrs.

use std::os::fd::AsFd;

use rustix::io::Errno;
use serde_json::json;

use super::draft::{Draft, Phase};
use super::open::Open;
use super::overlay::Entered;
use super::{Session, Subject};
use crate::gate::Act;
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::policy::Zone;
use crate::tree::{Attributes, Inode, Stat, Time, Xattrs};
use crate::types::{Error, RelPath, Result, printable};
use crate::workspace::{Caller, Snapshot};

const XATTR_PLAN: &[u8] = b"user.kaiza.plan";
const XATTR_WHY: &[u8] = b"user.kaiza.why";
const ACL: &[u8] = b"system.posix_acl_access";

enum Alteration<'a> {
    Attributes(&'a Attributes),
    Xattr { name: &'a [u8], value: Option<&'a [u8]>, flags: u32 },
}

impl Alteration<'_> {
    fn tool(&self) -> Tool {
        match self {
            Self::Attributes(wanted) if wanted.uid.is_some() || wanted.gid.is_some() => Tool::Chown,
            Self::Attributes(wanted) if wanted.mode.is_some() => Tool::Chmod,
            Self::Attributes(_) => Tool::Times,
            Self::Xattr { .. } => Tool::Xattr,
        }
    }

    fn apply(&self, inode: &Inode<impl AsFd>) -> std::io::Result<()> {
        match *self {
            Self::Attributes(wanted) => inode.set(wanted),
            Self::Xattr { name, value, flags } => inode.set_xattr(name, value, flags),
        }
    }

    /// Does to a draft's attributes what the filesystem would do to a file's.
    fn simulate(&self, stat: &mut Stat, xattrs: &mut Xattrs) -> Result<()> {
        let (name, value, flags) = match *self {
            Self::Attributes(wanted) => {
                return {
                    let _: () = *stat = wanted.applied_to(*stat);
                    Ok(())
                };
            }
            Self::Xattr { name, value, flags } => (name, value, flags as i32),
        };
        let exists = xattrs.contains_key(name);
        if exists && flags & libc::XATTR_CREATE != 0 {
            return Err(Errno::EXIST.into());
        }
        if !exists && name != ACL && (value.is_none() || flags & libc::XATTR_REPLACE != 0) {
            return Err(Errno::NODATA.into());
        }
        let mut value = value;
        if name == ACL
            && let Some(acl) = value
        {
            let (permissions, says_more) = mode_of_acl(acl);
            stat.mode = stat.mode & !0o777 | permissions;
            value = value.filter(|_| says_more);
        }
        // One block holds all of a file's xattrs on ext4, and landing must not fail for them.
        let others = xattrs.iter().filter(|(other, _)| *other != name);
        let size: usize = others.map(|(name, value)| name.len() + value.len() + 20).sum();
        match value {
            Some(value) if size + name.len() + value.len() > 4000 => {
                return Err(Errno::NOSPC.into());
            }
            Some(value) => xattrs.insert(name.to_vec(), value.to_vec()),
            None => xattrs.remove(name),
        };
        Ok(())
    }
}

/// The permission bits that an ACL sets, which is how `sed -i` and `cp -p` set them, and whether it
/// says more than they do. After a 4-byte version, each entry has a tag, permissions and an id.
fn mode_of_acl(acl: &[u8]) -> (u32, bool) {
    let entries = acl.get(4..).unwrap_or_default().as_chunks::<8>().0;
    let bits = |wanted| {
        entries.iter().find(|[tag, ..]| *tag == wanted).map(|[_, _, bits, ..]| u32::from(bits & 7))
    };
    let (owner, group, mask, other) = (bits(0x01), bits(0x04), bits(0x10), bits(0x20));
    let [owner, group, other] = [owner, mask.or(group), other].map(Option::unwrap_or_default);
    (owner << 6 | group << 3 | other, entries.len() > 3)
}

impl Session {
    pub fn set_attributes(
        &self,
        caller: &Caller,
        subject: Subject,
        wanted: &Attributes,
    ) -> Result<()> {
        self.alter(caller, subject, &Alteration::Attributes(wanted))
    }

    /// No value removes it.
    pub fn set_xattr(
        &self,
        caller: &Caller,
        subject: Subject,
        name: &[u8],
        value: Option<&[u8]>,
        flags: u32,
    ) -> Result<()> {
        match (name, subject) {
            (XATTR_PLAN, Subject::At(path))
                if self.zone(path, self.stat(subject)?.kind())? != Zone::Sealed =>
            {
                if value.is_none() && !self.citations()?.contains_key(path) {
                    return Err(Errno::NODATA.into());
                }
                self.cite(caller, path, value)
            }
            (XATTR_PLAN, Subject::Open(_)) | (XATTR_WHY, _) => Err(Errno::PERM.into()),
            _ => self.alter(caller, subject, &Alteration::Xattr { name, value, flags }),
        }
    }

    pub fn xattr(&self, subject: Subject, name: &[u8]) -> Result<Vec<u8>> {
        match (name, subject) {
            (XATTR_PLAN, Subject::At(path)) => {
                Ok(self.citations()?.get(path).ok_or(Errno::NODATA)?.to_string().into())
            }
            (XATTR_WHY, Subject::At(path)) => Ok(format!("kaizafs: {}\n", self.why(path)?).into()),
            _ => self.with_xattrs(
                subject,
                |drafts| Ok(drafts.get(name).ok_or(Errno::NODATA)?.clone()),
                |real| real.xattr(name),
            ),
        }
    }

    /// kaizafs's own are not listed, so that copying a file does not copy its citation.
    pub fn xattr_names(&self, subject: Subject) -> Result<Vec<Vec<u8>>> {
        self.with_xattrs(
            subject,
            |drafts| Ok(drafts.keys().cloned().collect()),
            |real| real.xattr_names(),
        )
    }

    fn with_xattrs<T>(
        &self,
        subject: Subject,
        of_draft: impl FnOnce(&Xattrs) -> Result<T>,
        of_real: impl FnOnce(&Inode<&dyn AsFd>) -> std::io::Result<T>,
    ) -> Result<T> {
        let file = match subject {
            Subject::At(path) => match self.overlay.get(path).filter(|file| file.shown().is_some())
            {
                Some(file) => file,
                None => return Ok(of_real(&Inode(&self.workspace.tree.inode(path)?.0))?),
            },
            Subject::Open(handle) => match &handle.open {
                Open::Free(free) => return Ok(of_real(&Inode(&free.file))?),
                Open::Governed(open) => self.overlay.lock(&open.file),
            },
        };
        match (file.shown(), &file.real) {
            (Some(draft), _) => of_draft(&draft.xattrs),
            (None, Some((real, _))) => Ok(of_real(&Inode(real))?),
            (None, None) => of_draft(&Xattrs::new()),
        }
    }

    /// A file that replaces another as its next version keeps the old one's own xattrs.
    pub(super) fn inherit_xattrs(&self, path: &RelPath, draft: &mut Draft) -> Result<()> {
        if draft.base.as_ref().is_some_and(|base| base.stat.is_file()) && draft.stat.is_file() {
            let old = self.add_own_xattrs(path, &mut draft.xattrs)?;
            draft.xattrs_changed =
                draft.xattrs.iter().any(|(name, value)| old.get(name) != Some(value));
        }
        Ok(())
    }

    /// Adds the real file's `user.` xattrs to those given, and returns all that it has.
    pub(super) fn add_own_xattrs(&self, path: &RelPath, xattrs: &mut Xattrs) -> Result<Xattrs> {
        let old = self.workspace.tree.inode(path)?.xattrs()?;
        for (name, value) in old.iter().filter(|(name, _)| name.starts_with(b"user.")) {
            xattrs.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Ok(old)
    }

    fn alter(&self, caller: &Caller, subject: Subject, alteration: &Alteration) -> Result<()> {
        let tool = alteration.tool();
        match subject {
            Subject::Open(handle) => match &handle.open {
                Open::Free(free) => {
                    self.before_free_change(caller, &RelPath::ROOT)?;
                    self.require_unshared(free, handle.writes)?;
                    Ok(alteration.apply(&Inode(&free.file))?)
                }
                Open::Governed(open) => self.attempt(caller, tool, |entry| {
                    self.alter_governed(
                        caller,
                        &mut self.overlay.lock(&open.file),
                        alteration,
                        entry,
                    )
                }),
            },
            Subject::At(path) => {
                if self.overlay.contains(path) || !self.is_free(path, self.stat(subject)?.kind()) {
                    return self.attempt(caller, tool, |entry| {
                        self.alter_governed(
                            caller,
                            &mut self.overlay.enter(path),
                            alteration,
                            entry,
                        )
                    });
                }
                self.before_free_change(caller, &RelPath::ROOT)?;
                if tool != Tool::Times {
                    self.unshare(path)?;
                }
                Ok(alteration.apply(&self.workspace.tree.inode(path)?)?)
            }
        }
    }

    fn alter_governed(
        &self,
        caller: &Caller,
        file: &mut Entered,
        alteration: &Alteration,
        entry: &mut Entry,
    ) -> Result<()> {
        let pid = caller.process().pid;
        // The kernel does not say that it is `fchmod`, but the file that was meant is the refused one.
        if file.refused.0 > 0 && file.refused.1 == pid && file.draft.is_none() {
            return Err(Errno::ACCESS.into());
        }
        if file.listed
            && file
                .draft
                .as_ref()
                .is_some_and(|it| it.has_verdict() && it.author.process.pid != pid)
        {
            self.settle_for_next(file)?;
        }
        if file.nameless && file.draft.is_none() {
            file.draft = Some(self.draft_of(file)?);
        }
        let (nameless, listed) = (file.nameless, file.listed);
        let Some(draft) = file.draft.as_mut().filter(|draft| nameless || draft.is_shown()) else {
            return if listed {
                self.alter_real(caller, file, alteration, entry)
            } else {
                Err(Errno::STALE.into())
            };
        };
        let (was_judged, xattrs) = (draft.has_verdict(), draft.xattrs.clone());
        alteration.simulate(&mut draft.stat, &mut draft.xattrs)?;
        draft.xattrs_changed |= draft.xattrs != xattrs;
        draft.touch();
        let accepted = if was_judged { self.accept(caller, file, false) } else { Ok(()) };
        if matches!(accepted, Err(Error::Refused(_)))
            && !matches!(file.draft.as_ref().map(|it| &it.phase), Some(Phase::Waiting(_)))
        {
            self.void(file, entry, pid);
        }
        accepted
    }

    fn alter_real(
        &self,
        caller: &Caller,
        file: &mut Entered,
        alteration: &Alteration,
        tried: &mut Entry,
    ) -> Result<()> {
        let (workspace, path, tool) = (&self.workspace, &file.path.clone(), alteration.tool());
        let (author, inode) = (self.author(caller)?, workspace.tree.inode(path)?);
        let (before, old_xattrs) =
            (inode.stat()?, if tool == Tool::Xattr { inode.xattrs()? } else { Xattrs::new() });
        let (mut after, mut xattrs) = (before, old_xattrs.clone());
        // The filesystem has the last word on what it can hold.
        let foreseen = alteration.simulate(&mut after, &mut xattrs).is_ok();
        let idle = foreseen && tool != Tool::Times && after == before && xattrs == old_xattrs;

        let act =
            if tool == Tool::Times || idle && before.is_dir() { Act::Touch } else { Act::Alter };
        let real = Snapshot::take(&workspace.tree, path)?.ok_or(Errno::NOENT)?;
        // `git init` changes its config's mode, to see whether modes are kept.
        let permit = match self.admit_change((path, before.kind(), act), &real.body, &real.body) {
            Err(Error::Refused(_))
                if (idle || tool == Tool::Times) && self.is_regenerated(path) =>
            {
                return Ok(());
            }
            admission => admission?.without_content(),
        };
        let version = (tool != Tool::Times).then(|| real.store(&workspace.versions)).transpose()?;
        let changed = version.map(|version| Version { mode: FileMode(after.mode), ..version });
        let detail = match alteration {
            Alteration::Xattr { name, .. } => Some(json!({"name": printable(name)})),
            _ if tool == Tool::Chown => Some(json!({"before": before.owner, "after": after.owner})),
            Alteration::Attributes(_) => None,
        };
        let entry = Entry { actor: Some(author.actor()), detail, ..Entry::at(tool, path) }
            .between(version, changed);
        let changes: Vec<_> = (!idle)
            .then(|| workspace.change(permit.clone(), entry))
            .transpose()?
            .into_iter()
            .collect();
        self.commit(&changes, &[(path, Some(&real))], tried, || alteration.apply(&inode))?;
        if before.is_dir() {
            let mtime =
                if let Alteration::Attributes(wanted) = alteration { wanted.mtime } else { None };
            workspace.dir_times.touch(&inode.stat()?, mtime, Time::now());
        }
        if version != changed {
            self.note_change(&author, &permit, path, version, changed);
        }
        self.restart_draft(file)
    }

    pub(super) fn is_regenerated(&self, path: &RelPath) -> bool {
        let (_, inner) = self.split_at_worktree(path);
        self.workspace.law.read().state.policy.is_regenerated(&inner)
    }
}
