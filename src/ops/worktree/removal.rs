//! Removing a worktree so that an undo can bring it back, and bringing it back.
//!
//! Its files, git's record of it and a pack of its commits wait in a directory that is named after
//! the session that removed it, until the policy's `retention_days` have passed.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::History;
use super::list::{Comparison, Listed};
use super::worktrees::{Worktree, Worktrees};
use super::{copy, ignored_files};
use crate::ledger::write_atomically;
use crate::ledger::{WorktreeEvent, WorktreeOrigin};
use crate::ops::Invocation;
use crate::tree::absent_as_none;
use crate::types::{Context, InputError, Result, SessionId, WorktreeName};
use crate::workspace::Workspace;

const REMOVED: &str = ".removed";
const ABOUT: &str = "about.json";
const FILES: &str = "files";
const GIT_DIR: &str = "git";
const PACK: &str = "objects.pack";

/// What is needed to bring a worktree back, besides its files.
#[derive(Serialize, Deserialize)]
struct About {
    name: WorktreeName,
    origin: WorktreeOrigin,
    /// The commit that its own branch was at.
    tip: Option<String>,
}

#[derive(Serialize)]
pub struct Discarded {
    #[serde(flatten)]
    pub worktree: Listed,
    /// What `undo --session` takes.
    pub session: SessionId,
}

/// Removes a worktree and its branch. `shown` is the stamp of the work that the person saw, if any.
pub fn discard(invocation: &Invocation, name: &str, shown: Option<&str>) -> Result<Discarded> {
    let workspace = invocation.workspace()?;
    let worktrees = Worktrees::of(workspace)?;
    let _turn = worktrees.lock(name)?;
    let _alone = worktrees.lock_all()?;
    let worktree = worktrees.named(name)?;
    if !worktree.is_own {
        let cause = format!("kaizafs did not make worktree {name}");
        return Err(InputError::new(cause).hint("Remove it with `git worktree remove`.").into());
    }
    worktrees.require_idle(invocation, &worktree)?;
    let comparison = Comparison::new(&worktrees)?;
    // A worktree that a run has ruined can be discarded too.
    let read =
        comparison.read(&worktree).inspect_err(|cause| log::debug!("cannot read {name}: {cause}"));
    let listed = comparison.describe(&worktree, read.ok().as_ref())?;
    listed.require_as_shown(shown)?;
    remove(&worktrees, &worktree, WorktreeEvent::Discarded)?;
    Ok(Discarded { worktree: listed, session: workspace.id().clone() })
}

fn kept_dir(worktrees: &Worktrees, session: &SessionId) -> PathBuf {
    worktrees.dir.join(REMOVED).join(session.as_str())
}

/// Takes a worktree and its branch out of the repository. The caller holds both of its locks.
pub(super) fn remove(
    worktrees: &Worktrees,
    worktree: &Worktree,
    event: WorktreeEvent,
) -> Result<()> {
    let workspace = worktrees.workspace;
    let history = History::of(workspace, worktree)?;
    let kept = kept_dir(worktrees, workspace.id());
    fs::create_dir_all(&kept)?;
    let branch = worktree.own_branch();
    let tip = worktrees.shared.commit_of(&branch);
    let is_packed = pack(worktrees, worktree, tip.as_deref(), File::create(kept.join(PACK))?);
    if let Err(cause) = &is_packed {
        log::warn!("{branch} stays, since its commits cannot be copied: {cause}");
        fs::remove_file(kept.join(PACK))?;
    }
    if worktree.git_dir.0.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        copy::copy_dir(&worktree.git_dir.0, &kept.join(GIT_DIR))?;
    }
    let about = About { name: worktree.name.clone(), origin: history.origin.clone(), tip };
    write_atomically(
        &kept.join(ABOUT),
        &serde_json::to_vec(&about).map_err(std::io::Error::from)?,
    )?;
    let policy = &workspace.context()?.state.policy;
    let builds = ignored_files::free_dirs(policy, &worktree.root);
    let builds =
        builds.inspect_err(|cause| log::debug!("all of {} is kept: {cause}", worktree.name));

    history.record(event)?;
    fs::rename(&worktree.root, kept.join(FILES))?;
    absent_as_none(fs::remove_dir_all(&worktree.git_dir.0))?;
    if about.tip.is_some() && is_packed.is_ok() && !worktrees.is_checked_out(&branch)? {
        worktrees.shared.move_ref(&branch, about.tip.as_deref(), None, "")?;
    }
    // They can take gigabytes, and an undo brings them anew.
    for dir in builds.unwrap_or_default() {
        if let Err(cause) = fs::remove_dir_all(kept.join(FILES).join(dir.as_path())) {
            log::debug!("{dir} is kept: {cause}");
        }
    }
    drop_old(workspace)
}

