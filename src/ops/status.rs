//! How the workspace stands.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plans::{self, proposal};
use super::{Asked, Request, review};
use crate::history::{self, Counts, PlanStatus, Task};
use crate::ledger::Launch;
use crate::state;
use crate::types::{Digest, Protection, RelPath, Result, SessionId, WorktreeName, shown};
use crate::workspace::{Mounted, ProposalFile, Workspace};

#[derive(Serialize, Deserialize)]
pub struct Ask;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub workspace: String,
    /// The workspace's id. Absent before bootstrap.
    pub trust: Option<Digest>,
    pub store: String,
    pub ledger: String,
    /// Inside a mount, that mount's. Elsewhere, the weakest of the running sessions'.
    pub protection: Protection,
    /// The session in whose mount this was asked.
    pub session: Option<SessionId>,
    /// The linked worktree in which this was asked.
    #[serde(default)]
    pub worktree: Option<WorktreeName>,
    /// Those of every worktree.
    pub sessions: Vec<Running>,
    /// The root of each linked worktree. Inside a run, none are told.
    #[serde(default)]
    pub worktrees: BTreeMap<WorktreeName, String>,
    pub entries: u64,
    /// Those that are active.
    pub plans: Vec<PlanStatus>,
    /// Those that are open, with their progress.
    pub tasks: Vec<Task>,
    /// Those that wait for an approver in this worktree.
    pub proposals: Vec<RelPath>,
    /// Those that wait in the others, each by its whole path.
    #[serde(default)]
    pub proposals_elsewhere: Vec<String>,
    /// How many changes wait for review. Absent where the ledger is too damaged to tell.
    pub waiting: Option<usize>,
    pub counts: Counts,
    /// Swap and backup files that only mounts show.
    #[serde(rename = "held")]
    pub swap_files: Vec<RelPath>,
    /// What stops writes until `kaizafs recover`.
    pub problems: Vec<String>,
    /// Background work that is failing, and journals that could not be replayed.
    #[serde(default)]
    pub failures: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Running {
    pub id: SessionId,
    pub pid: u32,
    #[serde(default)]
    pub worktree: Option<WorktreeName>,
    #[serde(flatten)]
    pub mounted: Mounted,
}

/// The sessions of other processes.
pub fn running(workspace: &Workspace) -> Result<Vec<Running>> {
    let others =
        workspace.peers.list()?.into_iter().filter(|peer| !peer.dead).map(|peer| peer.about);
    let sessions = others.filter_map(|about| {
        Some(Running {
            mounted: about.mounted?,
            id: about.id,
            pid: about.pid,
            worktree: about.worktree,
        })
    });
    Ok(sessions.collect())
}

/// What is failing in this process, in any running session, or in replaying a killed one.
fn failures(workspace: &Workspace) -> Result<Vec<String>> {
    let mut failures = workspace.health.failures();
    for peer in
        workspace.peers.list()?.iter().filter(|peer| !peer.dead && peer.about.mounted.is_some())
    {
        let own =
            peer.failures().unwrap_or_else(|cause| vec![format!("it does not answer: {cause}")]);
        failures.extend(own.iter().map(|failure| format!("session {}: {failure}", peer.about.id)));
    }
    failures.extend(workspace.replay().damaged_journals()?.iter().map(|journal| {
        format!(
            "{} cannot be replayed, and may hold a save; remove it once you have looked",
            shown(journal)
        )
    }));
    Ok(failures)
}

impl Request for Ask {
    const NAME: &'static str = "status";
    type Answer = Status;

    fn answer(self, asked: &Asked) -> Result<Status> {
        let workspace = asked.workspace;
        let (context, head, damage) = workspace
            .ledger
            .lock()
            .map(|locked| (locked.context(), locked.head(), workspace.managed.damage(&locked)))?;
        let own = asked.session.map(|session| Running {
            id: workspace.id().clone(),
            pid: std::process::id(),
            worktree: workspace.site.worktree_name(),
            mounted: session.mounted.clone(),
        });
        let mut sessions: Vec<_> = own.into_iter().chain(running(workspace)?).collect();
        sessions.retain(|it| !matches!(it.mounted.launch, Some(Launch::Guard(_))));
        let sites =
            if asked.session.is_some() { Vec::new() } else { workspace.site.worktrees()? };
        let roots =
            sites.iter().filter_map(|site| Some((site.worktree_name()?, shown(&site.root))));
        let weakest = sessions.iter().map(|running| running.mounted.protection).min();

        let is_here = |file: &ProposalFile| file.worktree == workspace.site.worktree_name();
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            proposal::unanswered(workspace)?.into_iter().partition(is_here);
        let mut plans = plans::List.answer(asked)?;
        plans.retain(|plan| plan.status == state::Status::Active);
        Ok(Status {
            workspace: shown(&workspace.site.root),
            trust: context.state.trust.map(|trust| trust.workspace),
            store: shown(workspace.store().dir()),
            ledger: shown(&workspace.ledger.path()),
            protection: asked
                .session
                .map(|session| session.mounted.protection)
                .or(weakest)
                .unwrap_or_default(),
            session: asked.session.map(|_| workspace.id().clone()),
            worktree: workspace.site.worktree_name(),
            worktrees: roots.collect(),
            entries: head.seq,
            swap_files: crate::workspace::mount_only_files(workspace)?,
            proposals: here.into_iter().map(|file| file.path).collect(),
            proposals_elsewhere: elsewhere.iter().map(|file| shown(&file.location)).collect(),
            waiting: review::pending(workspace).ok().map(|items| items.len()),
            counts: history::counts(workspace)?,
            problems: context
                .fault
                .iter()
                .map(|fault| fault.reason.clone())
                .chain(damage.iter().map(|it| it.to_string()))
                .collect(),
            failures: failures(workspace)?,
            tasks: super::task::all(workspace)?,
            sessions,
            plans,
        })
    }
}
