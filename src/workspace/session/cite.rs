//! Citations, and putting a request to gates 1 to 3.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustix::fs::FileType;

use super::Session;
use super::view::is_hidden;
use crate::gate::{self, Act, Admission, Request};
use crate::ledger::{Entry, Tool};
use crate::types::{Code, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::{Caller, Workspace};

const SIDECAR: &[u8] = b".kaiza-plan";

/// The path that a sidecar of this name cites a plan for.
pub(super) fn sidecar_target(path: &RelPath) -> Option<RelPath> {
    let name = path.name().strip_suffix(SIDECAR).filter(|name| *name != b"." && *name != b"..")?;
    Some(path.parent().join(name))
}

impl Workspace {
    /// Makes or clears a citation that outlasts sessions.
    pub fn cite(&self, caller: &Caller, path: &RelPath, plan: Option<PlanId>) -> Result<()> {
        let mut locked = self.lock()?;
        if locked.law().state.citations.get(path) == plan.as_ref() {
            return Ok(());
        }
        let actor = Some(caller.actor());
        locked.append(&mut [Entry { plan_hash: plan, actor, ..Entry::at(Tool::Cite, path) }])
    }
}

impl Session {
    /// The plan that a citation's text names. Bad text is a refusal here, since a writer gets it.
    fn identify(&self, text: &[u8]) -> Result<PlanId> {
        match self.workspace.plan(&String::from_utf8_lossy(text)) {
            Err(Error::Input(bad)) => {
                let reason = format!("The citation cannot be used: {}.", bad.cause);
                Err(Refusal::new(Code::PlanNotFound, reason, bad.hint.unwrap_or_default()).into())
            }
            found => found.map(|standing| standing.id()),
        }
    }

    /// Cites the plan that `text` names for a path; with no text, clears the citation.
    pub fn cite(&self, caller: &Caller, path: &RelPath, text: Option<&[u8]>) -> Result<()> {
        self.attempt(caller, Tool::Cite, |entry| {
            entry.path = Some(path.clone());
            self.set_citation(caller, path, text).map(drop)
        })
    }

    pub(super) fn set_citation(
        &self,
        caller: &Caller,
        path: &RelPath,
        text: Option<&[u8]>,
    ) -> Result<Option<PlanId>> {
        let checked = || {
            gate::may_change_anything(self.writer.role)?;
            let Some(text) = text else { return Ok(None) };
            let law = self.workspace.law()?;
            gate::open_for_writes(&law)?;
            let id = self.identify(text)?;
            gate::usable(&law.state, &self.writer, id, Timestamp::now())?;
            Ok(Some(id))
        };
        let plan = checked().map_err(|error| match error {
            Error::Refused(refusal) => refusal.at(path).into(),
            other => other,
        })?;
        match (self.writer.confined, plan) {
            (false, _) => self.workspace.cite(caller, path, plan)?,
            (true, Some(plan)) => _ = self.citations.write().insert(path.clone(), plan),
            (true, None) => _ = self.citations.write().remove(path),
        }
        Ok(plan)
    }

    pub fn citations(&self) -> Result<BTreeMap<RelPath, PlanId>> {
        Ok(match self.writer.confined {
            true => self.citations.read().clone(),
            false => self.workspace.law()?.state.citations.clone(),
        })
    }

    /// The citations on a path and on each directory above it, nearest first.
    fn claims(
        &self,
        law: &gate::Law,
        path: &RelPath,
        kind: FileType,
    ) -> Vec<Result<PlanId, Refusal>> {
        let mut claims = Vec::new();
        for place in path.ancestors() {
            claims.extend(match self.writer.confined {
                true => self.citations.read().get(&place).copied().map(Ok),
                false => law.state.citations.get(&place).copied().map(Ok),
            });
            let beside = (place == *path && !place.is_root())
                .then(|| place.parent().join([place.name(), SIDECAR].concat()));
            let within = (place != *path || kind.is_dir()).then(|| place.join(SIDECAR));
            // Sidecars that were written through a mount are among the citations already.
            for sidecar in beside.into_iter().chain(within) {
                match self
                    .workspace
                    .tree
                    .read(&sidecar, 200)
                    .ok()
                    .flatten()
                    .map(|text| self.identify(&text))
                {
                    Some(Ok(id)) => claims.push(Ok(id)),
                    Some(Err(Error::Refused(refusal))) => {
                        let reason = format!("{sidecar}:1: {}", refusal.reason);
                        claims.push(Err(Refusal { reason, ..*refusal }));
                    }
                    Some(Err(_)) | None => {}
                }
            }
        }
        claims
    }

    /// Gates 1 to 3.
    pub fn admit(&self, path: &RelPath, kind: FileType, act: Act) -> Result<Admission> {
        if is_hidden(path) {
            let reason = "kaizafs keeps this name for itself.";
            return Err(Refusal::new(Code::Immutable, reason, "Choose another name.")
                .at(path)
                .into());
        }
        let (root, inner) = &self.split_at_worktree(path);
        let ask = |law: &gate::Law, citations: &[Result<PlanId, Refusal>]| {
            let damage = |cited| self.workspace.damage_for(&law.state, cited);
            let request = Request {
                root,
                path: inner,
                kind,
                act,
                citations,
                damage: &damage,
                now: Timestamp::now(),
            };
            gate::admit(law, &self.writer, &request)
        };
        let law = self.workspace.law()?;
        let citations = self.claims(&law, path, kind);
        let admission = match ask(&law, &citations) {
            // A command may be rewriting kaizafs's files just now. It holds the lock while it does.
            Err(refusal) if is_damage(refusal.code) => {
                let locked = self.workspace.lock()?;
                ask(&locked.law(), &citations)
            }
            answer => answer,
        }?;
        self.unless_drifted(&law, admission, path)
    }
}

fn is_damage(code: Code) -> bool {
    matches!(code, Code::GovernanceCorrupted | Code::PlanStatusMismatch | Code::BrokenPlanReference)
}
