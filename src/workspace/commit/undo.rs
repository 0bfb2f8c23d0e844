//! Carrying out an undo, or restoring a handoff. Each step can be taken twice, so the next process
//! finishes what a killed one began.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::fs::RenameFlags;
use serde::{Deserialize, Serialize};

use super::batch::Committer;
use crate::gate::Warrant;
use crate::ledger::{
    Act, Detail, Entry, FileMode, Step, Tool, UndoFacts, Version, write_atomically,
};
use crate::policy::Zone;
use crate::sign::Signer;
use crate::tree::{Attributes, New, absent_as_none};
use crate::types::{Code, Digest, Error, PlanId, RelPath, Result, SessionId};
use crate::workspace::git_state::{GitRecorder, GitSteps, Place, Restorer};
use crate::workspace::peers::Peer;
use crate::workspace::process::Caller;
use crate::workspace::recording::Ledger;
use crate::workspace::signing::Signing;
use crate::workspace::storage::{Metadata, Snapshot, Storage};
use crate::workspace::ungated::GitBackup;
use std::sync::Arc;

/// The file in a process's directory that describes the undo which it is carrying out.
pub(super) const UNDOING: &str = "undoing";

/// The changes that an undo or a handoff is to make.
#[derive(Default, Serialize, Deserialize)]
pub struct Reversal {
    /// Each path's version now and its wanted one, in the order of the paths.
    pub steps: Vec<Step>,
    /// Directories that were moved, each with where it came from.
    pub moved: BTreeMap<RelPath, RelPath>,
    /// What is then done to refs, stashes and indexes.
    #[serde(default)]
    pub git: Vec<GitSteps>,
}

impl Reversal {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.git.iter().all(GitSteps::is_empty)
    }
}

/// What an undo had to leave as it was.
pub struct Left {
    pub paths: Vec<RelPath>,
    /// Refs, stashes and staged paths in words, each with the reason.
    pub in_git: Vec<String>,
}

/// On whose authority steps are taken, and how their entries are labelled.
#[derive(Clone, Copy)]
struct By<'a> {
    warrant: &'a Warrant,
    session: &'a SessionId,
    tool: Tool,
}

/// Puts stored versions back into the tree, as a signed statement allows.
pub struct Undo {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
    signing: Arc<Signing>,
    git_backup: Arc<GitBackup>,
    git: Arc<GitRecorder>,
    committer: Arc<Committer>,
}

impl Undo {
    pub(in crate::workspace) fn new(
        storage: &Arc<Storage>,
        ledger: &Arc<Ledger>,
        signing: &Arc<Signing>,
        git_backup: &Arc<GitBackup>,
        git: &Arc<GitRecorder>,
        committer: &Arc<Committer>,
    ) -> Self {
        Self {
            storage: storage.clone(),
            ledger: ledger.clone(),
            signing: signing.clone(),
            git_backup: git_backup.clone(),
            git: git.clone(),
            committer: committer.clone(),
        }
    }