/// Packs the worktree's commits and what it has staged, which `git gc` may drop once it is gone.
fn pack(worktrees: &Worktrees, worktree: &Worktree, tip: Option<&str>, to: File) -> Result<()> {
    let scratch = worktrees.scratch()?;
    let head = worktree.git_dir.commit_of("HEAD");
    let index = scratch.copy_index(&worktree.git_dir.0, &worktree.root)?;
    let staged =
        head.as_ref().and_then(|head| scratch.commit(&index.write_tree().ok()?, &[head]).ok());
    let tips: Vec<_> = [tip, head.as_deref(), staged.as_deref()].into_iter().flatten().collect();
    let main = worktrees.shared.commit_of("HEAD");
    scratch.pack(&tips, main.as_deref().as_slice(), to)
}

/// Deletes what has been kept of removed worktrees for longer than the policy asks.
pub fn drop_old(workspace: &Workspace) -> Result<()> {
    let days = workspace.context()?.state.policy.retention_days;
    let limit = Duration::from_secs(u64::from(days) * 24 * 60 * 60);
    let dir = workspace.store().worktrees_dir().join(REMOVED);
    for entry in absent_as_none(fs::read_dir(dir))?.into_iter().flatten() {
        let entry = entry?;
        let is_old = entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > limit);
        if is_old
            && entry.file_name() != workspace.id().as_str()
            && let Err(cause) = fs::remove_dir_all(entry.path())
        {
            log::warn!("cannot remove {}: {cause}", entry.path().display());
        }
    }
    Ok(())
}

/// A worktree that was removed, and is still kept.
pub(super) struct Kept {
    dir: PathBuf,
    about: About,
}

impl Kept {
    /// The one that a session removed. `None` if it has come back since, or has been deleted.
    pub fn find(worktrees: &Worktrees, session: &SessionId) -> Result<Option<Self>> {
        let dir = kept_dir(worktrees, session);
        if !dir.join(FILES).exists() {
            return Ok(None);
        }
        let about = serde_json::from_slice(&fs::read(dir.join(ABOUT))?);
        Ok(Some(Self { about: about.context("the removed worktree's record is damaged")?, dir }))
    }

    /// Fails if another worktree or branch has taken its place.
    pub fn require_room(&self, worktrees: &Worktrees) -> Result<()> {
        let name = &self.about.name;
        let tip = worktrees.shared.commit_of(&worktrees.own(name.as_str())?.own_branch());
        if worktrees.named(name.as_str()).is_err() && (tip.is_none() || tip == self.about.tip) {
            return Ok(());
        }
        let cause =
            format!("worktree {name} cannot come back, since its name or its branch is in use");
        Err(InputError::new(cause).hint("Merge or discard the new one, and undo again.").into())
    }

    /// Brings it back. The caller holds both of its locks.
    pub fn restore(&self, worktrees: &Worktrees) -> Result<()> {
        self.require_room(worktrees)?;
        let workspace = worktrees.workspace;
        let worktree = worktrees.own(self.about.name.as_str())?;
        let branch = worktree.own_branch();
        if let Some(pack) = absent_as_none(File::open(self.dir.join(PACK)))? {
            worktrees.shared.unpack(pack)?;
        }
        if worktrees.shared.commit_of(&branch) != self.about.tip {
            worktrees.shared.move_ref(&branch, None, self.about.tip.as_deref(), "kaizafs: undo")?;
        }
        absent_as_none(fs::remove_dir_all(&worktree.git_dir.0))?;
        if self.dir.join(GIT_DIR).exists() {
            copy::copy_dir(&self.dir.join(GIT_DIR), &worktree.git_dir.0)?;
        }
        fs::rename(self.dir.join(FILES), &worktree.root)?;
        let policy = &workspace.context()?.state.policy;
        if let Err(cause) = ignored_files::bring(policy, &worktrees.main_root, &worktree.root) {
            log::warn!("worktree {} is back without its ignored files: {cause}", worktree.name);
        }
        let mut history = History::of(workspace, &worktree)?;
        history.origin = self.about.origin.clone();
        history.record(WorktreeEvent::Restored)?;
        Ok(fs::remove_dir_all(&self.dir)?)
    }
}
