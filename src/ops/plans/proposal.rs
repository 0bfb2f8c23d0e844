//! Proposals: storing one that an agent has written in full, and finding out which still wait.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::approve::{self, Prepared};
use crate::gate;
use crate::history::PlanStatus;
use crate::ops::{Asked, Request};
use crate::plan::{self, Kind};
use crate::types::{Digest, Error, PlanId, RelPath, Result};
use crate::workspace::Workspace;

/// A proposal that waits for an approver.
#[derive(Serialize)]
pub struct Proposal {
    pub path: RelPath,
    /// The hash of the file as it was read.
    pub hash: PlanId,
    /// What would be signed, or what stands in the way.
    #[serde(flatten, serialize_with = "summary")]
    pub prepared: Result<Prepared>,
}

impl Proposal {
    /// Whether its file still holds what was read.
    pub fn is_current(&self, workspace: &Workspace) -> Result<bool> {
        Ok(read(workspace, &self.path)?.is_some_and(|bytes| PlanId::of(&bytes) == self.hash))
    }
}

/// The bytes of the proposal at `path`, if there is one.
pub fn read(workspace: &Workspace, path: &RelPath) -> Result<Option<Vec<u8>>> {
    let read = || workspace.tree.read(path, plan::MAX_BYTES as u64 + 1);
    Ok(gate::is_proposal(path).then(read).transpose()?.flatten())
}

fn summary<S: Serializer>(prepared: &Result<Prepared>, to: S) -> Result<S::Ok, S::Error> {
    match prepared {
        Ok(Prepared { plan, .. }) => json!({"purpose": plan.purpose, "scope": plan.scope}),
        Err(problem) => json!({"problem": problem.to_string()}),
    }
    .serialize(to)
}

/// The proposals' files that no approved plan was made from.
pub fn unapproved(workspace: &Workspace) -> Result<Vec<RelPath>> {
    let context = workspace.context()?;
    let waiting = workspace.plans.files()?.into_iter().filter(|(path, hash)| {
        gate::is_proposal(path) && approve::approved_as(&context.state, hash.0).is_none()
    });
    Ok(waiting.map(|(path, _)| path).collect())
}

/// Reads the [`unapproved`] proposals, and prepares each for signing.
pub fn waiting(workspace: &Workspace) -> Result<Vec<Proposal>> {
    unapproved(workspace)?.iter().filter_map(|path| at(workspace, path).transpose()).collect()
}

/// Reads the proposal at `path`, if there is one, and prepares it for signing.
pub fn at(workspace: &Workspace, path: &RelPath) -> Result<Option<Proposal>> {
    let Some(bytes) = read(workspace, path)? else { return Ok(None) };
    let prepared = approve::prepare(workspace, &path.to_string(), &bytes, Kind::Ordinary)
        .and_then(|prepared| prepared.written_at(workspace, path.clone()));
    Ok(Some(Proposal { path: path.clone(), hash: PlanId::of(&bytes), prepared }))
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
        for (file, _) in workspace.plans.files()?.into_iter().filter(|(_, hash)| *hash == id) {
            let is_own = !writer.confined
                || approve::proposer(workspace, file.clone())?.as_ref() == Some(&writer.session);
            path = path.or((is_own && gate::is_proposal(&file)).then_some(file));
        }
        let propose = || workspace.plans.propose(&writer, asked.caller, &plan::slug(&title), bytes);
        Ok(Submitted { path: path.map_or_else(propose, Ok)?, problem })
    }
}

/// Asks for the plan that a proposal has become, if it has been approved.
#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub path: RelPath,
}

impl Request for Approval {
    const NAME: &'static str = "plan approval";
    type Answer = Option<PlanStatus>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let path = &self.path;
        let bytes = read(asked.workspace, path)?.ok_or_else(|| {
            Error::input(format!("there is no proposal at {path}; it may have been turned down"))
        })?;
        let state = &asked.workspace.context()?.state;
        let plan = approve::approved_as(state, Digest::of(&bytes)).and_then(|id| state.current(id));
        plan.map(|standing| standing.require_active(Timestamp::now())).transpose()?;
        Ok(plan.map(PlanStatus::of))
    }
}
