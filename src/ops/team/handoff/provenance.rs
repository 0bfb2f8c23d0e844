//! Decides which files a handoff may carry: only the task's own work, as the ledgers record it.
//! The device that gives and the one that takes both ask.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::FileType;

use crate::gate;
use crate::history::Chains;
use crate::ledger::{Tool, Version};
use crate::policy::{Zone, task_of_note};
use crate::state::Standing;
use crate::types::{Digest, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// The version that each path has, or `None` where it was removed.
pub type Files = BTreeMap<RelPath, Option<Version>>;

/// Why a handoff may not carry a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Objection {
    SpecialFile,
    BehindNonDirectory,
    LinkLeadsOut,
    OddNote,
    NotGoverned,
    NotTheTasks,
    Unrecorded,
}

/// Reads as the rest of a sentence about the file.
impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SpecialFile => "is not a plain file, a symlink or a directory",
            Self::BehindNonDirectory => "lies behind a symlink or a file",
            Self::LinkLeadsOut => "is a symlink that leads out of the workspace",
            Self::OddNote => "is not an ordinary note",
            Self::NotGoverned => "is not a governed path",
            Self::NotTheTasks => "was never changed under this task",
            Self::Unrecorded => "holds what no ledger records as having passed the gates",
        })
    }
}

/// Every device's record of one task's files.
pub struct Provenance<'a> {
    workspace: &'a Workspace,
    task: PlanId,
    /// All the plans that have stood for the task.
    lineage: Vec<PlanId>,
    chains: Chains<'a>,
    /// The hashes of the drift entries that an approver has adopted.
    adopted: HashSet<Digest>,
}

impl<'a> Provenance<'a> {
    pub fn open(workspace: &'a Workspace, standing: &Standing) -> Result<Self> {
        Ok(Self {
            workspace,
            task: standing.task(),
            lineage: workspace.context()?.state.lineage(standing.id()),
            chains: Chains::open(workspace)?,
            adopted: workspace.drift_lock.adoptions()?.drift.into_iter().collect(),
        })
    }

    /// Why `path` may not travel with this version, among `others`. The version's content must be
    /// in the store.
    pub fn objection(
        &mut self,
        path: &RelPath,
        version: Option<Version>,
        others: &Files,
    ) -> Result<Option<Objection>> {
        if path.is_root() || !version.is_none_or(is_plain) {
            return Ok(Some(Objection::SpecialFile));
        }
        let is_no_dir =
            |above: RelPath| others.get(&above).is_some_and(|it| !it.is_some_and(Version::is_dir));
        if version.is_some() && path.ancestors().skip(1).any(is_no_dir) {
            return Ok(Some(Objection::BehindNonDirectory));
        }
        let kind = version.map_or(FileType::RegularFile, |it| it.mode.kind());
        if kind.is_symlink()
            && let Some(target) = version.and_then(|it| it.content)
            && !stays_inside(path, &self.workspace.versions.read(&target)?)
        {
            return Ok(Some(Objection::LinkLeadsOut));
        }
        let policy = &self.workspace.context()?.state.policy;
        if task_of_note(path) == Some(self.task) {
            let is_odd = gate::require_plain_note(policy, path, kind).is_err();
            return Ok(is_odd.then_some(Objection::OddNote));
        }
        if matches!(policy.zone(path, kind.is_dir()), Zone::Free | Zone::Sealed)
            || path.is_in_git_dir()
        {
            return Ok(Some(Objection::NotGoverned));
        }
        self.objection_from_ledgers(path, version)
    }

    /// The task must have changed the path, and an entry with authority must have left this
    /// version.
    fn objection_from_ledgers(
        &mut self,
        path: &RelPath,
        version: Option<Version>,
    ) -> Result<Option<Objection>> {
        let mut is_the_tasks = false;
        let mut is_recorded = false;
        for line in self.chains.at(path)?.iter().flatten() {
            let entry = &line.entry;
            if line.late || entry.root.is_some() || entry.tool == Tool::Receive || entry.is_output()
            {
                continue;
            }
            let is_under_task = entry.plan_hash.is_some_and(|id| self.lineage.contains(&id));
            let has_authority =
                entry.landed() || entry.tool == Tool::Attest || self.adopted.contains(&line.hash);
            for step in entry.steps().filter(|step| step.path == *path) {
                is_the_tasks |= entry.landed() && is_under_task;
                is_recorded |= has_authority && same_in_git(step.after, version);
            }
        }
        if !is_the_tasks {
            return Ok(Some(Objection::NotTheTasks));
        }
        Ok((!is_recorded).then_some(Objection::Unrecorded))
    }

    /// Whether a change on another device left the path with this version.
    pub fn was_left_elsewhere(&mut self, path: &RelPath, version: Option<Version>) -> Result<bool> {
        let chains = self.chains.at(path)?;
        let theirs = chains.iter().skip(1).flatten().map(|line| &line.entry);
        let changes = theirs.filter(|entry| entry.landed() && entry.tool != Tool::Receive);
        let mut steps = changes.flat_map(|entry| entry.steps());
        Ok(steps.any(|step| step.path == *path && same_in_git(step.after, version)))
    }
}

/// Whether git would see no difference: it knows content and the executable bit, and no other mode.
pub fn same_in_git(a: Option<Version>, b: Option<Version>) -> bool {
    let in_git = |it: Version| (it.content, it.content.map(|_| it.mode.in_git()));
    a.map(in_git) == b.map(in_git)
}

/// Whether it is a file, a symlink or a directory, with no setuid, setgid or sticky bit.
fn is_plain(version: Version) -> bool {
    let kind = version.mode.kind();
    let fits_content = match version.content {
        Some(_) => kind.is_file() || kind.is_symlink(),
        None => kind.is_dir(),
    };
    fits_content && version.mode.0 & 0o7000 == 0
}

/// Whether a symlink's text stays inside the workspace. A session resolves a new link against the
/// tree; this cannot, since the tree that the link will be in does not exist yet.
fn stays_inside(link: &RelPath, target: &[u8]) -> bool {
    let target = Path::new(OsStr::from_bytes(target));
    let ups = target.components().take_while(|part| *part == Component::ParentDir).count();
    let mut rest = target.components().skip(ups);
    ups < link.names().count()
        && rest.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
