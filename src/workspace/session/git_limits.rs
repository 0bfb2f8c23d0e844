//! What a run in a worktree of its own may change in the git directory that all worktrees share.
//!
//! It has its own branch, HEAD and index, and the branches, tags and stash entries that runs in that
//! worktree have made. All others are someone else's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::git::formats::refs::{RefName, RefValue, short_name};
use crate::ledger::{Filter, Launch, Outcome, SessionStartFacts, Tool};
use crate::types::{Code, Error, Refusal, RelPath, Result, WorktreeName};
use crate::workspace::Workspace;
use crate::workspace::git_state::{GitChange, GitFacts, RefMove};

const RECORDS: &str = ".git/worktrees";
const OWN_BRANCHES: &str = "refs/heads/kaizafs";
/// The refs that only mirror a remote, or that git itself merges.
const COMMON_REFS: [&str; 3] = ["refs/remotes", "refs/prefetch", "refs/notes"];

/// The worktree that a run is kept to.
pub struct OwnWorktree {
    pub name: WorktreeName,
    /// The others that kaizafs has made lie beside it.
    pub root: PathBuf,
    /// The ledger's last entry before the worktree was made.
    pub after_seq: u64,
}

/// Refuses changes to other worktrees' refs and records. It allows all until it is given a worktree.
pub struct GitLimits {
    workspace: Arc<Workspace>,
    own: OnceLock<OwnWorktree>,
    /// The records of the further worktrees that this session has made.
    made: Mutex<BTreeSet<RelPath>>,
}

impl GitLimits {
    pub(super) fn new(workspace: Arc<Workspace>) -> Self {
        Self { workspace, own: OnceLock::new(), made: Mutex::default() }
    }

    pub fn keep_to(&self, worktree: OwnWorktree) {
        self.own.get_or_init(|| worktree);
    }

    /// Refuses a change to git's record of another worktree. `git gc` may still tidy its logs.
    pub(super) fn admit_path(&self, path: &RelPath) -> Result<()> {
        let Some(own) = self.own.get() else { return Ok(()) };
        let Some(record) = path.ancestors().find(|it| it.parent().as_bytes() == RECORDS.as_bytes())
        else {
            return Ok(());
        };
        if record == *path && self.workspace.tree.find(path)?.is_none() {
            self.made.lock().insert(record.clone());
        }
        let is_tidying = path.name().ends_with(b".lock") || path.is_within(record.join("logs"));
        if is_tidying || self.has_git_dir(own, &record) {
            return Ok(());
        }
        Err(own.refusal("This belongs to another worktree.", path))
    }

    /// Refuses the removal of the log of another's branch, which git removes before the branch.
    pub(super) fn admit_removal(&self, path: &RelPath) -> Result<()> {
        let Some(own) = self.own.get() else { return Ok(()) };
        let Some(name) = path.relative_to(".git/logs").filter(|it| it.is_within("refs/heads"))
        else {
            return Ok(());
        };
        let old =
            self.workspace.git.repositories.open(&RelPath::ROOT.join(".git"))?.value(&name)?;
        self.admit_move(own, &RefMove { name, old, new: None })
    }

    /// Refuses a change to another's HEAD, index, branch, tag or stash entry.
    pub(super) fn admit(&self, changes: &[GitChange]) -> Result<()> {
        let Some(own) = self.own.get() else { return Ok(()) };
        for GitChange { facts, staged } in changes {
            if self.has_git_dir(own, &facts.git_dir) {
                continue;
            }
            if facts.git_dir.as_bytes() != b".git" || !staged.is_empty() {
                return Err(own.refusal("This would change another worktree.", &facts.git_dir));
            }
            facts.refs.iter().try_for_each(|moved| self.admit_move(own, moved))?;
            for dropped in facts.stash.iter().filter(|it| it.dropped) {
                let mut made = self.own_changes(own)?.into_iter().flat_map(|facts| facts.stash);
                if !made.any(|it| !it.dropped && it.entry.id == dropped.entry.id) {
                    let reason = format!(
                        "All worktrees share one stash, and the entry `{}` is someone else's.",
                        dropped.entry.message
                    );
                    return Err(own.refusal(&reason, &RelPath::ROOT.join(".git/refs/stash")));
                }
            }
        }
        Ok(())
    }

