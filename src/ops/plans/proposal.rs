//! Proposals: storing one that an agent has written in full, and finding out which still wait.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::approve::{self, Prepared};
use crate::gate;
use crate::history::PlanStatus;
use crate::ops::{Asked, Invocation, Request};
use crate::plan::{self, Kind};
use crate::types::{Digest, Error, InputError, PlanId, RelPath, Result, shown};
use crate::workspace::{ProposalFile, Workspace};

/// A proposal that waits for an approver.
#[derive(Serialize)]
pub struct Proposal {
    #[serde(flatten)]
    pub file: ProposalFile,
    /// What would be signed, or what stands in the way.
    #[serde(flatten, serialize_with = "summary")]
    pub prepared: Result<Prepared>,
}

impl Proposal {
    /// Prepares a proposal's file for signing.
    pub fn of(workspace: &Workspace, file: ProposalFile) -> Self {
        let prepared =
            approve::prepare(workspace, &file.path.to_string(), &file.bytes, Kind::Ordinary)
                .and_then(|prepared| prepared.written_as(workspace, &file));
        Self { file, prepared }
    }

    /// The same proposal's file as it is now. `None` if it has been withdrawn.
    pub fn read_again(&self, workspace: &Workspace) -> Result<Option<ProposalFile>> {
        Ok(workspace.plans.proposals()?.into_iter().find(|now| now.location == self.file.location))
    }
}

fn summary<S: Serializer>(prepared: &Result<Prepared>, to: S) -> Result<S::Ok, S::Error> {
    match prepared {
        Ok(Prepared { plan, adds, .. }) => {
            json!({"purpose": plan.purpose, "scope": plan.scope, "reach": plan.reach, "adds": adds})
        }
        Err(problem) => json!({"problem": problem.to_string()}),
    }
    .serialize(to)
}

/// The proposals' files, in every worktree, that have been neither granted nor rejected.
pub fn unanswered(workspace: &Workspace) -> Result<Vec<ProposalFile>> {
    let context = workspace.context()?;
    let mut unanswered = Vec::new();
    for file in workspace.plans.proposals()? {
        if !context.state.rejections.contains_key(&file.hash.0)
            && approve::granted_by(workspace, &file.bytes)?.is_none()
        {
            unanswered.push(file);
        }
    }
    Ok(unanswered)
}

/// The paths of the [`unanswered`] proposals in this worktree.
pub fn unapproved(workspace: &Workspace) -> Result<Vec<RelPath>> {
    let here = workspace.site.worktree_name();
    let files = unanswered(workspace)?.into_iter().filter(|file| file.worktree == here);
    Ok(files.map(|file| file.path).collect())
}

/// Prepares each of the [`unanswered`] proposals for signing.
pub fn waiting(workspace: &Workspace) -> Result<Vec<Proposal>> {
    Ok(unanswered(workspace)?.into_iter().map(|file| Proposal::of(workspace, file)).collect())
}

/// The waiting proposal that a path leads to, or the one that has that path in another worktree.
pub fn find(invocation: &Invocation, name: &Path) -> Result<Proposal> {
    let workspace = invocation.workspace()?;
    let mut files = unanswered(workspace)?;
    match approve::proposal_named(invocation, name)? {
        Some(named) => files.retain(|file| file.location == named.location),
        None => files.retain(|file| file.path.as_path() == name),
    }
    let fault = |cause: &str, hint: &str| InputError::new(cause).in_file(name.display()).hint(hint);
    match (files.pop(), files.pop()) {
        (Some(file), None) => Ok(Proposal::of(workspace, file)),
        (Some(one), Some(_)) => {
            let hint = format!("Give its whole path, such as {}.", shown(&one.location));
            Err(fault("several worktrees have such a proposal", &hint).into())
        }
        (None, _) => Err(fault("no such proposal waits", "See `kaizafs review --list`.").into()),
    }
}

/// Stores a text as a proposal. Submitting it again gives the same file.
#[derive(Serialize, Deserialize)]
pub struct Submit {
    pub text: String,
    /// Store it even if it cannot be approved as it is.
    pub unfinished: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Submitted {
    pub path: RelPath,
    /// What stands in the way of approving it.
    pub problem: Option<String>,
}

impl Request for Submit {
    const NAME: &'static str = "plan submit";
    type Answer = Submitted;

    fn answer(self, asked: &Asked) -> Result<Submitted> {
        let workspace = asked.workspace;
        let writer = asked.writer();
        let bytes = self.text.as_bytes();
        if !writer.role.may_propose() {
            return Err(gate::role_violation(writer.role, "propose plans").into());
        }
        let (title, problem) = match approve::prepare(workspace, "the plan", bytes, Kind::Ordinary)
        {
            Ok(prepared) => (prepared.plan.purpose, None),
            Err(problem) if self.unfinished && bytes.len() <= plan::MAX_BYTES => {
                let title = self.text.lines().find(|line| line.contains(char::is_alphanumeric));
                (title.unwrap_or_default().to_owned(), Some(problem.to_string()))
            }
            Err(problem) => return Err(problem),
        };
        // A run can use only what it proposed itself, so another session's copy does not count.
        let id = PlanId::of(bytes);
        let mut path = None;
        let here = workspace.site.worktree_name();
        for file in workspace.plans.proposals()? {
            if file.hash == id
                && file.worktree == here
                && (!writer.confined
                    || approve::proposer(workspace, &file)?.as_ref() == Some(&writer.session))
            {
                path.get_or_insert(file.path);
            }
        }
        let propose = || workspace.plans.propose(&writer, asked.caller, &plan::slug(&title), bytes);
        Ok(Submitted { path: path.map_or_else(propose, Ok)?, problem })
    }
}

/// Asks what has become of a proposal.
#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub path: RelPath,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Waiting,
    Approved(Box<PlanStatus>),
    Rejected { reason: Option<String> },
}

impl Request for Approval {
    const NAME: &'static str = "plan approval";
    type Answer = Answer;

    fn answer(self, asked: &Asked) -> Result<Answer> {
        let workspace = asked.workspace;
        let path = &self.path;
        let read = || workspace.tree.read(path, plan::MAX_BYTES as u64 + 1);
        let bytes = gate::is_proposal(path).then(read).transpose()?.flatten().ok_or_else(|| {
            Error::input(format!("there is no proposal at {path}; it may have been turned down"))
        })?;
        let granted = approve::granted_by(workspace, &bytes)?;
        let state = &workspace.context()?.state;
        if let Some(standing) = granted.and_then(|id| state.current(id)) {
            standing.require_active(Timestamp::now())?;
            return Ok(Answer::Approved(Box::new(PlanStatus::of(standing))));
        }
        Ok(match state.rejections.get(&Digest::of(&bytes)) {
            Some(rejection) => Answer::Rejected { reason: rejection.reason.clone() },
            None => Answer::Waiting,
        })
    }
}
