//! Which files a handoff may carry. The device that gives and the one that takes ask the same.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};

use crate::history::{Chains, Seen};
use crate::ledger::{Tool, Version};
use crate::policy::{Zone, task_of_note};
use crate::state::Standing;
use crate::types::{Digest, RelPath, Result};
use crate::workspace::Workspace;

pub type Files = BTreeMap<RelPath, Option<Version>>;

pub const UNRECORDED: &str = "holds what no ledger records as having passed the gates";

/// As far as git can tell.
pub fn is_alike(a: Option<Version>, b: Option<Version>) -> bool {
    let seen = |it: Version| (it.content, it.content.map(|_| it.mode.in_git()));
    a.map(seen) == b.map(seen)
}

fn stays_inside(link: &RelPath, target: &[u8]) -> bool {
    let target = Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(target));
    let ups = target.components().take_while(|part| *part == Component::ParentDir).count();
    let mut rest = target.components().skip(ups);
    ups < link.names().count()
        && rest.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Whether a change on another device left the path with this version.
pub fn was_left_elsewhere(
    workspace: &Workspace,
    path: &RelPath,
    version: Option<Version>,
) -> Result<bool> {
    let theirs = Chains::open(workspace)?.at(path)?.into_iter().skip(1).flatten();
    let changes = theirs.filter(|it| it.entry.landed() && it.entry.tool != Tool::Receive);
    let mut steps = changes.flat_map(|it| it.entry.steps().collect::<Vec<_>>());
    Ok(steps.any(|step| step.path == *path && is_alike(step.after, version)))
}

/// The first file that is not the task's own recorded work, and why. Their content is in the store.
pub fn objection(
    workspace: &Workspace,
    standing: &Standing,
    files: &Files,
) -> Result<Option<(RelPath, &'static str)>> {
    let (law, mut chains) = (workspace.law()?, Chains::open(workspace)?);
    let lineage = law.state.lineage(standing.id());
    let adopted: HashSet<Digest> = workspace.adoptions()?.drift.into_iter().collect();
    for (path, version) in files {
        let kind = version.map(|it| it.mode.kind());
        let is_formed = version.is_none_or(|it| {
            let kind = it.mode.kind();
            it.mode.0 & 0o7000 == 0
                && if it.content.is_some() {
                    kind.is_file() || kind.is_symlink()
                } else {
                    kind.is_dir()
                }
        });
        let is_no_dir =
            |above: RelPath| files.get(&above).is_some_and(|it| !it.is_some_and(Version::is_dir));
        let link =
            version.and_then(|it| it.content).filter(|_| kind.is_some_and(|it| it.is_symlink()));
        let target = link.map(|digest| workspace.versions.read(&digest)).transpose()?;
        let zone = law.state.policy.zone(path, kind.is_some_and(|it| it.is_dir()));

        let why = if !is_formed || path.is_root() {
            "is not a plain file, a symlink or a directory"
        } else if version.is_some() && path.ancestors().skip(1).any(is_no_dir) {
            "lies behind a symlink or a file"
        } else if target.is_some_and(|target| !stays_inside(path, &target)) {
            "is a symlink that leads out of the workspace"
        } else if task_of_note(path) == Some(standing.task()) {
            if crate::gate::require_plain_note(
                &law.state.policy,
                path,
                kind.unwrap_or(rustix::fs::FileType::RegularFile),
            )
            .is_ok()
            {
                continue;
            }
            "is not an ordinary note"
        } else if matches!(zone, Zone::Free | Zone::Sealed) || path.is_gits() {
            "is not a governed path"
        } else {
            let all = chains.at(path)?;
            let counts =
                |it: &&Seen| !it.late && it.entry.root.is_none() && it.entry.tool != Tool::Receive;
            let steps =
                |it: &Seen| it.entry.steps().filter(|step| step.path == *path).collect::<Vec<_>>();
            let is_the_tasks = |it: &Seen| {
                it.entry.landed()
                    && it.entry.plan_hash.is_some_and(|id| lineage.contains(&id))
                    && !steps(it).is_empty()
            };
            let leaves_it = |it: &Seen| {
                (it.entry.landed() || it.entry.tool == Tool::Attest || adopted.contains(&it.hash))
                    && steps(it).iter().any(|step| is_alike(step.after, *version))
            };
            let entries = || all.iter().flatten().filter(counts);
            match entries().any(is_the_tasks) {
                false => "was never changed under this task",
                true if !entries().any(leaves_it) => UNRECORDED,
                true => continue,
            }
        };
        return Ok(Some((path.clone(), why)));
    }
    Ok(None)
}