    fn has_git_dir(&self, own: &OwnWorktree, dir: &RelPath) -> bool {
        // Kaizafs may since have made a worktree under a name that this session had used.
        let is_reused =
            |record: &RelPath| own.root.with_file_name(OsStr::from_bytes(record.name())).exists();
        dir.is_within(RelPath::ROOT.join(RECORDS).join(&own.name))
            || self.made.lock().iter().any(|made| dir.is_within(made) && !is_reused(made))
    }

    fn admit_move(&self, own: &OwnWorktree, RefMove { name, old, .. }: &RefMove) -> Result<()> {
        let is_allowed = match name.relative_to(OWN_BRANCHES) {
            Some(worktree) => {
                worktree.as_bytes() == own.name.as_ref()
                    && !self.is_checked_out_by_another(own, name)?
            }
            None if COMMON_REFS.iter().any(|refs| name.is_within(refs)) => true,
            None if !name.is_within("refs") => false,
            None => {
                (old.is_none() || self.last_set(own, name)? == *old)
                    && !self.is_checked_out_by_another(own, name)?
            }
        };
        if is_allowed {
            return Ok(());
        }
        let reason = format!("`{}` is someone else's, and stays where it is.", short_name(name));
        Err(own.refusal(&reason, &RelPath::ROOT.join(".git").join(name)))
    }

    /// The value that runs in this worktree last gave a ref.
    fn last_set(&self, own: &OwnWorktree, name: &RefName) -> Result<Option<RefValue>> {
        let mut moves = self.own_changes(own)?.into_iter().flat_map(|facts| facts.refs);
        Ok(moves.rfind(|moved| moved.name == *name).and_then(|moved| moved.new))
    }

    fn is_checked_out_by_another(&self, own: &OwnWorktree, name: &RefName) -> Result<bool> {
        let records = RelPath::ROOT.join(RECORDS);
        let linked = self.workspace.tree.list(&records)?.into_iter().map(|it| records.join(it));
        for dir in linked.filter(|dir| !self.has_git_dir(own, dir)).chain([records.parent()]) {
            let head =
                self.workspace.git.repositories.open(&dir)?.value(&RefName::ROOT.join("HEAD"))?;
            // Another run could otherwise freeze this one's branch by pointing its HEAD there.
            let counts = dir == records.parent() || !name.is_within(OWN_BRANCHES);
            if counts && head == Some(RefValue::Symbolic { to: name.clone() }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What runs in this worktree have done to the shared refs and the stash, oldest first.
    fn own_changes(&self, own: &OwnWorktree) -> Result<Vec<GitFacts>> {
        let of_tool = |tool| {
            let after_seq = Some(own.after_seq);
            let result = Some(Outcome::Ok);
            self.workspace.query.entries(&Filter {
                tool: Some(tool),
                after_seq,
                result,
                ..Filter::default()
            })
        };
        let mut sessions = BTreeSet::new();
        for start in of_tool(Tool::SessionStart)? {
            let launch = start.facts::<SessionStartFacts>().launch;
            let guards_one = matches!(launch, Some(Launch::Guard(run)) if sessions.contains(&run));
            if guards_one || start.worktree.as_ref() == Some(&own.name) {
                sessions.insert(start.session);
            }
        }
        let entries = of_tool(Tool::GitRefs)?;
        let own_entries = entries.iter().filter(|entry| sessions.contains(&entry.session));
        Ok(own_entries
            .filter_map(GitFacts::of)
            .filter(|it| it.git_dir.as_bytes() == b".git")
            .collect())
    }
}

impl OwnWorktree {
    fn refusal(&self, reason: &str, path: &RelPath) -> Error {
        let hint = format!(
            "Keep to the branch kaizafs/{0}, and to what you have made yourself. The person brings \
             your work in with `kaizafs worktree merge {0}`.",
            self.name
        );
        Refusal::new(Code::RoleViolation, reason, hint).at(path).into()
    }
}
