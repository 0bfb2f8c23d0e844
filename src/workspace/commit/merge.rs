//! Landing the files of a worktree's merge, all together, as an approver has signed for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::errors::conflict;
use crate::gate::Warrant;
use crate::ledger::{Act, Detail, Entry, Facts, Step, Tool, Version};
use crate::sign::Signer;
use crate::types::{Content, Digest, RelPath, Result, WorktreeName};
use crate::workspace::git_state::GitChange;
use crate::workspace::storage::{Metadata, Snapshot};
use crate::workspace::{Caller, Workspace};

/// What a merge was of. Its statement and each of its changes have this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeFacts {
    pub merged: WorktreeName,
}

impl Facts for MergeFacts {}

/// One path's part in a merge.
pub struct MergeStep {
    pub before: Option<Version>,
    /// The store has its content.
    pub after: Option<Version>,
    /// What its entry says of where the change came from.
    pub detail: Option<Detail>,
    /// Its content has a secret, so the ledger must not have its plain hash.
    pub keyed: bool,
}

/// A merge that is signed, and yet to land.
#[must_use = "nothing lands until `land` is called"]
pub struct SignedMerge<'a> {
    workspace: &'a Workspace,
    steps: &'a BTreeMap<RelPath, MergeStep>,
    facts: MergeFacts,
    statement: Digest,
}

impl MergeFacts {
    /// Records what the merge has done to a branch and an index, for an undo.
    pub fn record_git_changes(&self, workspace: &Workspace, changes: Vec<GitChange>) -> Result<()> {
        let entries = workspace.git.entries(changes, workspace.id(), &Caller::this_process())?;
        // Git's directories are in the main worktree, whichever one gets the work.
        let label = |entry: Entry| Entry { worktree: None, ..entry }.with(self);
        workspace.ledger.lock()?.append(&mut entries.into_iter().map(label).collect::<Vec<_>>())
    }
}

impl<'a> SignedMerge<'a> {
    /// Signs for exactly these steps.
    pub fn sign(
        workspace: &'a Workspace,
        signer: &Signer,
        steps: &'a BTreeMap<RelPath, MergeStep>,
        facts: MergeFacts,
    ) -> Result<Self> {
        // The list is published, and other devices check the merge against it.
        let conceal = |(path, step): (&RelPath, &MergeStep)| {
            let is_private = step.keyed || workspace.storage.is_private(path);
            let before = workspace.versions.conceal(step.before);
            let after =
                if is_private { workspace.versions.conceal(step.after) } else { step.after };
            Step { path: path.clone(), before, after }
        };
        let list = workspace.store().put_json(&steps.iter().map(conceal).collect::<Vec<_>>())?;
        let act = |_: &_, _| Ok(Some(Act::Merge { steps: list }));
        let statement = workspace.signing.sign(signer, Some(Detail::of(&facts)), act)?;
        Ok(Self { workspace, steps, facts, statement: statement.unwrap_or_default() })
    }

    /// Lands every step, or none if any path has changed since its step was worked out.
    pub fn land(self) -> Result<()> {
        let Self { workspace, steps, facts, statement } = self;
        let tree = &workspace.tree;
        let warrant = Warrant::of_undo(&*workspace.context()?, statement, workspace.store())?;
        let actor = Caller::this_process().actor();
        let is_dir = |version: Option<Version>| version.map(Version::is_dir);
        // Hidden files wait in a directory that is there before the merge and after it.
        let lasting_dir = |path: &RelPath| {
            path.ancestors().find(|dir| !steps.contains_key(dir)).unwrap_or_default()
        };

        let mut batch = workspace.committer.batch(false);
        // A directory goes after what was in it, and comes before.
        for (path, step) in steps.iter().rev() {
            let found = Snapshot::take(tree, path)?;
            if found.as_ref().map(|it| it.store(&workspace.versions)).transpose()? != step.before {
                return Err(conflict(path).into());
            }
            batch.expect(path, found.as_ref());
            if let Some(found) = found.filter(|_| is_dir(step.before) != is_dir(step.after)) {
                batch.remove(&lasting_dir(path), path, &found.stat)?;
            }
        }
        for (path, step) in steps {
            let entry = Entry {
                actor: Some(actor.clone()),
                detail: step.detail.clone(),
                keyed: step.keyed,
                ..Entry::at(Tool::Merge, path)
            };
            batch.record(
                &warrant.permit(path)?,
                entry.with(&facts).between(step.before, step.after),
            )?;
            let Some(after) = step.after else { continue };
            let dir = lasting_dir(path);
            let replaces = is_dir(step.before) == is_dir(step.after);
            let owner = tree.stat(if replaces { path } else { &dir })?.owner;
            let stored = after.content.map(|it| workspace.versions.get(&it)).transpose()?;
            let nothing = Vec::new();
            let content = stored.as_ref().map_or(&nothing as &dyn Content, |stored| stored);
            batch.put(&dir, path, (content, &Metadata::plain(after.mode.0, owner)), replaces)?;
        }
        batch.commit()
    }
}