    /// Signs for the steps and takes them.
    pub fn sign_and_run(
        &self,
        signer: &Signer,
        reversal: &Reversal,
        facts: UndoFacts,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Left> {
        // The list is published, and other devices check the undo against it.
        let conceal = |step: &Step| {
            let path = step.path.clone();
            let before = self.storage.versions.conceal(step.before);
            let after = if self.storage.is_private(&path) {
                self.storage.versions.conceal(step.after)
            } else {
                step.after
            };
            Step { path, before, after }
        };
        let steps = self
            .storage
            .store()
            .put_json(&reversal.steps.iter().map(conceal).collect::<Vec<_>>())?;
        let statement = self
            .signing
            .sign(signer, Some(Detail::of(facts)), |_, _| Ok(Some(Act::Undo { steps })))?;
        let statement = statement.unwrap_or_default();
        let note = self.storage.scratch()?.join(UNDOING);
        write_atomically(
            &note,
            &serde_json::to_vec(&(statement, reversal)).map_err(io::Error::from)?,
        )?;
        let left = self.revert(reversal, statement, &self.git_backup.session(), progress);
        fs::remove_file(note)?;
        self.signing.seal().and(left)
    }

    /// Takes the steps of a handoff, and returns the paths that had to be left as they were. This
    /// device must have the task's lock. After a crash, `kaizafs resume` works out the rest.
    pub fn receive(&self, plan: PlanId, steps: &[Step]) -> Result<Vec<RelPath>> {
        let reversal = Reversal { steps: steps.to_vec(), ..Reversal::default() };
        let warrant = &Warrant::of_task_lock(&*self.ledger.context()?, plan)?;
        let by = By { warrant, session: &self.storage.id, tool: Tool::Receive };
        let left = self.reverse(&reversal, by, &|_, _| {});
        self.signing.seal().and(left)
    }

    /// Finishes the undo that a killed process had begun, if any.
    pub(super) fn resume(&self, peer: &Peer) -> Result<()> {
        let note = peer.dir.join(UNDOING);
        let Some(text) = absent_as_none(fs::read(&note))? else { return Ok(()) };
        // An undo that cannot be finished must not fail each later command. It can be run again.
        let resumed =
            serde_json::from_slice(&text).map_err(io::Error::from).map(|(statement, it)| {
                self.git_backup.act_for(&peer.about.id);
                let resumed = self.revert(&it, statement, &peer.about.id, &|_, _| {});
                let noted = self.git_backup.note_outcomes();
                self.git_backup.act_for(&self.storage.id);
                resumed.and(noted)
            });
        fs::remove_file(note)?;
        resumed?
    }

    /// Takes the steps of the undo that `statement` signs for.
    fn revert(
        &self,
        reversal: &Reversal,
        statement: Digest,
        session: &SessionId,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Left> {
        let warrant = &Warrant::of_undo(&*self.ledger.context()?, statement, self.storage.store())?;
        let paths =
            self.reverse(reversal, By { warrant, session, tool: Tool::Revert }, progress)?;
        let mut in_git = Vec::new();
        for steps in &reversal.git {
            in_git.extend(Restorer::run(&self.git, &self.storage.tree, session, steps)?);
        }
        Ok(Left { paths, in_git })
    }

    /// Takes the steps in a safe order. Returns the paths that had to be left as they were.
    fn reverse(
        &self,
        Reversal { steps, moved, .. }: &Reversal,
        by: By,
        progress: &dyn Fn(u64, u64),
    ) -> Result<Vec<RelPath>> {
        let is_dir = |version: Option<Version>| version.is_some_and(Version::is_dir);
        let open = |it: Version| Version { mode: FileMode(it.mode.0 | 0o700), ..it };
        let becomes_file = |dir: RelPath| {
            let step = steps.binary_search_by(|step| step.path.cmp(&dir)).ok();
            step.and_then(|at| steps.get(at)?.after).is_some_and(|after| !after.is_dir())
        };
        // A directory stays open to its owner until all below it is done. One that was moved goes
        // last, once the free files in it have somewhere to go back to.
        let mut order = Vec::new();
        let (dirs, others): (Vec<_>, Vec<_>) = steps.iter().partition(|step| is_dir(step.before));
        order.extend(dirs.iter().map(|step| (*step, step.before.map(open))));
        order.extend(others.iter().filter(|step| step.after.is_none()).map(|step| (*step, None)));
        let (early, late): (Vec<&Step>, Vec<_>) = (dirs.iter().rev())
            .filter(|step| step.after.is_none())
            .partition(|step| step.path.ancestors().any(becomes_file));
        order.extend(early.into_iter().map(|step| (step, None)));
        let opened = |it: Version| if it.is_dir() { open(it) } else { it };
        order.extend(steps.iter().filter_map(|step| Some((step, Some(opened(step.after?))))));
        order.extend(late.into_iter().map(|step| (step, None)));
        order.extend(steps.iter().rev().filter(|it| is_dir(it.after)).map(|it| (it, it.after)));

        let mut left = Vec::new();
        for (done, (step, wanted)) in order.iter().enumerate() {
            progress(done as u64, order.len() as u64);
            if let Some(from) = moved.get(&step.path).filter(|_| wanted.is_none()) {
                self.carry_back(&step.path, from)?;
            }
            match self.take_step(step, *wanted, by) {
                Err(Error::Refused(refusal)) if refusal.code == Code::WriteConflict => {}
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                Ok(false) => {}
                taken => {
                    taken?;
                    continue;
                }
            }
            left.push(step.path.clone());
        }
        left.sort();
        left.dedup();
        Ok(left)
    }

    /// Puts `wanted` at a step's path. Returns false if the path has changed since the signing.
    fn take_step(
        &self,
        step: &Step,
        wanted: Option<Version>,
        By { warrant, session, tool }: By,
    ) -> Result<bool> {
        let path = &step.path;
        let found = Snapshot::take(&self.storage.tree, &step.path)?;
        let now = found.as_ref().map(Snapshot::version).transpose()?;
        if now == wanted || now == step.after && !now.is_some_and(Version::is_dir) {
            return Ok(true);
        }
        let is_dir = |version: Option<Version>| version.is_some_and(Version::is_dir);
        let on_its_way = is_dir(now) && (is_dir(step.before) || is_dir(step.after));
        // A directory takes a file's place in two calls, and a crash may have come between them.
        let half_replaced = now.is_none() && is_dir(step.before) != is_dir(step.after);
        if now != step.before && !on_its_way && !half_replaced {
            return Ok(false);
        }
        if wanted.is_some() && !self.storage.tree.has_dir(&path.parent())? {
            return Ok(false);
        }
        if self.ledger.context()?.state.policy.zone(path, is_dir(wanted.or(now))) == Zone::Free {
            return self.put_free(path, found.as_ref(), wanted).map(|()| true);
        }
        let actor = Some(Caller::this_process().actor());
        let session = session.clone();
        let recorded = self
            .ledger
            .indexed(self.ledger.end()?)?
            .last_recorded(self.storage.site.worktree_name().as_ref(), path)?;
        // A hash that was keyed for the secret in the file stays keyed.
        let keyed = recorded.is_some_and(|recorded| {
            now.is_some() && recorded.version == self.storage.versions.conceal(now)
        });
        let entry = Entry { actor, session, keyed, ..Entry::new(tool) };
        self.committer.put(&warrant.permit(path)?, entry, found.as_ref(), wanted)?;
        Ok(true)
    }

    /// Puts a version at a path in a free zone, with no permit and no entry.
    fn put_free(
        &self,
        path: &RelPath,
        found: Option<&Snapshot>,
        wanted: Option<Version>,
    ) -> Result<()> {
        // What these bytes mean is not recorded, so a redo must go by the bytes too.
        let has_part = Place::of(&self.storage.tree, path).is_some_and(|it| it.part().is_some());
        self.git_backup.before_change(path, !has_part)?;
        let dir = self.storage.tree.parent(path)?;
        let name = path.name();
        let owner = dir.stat(b"")?.owner;
        let was_dir = found.is_some_and(|it| it.stat.is_dir());
        if let Some(wanted) = wanted.filter(|wanted| wanted.is_dir() && was_dir) {
            let chmod = Attributes { mode: Some(wanted.mode.0), ..Attributes::default() };
            return Ok(dir.inode(name)?.set(&chmod)?);
        }
        if found.is_some() && (was_dir || wanted.is_none_or(|wanted| wanted.content.is_none())) {
            dir.remove(name, was_dir)?;
        }
        match wanted {
            Some(Version { mode, content: Some(digest) }) => {
                let stored = self.storage.versions.get(&digest)?;
                let metadata = Metadata::plain(mode.0, owner);
                let mut slot = self.storage.staging.journal.slot();
                self.storage
                    .stage_beside(&self.storage.tree, path, (&stored, &metadata), &mut slot)?
                    .rename_to(name)?;
            }
            Some(it) if it.is_dir() => dir.make(name, &New::Dir { mode: it.mode.0 }, owner)?,
            // A socket is of no use without the program that listened on it.
            _ => {}
        }
        Ok(())
    }

    /// Moves back the free files in a moved directory. The ledger has no steps for them.
    fn carry_back(&self, dir: &RelPath, to: &RelPath) -> Result<()> {
        let policy = self.ledger.context()?.state.policy.clone();
        let tree = &self.storage.tree;
        if !tree.has_dir(dir)? || !tree.has_dir(to)? {
            return Ok(());
        }
        for name in tree.list(dir)? {
            let old = dir.join(&name);
            let new = to.join(&name);
            let is_dir = tree.stat(&old)?.is_dir();
            if [&old, &new].iter().any(|end| policy.zone(end, is_dir) != Zone::Free) {
                continue;
            }
            if tree.find(&new)?.is_none() {
                tree.dir(dir)?.rename(&name, &tree.dir(to)?, &name, RenameFlags::empty())?;
            } else if is_dir {
                self.carry_back(&old, &new)?;
                if tree.list(&old)?.is_empty() {
                    tree.dir(dir)?.remove(&name, true)?;
                }
            }
        }
        Ok(())
    }
}
