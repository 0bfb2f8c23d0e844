//! Citations: which plan a session names for which paths.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use rustix::fs::FileType;

use crate::gate::{self, Writer};
use crate::types::{Code, Error, PlanId, Refusal, RelPath, Result};
use crate::workspace::threads::health::OrLog;
use crate::workspace::{Caller, Workspace};

const SIDECAR: &[u8] = b".kaiza-plan";

/// The path that a sidecar of this name cites a plan for.
pub fn sidecar_target(path: &RelPath) -> Option<RelPath> {
    let name = path.name().strip_suffix(SIDECAR).filter(|name| *name != b"." && *name != b"..")?;
    Some(path.parent().join(name))
}

/// Sets and finds the citations that apply to a session.
pub struct Citations {
    workspace: Arc<Workspace>,
    writer: Writer,
    /// A run's citations, which end with it. A mount's are in the ledger.
    own: RwLock<BTreeMap<RelPath, PlanId>>,
}

impl Citations {
    pub(super) fn new(workspace: Arc<Workspace>, writer: Writer) -> Self {
        Self { workspace, writer, own: RwLock::default() }
    }

    /// The plan that a citation's text names. Bad text is a refusal here, since a writer gets it.
    fn identify(&self, text: &[u8]) -> Result<PlanId> {
        match self.workspace.plans.named(&String::from_utf8_lossy(text)) {
            Err(Error::Input(bad)) => {
                let reason = format!("The citation cannot be used: {}.", bad.cause);
                Err(Refusal::new(Code::PlanNotFound, reason, bad.hint.unwrap_or_default()).into())
            }
            found => found.map(|standing| standing.id()),
        }
    }

    /// Cites the plan that `text` names for a path, and returns it. No text clears the citation.
    pub fn set(
        &self,
        caller: &Caller,
        path: &RelPath,
        text: Option<&[u8]>,
    ) -> Result<Option<PlanId>> {
        let checked = || {
            gate::may_change_anything(self.writer.role)?;
            let Some(text) = text else { return Ok(None) };
            let context = self.workspace.context()?;
            gate::open_for_writes(&context)?;
            let id = self.identify(text)?;
            gate::usable(&context.state, &self.writer, id, Timestamp::now())?;
            Ok(Some(id))
        };
        let plan = checked().map_err(|error| match error {
            Error::Refused(refusal) => refusal.at(path).into(),
            other => other,
        })?;
        match (self.writer.confined, plan) {
            (false, _) => self.workspace.recorder.cite(caller, path, plan)?,
            (true, Some(plan)) => _ = self.own.write().insert(path.clone(), plan),
            (true, None) => _ = self.own.write().remove(path),
        }
        Ok(plan)
    }

    pub fn all(&self) -> Result<BTreeMap<RelPath, PlanId>> {
        if self.writer.confined {
            return Ok(self.own.read().clone());
        }
        Ok(self.workspace.context()?.state.citations.clone())
    }

    /// The citations on a path and on each directory above it, nearest first.
    pub(super) fn on(
        &self,
        context: &gate::GateContext,
        path: &RelPath,
        kind: FileType,
    ) -> Vec<Result<PlanId, Refusal>> {
        let mut claims = Vec::new();
        for place in path.ancestors() {
            claims.extend(if self.writer.confined {
                self.own.read().get(&place).copied().map(Ok)
            } else {
                context.state.citations.get(&place).copied().map(Ok)
            });
            let beside = (place == *path && !place.is_root())
                .then(|| place.parent().join([place.name(), SIDECAR].concat()));
            let within = (place != *path || kind.is_dir()).then(|| place.join(SIDECAR));
            // Sidecars that were written through a mount are among the citations already.
            for sidecar in beside.into_iter().chain(within) {
                let text =
                    self.workspace.tree.read(&sidecar, 200).or_log(format_args!("read {sidecar}"));
                match text.flatten().map(|text| self.identify(&text)) {
                    Some(Ok(id)) => claims.push(Ok(id)),
                    Some(Err(Error::Refused(refusal))) => {
                        let reason = format!("{sidecar}:1: {}", refusal.reason);
                        claims.push(Err(Refusal { reason, ..*refusal }));
                    }
                    Some(Err(error)) => log::debug!("cannot use {sidecar}: {error}"),
                    None => {}
                }
            }
        }
        claims
    }
}
