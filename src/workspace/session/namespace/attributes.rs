//! The system calls on modes, owners, times and xattrs, and citing a plan by an xattr.

use std::sync::Arc;

use rustix::io::Errno;
use serde::Serialize;

use super::alteration::Alteration;
use crate::gate::Act;
use crate::ledger::{ChangeFacts, Entry, Facts, FileMode, Tool, Version};
use crate::policy::Zone;
use crate::tree::{Attributes, Inode, Owner, Time, Xattrs};
use crate::types::{Error, RelPath, Result, printable};
use crate::workspace::session::free::FreeZones;
use crate::workspace::session::gates::Admitter;
use crate::workspace::session::holds::{Held, Shows};
use crate::workspace::session::image::Image;
use crate::workspace::session::landing::attributes_hash;
use crate::workspace::session::masks::Masks;
use crate::workspace::session::open_file::{Draft, FileGuard, Name, Source, Subject, Target};
use crate::workspace::session::parts::Parts;
use crate::workspace::session::refusal::{Operation, Runner};
use crate::workspace::session::save::{Delivery, Endings};
use crate::workspace::session::temporary::Temporaries;
use crate::workspace::session::view::View;
use crate::workspace::session::zones::Zones;
use crate::workspace::{Caller, Snapshot, Workspace};

const XATTR_PLAN: &[u8] = b"user.kaiza.plan";
const XATTR_WHY: &[u8] = b"user.kaiza.why";

/// Answers `chmod`, `chown`, `utimens` and the calls on xattrs.
pub struct AttributeCalls {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    view: Arc<View>,
    masks: Arc<Masks>,
    runner: Arc<Runner>,
    admitter: Arc<Admitter>,
    free: Arc<FreeZones>,
    temporaries: Arc<Temporaries>,
    delivery: Arc<Delivery>,
    endings: Arc<Endings>,
}

impl AttributeCalls {
    pub(in crate::workspace::session) fn new(parts: &Parts) -> Self {
        Self {
            workspace: parts.workspace.clone(),
            zones: parts.zones.clone(),
            view: parts.view.clone(),
            masks: parts.masks.clone(),
            runner: parts.runner.clone(),
            admitter: parts.admitter.clone(),
            free: parts.free.clone(),
            temporaries: parts.temporaries.clone(),
            delivery: parts.delivery.clone(),
            endings: parts.endings.clone(),
        }
    }

    pub fn set(&self, caller: &Caller, subject: Subject, wanted: &Attributes) -> Result<()> {
        self.alter(caller, subject, &Alteration::Attributes(wanted))
    }

