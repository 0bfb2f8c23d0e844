//! Finishing what a killed process left.

use std::fs;
use std::path::Path;

use super::body::Body;
use super::journal::{self, Accepted, Note, Record, Slot};
use super::land::{conflict, refused_if_lasting};
use super::own_files::PUBLISHING;
use super::{Peer, Snapshot, Workspace};
use crate::ledger::{Entry, FileMode, Tool, Version};
use crate::types::{Code, Context, Error, Result};

impl Workspace {
    /// Lands what a dead process had accepted, removes what it had staged, and forgets it. After
    /// an error its journal stays, for another try.
    pub fn replay(&self, peer: Peer) -> Result<()> {
        if !peer.dead || peer.about.worktree != self.site.worktree_name() {
            return Ok(());
        }
        // Accepted saves wait in the journal until the ledger is recovered.
        if self.lock()?.is_broken() {
            return Ok(());
        }
        // Its process may have ended in good order a moment ago.
        let Ok(files) = fs::read_dir(&peer.dir) else { return Ok(()) };
        for file in files {
            let file = file?;
            if file.file_name() == PUBLISHING {
                self.lock()?.publish()?;
            } else if file.file_name().as_encoded_bytes().starts_with(journal::PREFIX.as_bytes()) {
                self.replay_slot(&file.path(), &peer.about.id)?;
                fs::remove_file(file.path())?;
            }
        }
        self.resume_undo(&peer)?;
        if let Some(mounted) = &peer.about.mounted {
            self.checkpoint_session(&peer.about.id)?;
            self.close_own_plan(mounted)?;
            let (session, detail) = (peer.about.id.clone(), serde_json::json!({"crashed": true}));
            let end = Entry { session, detail: Some(detail), ..Entry::new(Tool::SessionEnd) };
            self.lock()?.append(&mut [end])?;
        }
        self.seal()?;
        Ok(fs::remove_dir_all(&peer.dir)?)
    }

    /// Lands the last accepted state of a draft that its writer never finished.
    pub(super) fn replay_own(&self, slot: &Slot) -> Result<()> {
        slot.path().map_or(Ok(()), |path| self.replay_slot(&path, &self.id))
    }

    fn replay_slot(&self, slot: &Path, session: &str) -> Result<()> {
        let mut last = None;
        for (count, record) in journal::records(slot)?.enumerate() {
            match record? {
                Record::Note(Note::Accepted(accepted)) => last = Some((count, accepted)),
                Record::Note(Note::Staged { path, primary }) => {
                    let tree = if primary { &self.primary } else { &self.tree };
                    if tree.find(&path)?.is_some() {
                        tree.parent(&path)?.remove(path.name(), false)?;
                    }
                }
                Record::Cut(_) | Record::Bytes(..) => {}
            }
        }
        let Some((count, accepted)) = last else { return Ok(()) };

        let scratch = self.scratch()?;
        let mut body = match accepted.before.and_then(|version| version.content) {
            Some(digest) => Body::copy_of(&self.versions.get(&digest)?, scratch)?,
            None => Body::default(),
        };
        for record in journal::records(slot)?.take(count) {
            match record? {
                Record::Cut(size) => body.resize(size, scratch)?,
                Record::Bytes(offset, bytes) => body.write(offset, &bytes, scratch)?,
                Record::Note(_) => {}
            }
        }
        body.resize(accepted.size, scratch)?;
        let path = accepted.permit.path().clone();
        self.land_replayed(*accepted, &body, session)
            .context(format_args!("the accepted save of {path} cannot land yet"))
    }

    fn land_replayed(&self, accepted: Accepted, body: &Body, session: &str) -> Result<()> {
        let Accepted { permit, before, look, actor, .. } = accepted;
        let path = permit.path().clone();
        let after =
            Some(Version { mode: FileMode(look.mode), content: Some(self.versions.put(body)?) });
        let found = Snapshot::take(&self.tree, &path)?;
        let now = found.as_ref().map(|found| found.store(&self.versions)).transpose()?;
        if now == after {
            return Ok(());
        }

        let entry = Entry {
            session: session.to_owned(),
            actor: Some(actor),
            ..Entry::at(Tool::Write, &path)
        };
        let kept = permit.endorse(entry.clone()).between(now, after);
        let has_home = self.tree.find(&path.parent())?.is_some_and(|dir| dir.is_dir());
        let landed = match now == before && has_home {
            true => self.put_as(permit, entry, found.as_ref(), after, &look),
            false => Err(conflict(&path).into()),
        };
        match landed.map_err(|error| refused_if_lasting(&path, error)) {
            Err(Error::Refused(refusal)) if refusal.code == Code::WriteConflict => {
                self.record_refusal(kept, &refusal)
            }
            other => other,
        }
    }
}