    /// Sets an xattr, or with no value removes it.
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
                if self.zones.zone(path, self.view.stat(subject)?.kind())? != Zone::Sealed =>
            {
                if value.is_none() && !self.admitter.citations.all()?.contains_key(path) {
                    return Err(Errno::NODATA.into());
                }
                self.cite(caller, path, value)
            }
            (XATTR_PLAN, Subject::Open(_)) | (XATTR_WHY, _) => Err(Errno::PERM.into()),
            _ => self.alter(caller, subject, &Alteration::Xattr { name, value, flags }),
        }
    }

    /// Cites the plan that `text` names for a path. With no text, clears the citation.
    pub fn cite(&self, caller: &Caller, path: &RelPath, text: Option<&[u8]>) -> Result<()> {
        self.runner
            .run(caller, Tool::Cite, |_| self.admitter.citations.set(caller, path, text).map(drop))
    }

    pub fn xattr(&self, subject: Subject, name: &[u8]) -> Result<Vec<u8>> {
        match (name, subject) {
            (XATTR_PLAN, Subject::At(path)) => Ok(self
                .admitter
                .citations
                .all()?
                .get(path)
                .ok_or(Errno::NODATA)?
                .to_string()
                .into()),
            (XATTR_WHY, Subject::At(path)) => {
                Ok(format!("kaizafs: {}\n", self.runner.log.latest(path).ok_or(Errno::NODATA)?)
                    .into())
            }
            _ => {
                let of_image = |xattrs: &Xattrs| Ok(xattrs.get(name).ok_or(Errno::NODATA)?.clone());
                self.view.with_xattrs(subject, of_image, |real| real.xattr(name))
            }
        }
    }

    /// The names of the xattrs. kaizafs's own are left out, so that no citation is copied.
    pub fn xattr_names(&self, subject: Subject) -> Result<Vec<Vec<u8>>> {
        let of_image = |xattrs: &Xattrs| Ok(xattrs.keys().cloned().collect());
        self.view.with_xattrs(subject, of_image, |real| real.xattr_names())
    }

    fn alter(&self, caller: &Caller, subject: Subject, alteration: &Alteration) -> Result<()> {
        let tool = alteration.tool();
        if tool != Tool::Times {
            self.masks.changes.require_unmasked(caller, subject)?;
        }
        match subject {
            Subject::Open(handle) => match &handle.target {
                Target::Free(free) => Ok(alteration.apply(&Inode(self.free.alterable(
                    caller,
                    free,
                    handle.writes(),
                )?))?),
                Target::Governed(file) => self.runner.run(caller, tool, |op| {
                    self.alter_governed(op, &mut self.view.files.lock(file), alteration)
                }),
            },
            Subject::At(path)
                if self.free.is_direct(caller, path, self.view.stat(subject)?.kind()) =>
            {
                self.admitter.require_may_change()?;
                if tool != Tool::Times {
                    self.free.unshare(path)?;
                }
                Ok(alteration.apply(&self.workspace.tree.inode(path)?)?)
            }
            Subject::At(path) => self.runner.run(caller, tool, |op| {
                self.alter_governed(op, &mut self.view.files.enter(path), alteration)
            }),
        }
    }

    fn alter_governed(
        &self,
        op: &mut Operation,
        file: &mut FileGuard,
        alteration: &Alteration,
    ) -> Result<()> {
        let pid = op.caller.process().pid;
        // This may be `fchmod` on a refused save's handle, which must not reach the old file.
        if file.save.has_refused(pid) {
            return Err(Errno::ACCESS.into());
        }
        if file.save.accepted().is_some() && !file.is_visibly_open() {
            self.endings.settle(op, file)?;
        }
        if file.name == Name::Unlinked && file.save.draft().is_none() {
            let draft = self.delivery.draft_of(file, op.caller)?;
            file.save.begin(draft);
        }
        if file.name == Name::Unlinked || file.save.shown().is_some() {
            return self.alter_draft(op, file, alteration);
        }
        if file.name != Name::Current {
            return Err(Errno::STALE.into());
        }
        let step = self.view.holds.require_access(op.caller, &file.path)?;
        let held = self.view.holds.get(&file.path);
        let Some((held, mut image)) = held.zip(self.view.held_image(&file.path)?) else {
            return self.alter_real(op, file, alteration);
        };
        alter_image(&mut image, alteration)?;
        if !held.waits_for_review() {
            let altered =
                Held { shows: Shows::Image(image.clone()), permit: None, ..(*held).clone() };
            self.view.holds.insert(&file.path, altered)?;
        } else {
            let mut draft = Draft::whole(image.clone(), held.base.clone(), op.caller);
            draft.step = step;
            self.delivery.save_at_once(op, &file.path, &mut draft)?;
        }
        file.source = Some(Source::Image(image.into()));
        self.delivery.restart(file)
    }

    /// Makes the change a part of an open save. One that had its verdict is judged again.
    fn alter_draft(
        &self,
        op: &mut Operation,
        file: &mut FileGuard,
        alteration: &Alteration,
    ) -> Result<()> {
        let mut image = file.save.draft().ok_or(Errno::STALE)?.image.clone();
        alter_image(&mut image, alteration)?;
        let was_judged = file.save.accepted().is_some();
        let by = file.save.accepted_by();
        let was_closed = file.save.temporary().is_some_and(|(_, it)| it.closed.is_some());
        let draft = file.save.edit(None).ok_or(Errno::STALE)?;
        draft.image = image;
        draft.written.appended_from.take_if(|_| alteration.tool() != Tool::Times);
        if was_closed {
            return self.temporaries.close(op.caller, file, false);
        }
        match was_judged.then(|| self.endings.give_verdict(op, file, by, false)) {
            Some(Err(error)) => Err(self.endings.refuse(op, file, error, by)),
            _ => Ok(()),
        }
    }

    /// Judges and lands a change to a real file's attributes, in place.
    fn alter_real(
        &self,
        op: &mut Operation,
        file: &mut FileGuard,
        alteration: &Alteration,
    ) -> Result<()> {
        let workspace = &*self.workspace;
        let path = &file.path.clone();
        let tool = alteration.tool();
        let inode = workspace.tree.inode(path)?;
        let before = inode.stat()?;
        let old_xattrs = if tool == Tool::Xattr { inode.xattrs()? } else { Xattrs::new() };
        let mut after = before;
        let mut xattrs = old_xattrs.clone();
        // The filesystem has the last word on what it can hold.
        let is_foreseen = alteration.simulate(&mut after, &mut xattrs).is_ok();
        let is_idle = is_foreseen && tool != Tool::Times && after == before && xattrs == old_xattrs;

        let act =
            if tool == Tool::Times || is_idle && before.is_dir() { Act::Touch } else { Act::Alter };
        let real = Snapshot::take(&workspace.tree, path)?.ok_or(Errno::NOENT)?;
        // `git init` changes its config's mode, to see whether modes are kept.
        let permit =
            match self.admitter.admit_change(path, before.kind(), act, (&real.body, &real.body)) {
                Err(Error::Refused(_))
                    if (is_idle || tool == Tool::Times) && self.zones.is_regenerated(path) =>
                {
                    return Ok(());
                }
                admission => admission?.without_content(),
            };
        let mut batch = workspace.committer.batch(false);
        if !is_idle && !permit.is_free() {
            workspace
                .quota
                .require_room(path, if tool == Tool::Times { 0 } else { real.stat.size })?;
            let version =
                (tool != Tool::Times).then(|| real.store(&workspace.versions)).transpose()?;
            let changed = version.map(|version| Version { mode: FileMode(after.mode), ..version });
            let mut entry = Entry { actor: Some(op.caller.actor()), ..Entry::at(tool, path) }
                .between(version, changed);
            if let Alteration::Xattr { name, value, .. } = *alteration {
                entry = entry.with(XattrFacts { name: printable(name) });
                // A removal and an empty value differ in which names there are.
                xattrs.extend(value.map(|value| (name.to_vec(), value.to_vec())));
            } else if tool == Tool::Chown {
                entry = entry.with(ChownFacts { before: before.owner, after: after.owner });
            }
            if permit.needs_review() && matches!(tool, Tool::Xattr | Tool::Chown) {
                let attributes = Some(attributes_hash(&workspace.versions, after.owner, &xattrs));
                entry = entry.with(ChangeFacts { attributes, ..ChangeFacts::default() });
            }
            op.require_review(workspace, &permit, &entry)?;
            batch.record(&permit, entry)?;
        }
        batch.expect(path, Some(&real));
        batch.commit_in_place(path, || alteration.apply(&inode))?;
        if before.is_dir() {
            let mtime =
                if let Alteration::Attributes(wanted) = alteration { wanted.mtime } else { None };
            workspace.storage.staging.dir_times.touch(&inode.stat()?, mtime, Time::now());
        }
        self.delivery.restart(file)
    }
}

/// Which xattr an entry sets or removes.
#[derive(Serialize)]
struct XattrFacts {
    name: String,
}

impl Facts for XattrFacts {}

/// The owners on either side of a `chown`.
#[derive(Serialize)]
struct ChownFacts {
    before: Owner,
    after: Owner,
}

impl Facts for ChownFacts {}

fn alter_image(image: &mut Image, alteration: &Alteration) -> Result<()> {
    let owner = image.stat.owner;
    let xattrs = image.xattrs.clone();
    alteration.simulate(&mut image.stat, &mut image.xattrs)?;
    image.has_new_attributes |= image.stat.owner != owner || image.xattrs != xattrs;
    image.stat.ctime = Time::now();
    Ok(())
}
