//! Turns the ledger's entries for a path into edges between its versions.

use std::collections::{HashMap, HashSet};

use super::reach::Edge;
use super::route::{Attested, Class, Route};
use super::search::Edges;
use crate::history::Chains;
use crate::history::chain::query::ChainEntry;
use crate::ledger::{ChangeFacts, DriftFacts, Filter, Outcome, Step, Tool, Version};
use crate::plan::Kind;
use crate::policy::{GitFile, Zone};
use crate::state::State;
use crate::types::{AnyDigest, Digest, RelPath, Result};
use crate::workspace::Workspace;

/// Every device's changes that have authority.
pub struct RecordedChanges<'a> {
    workspace: &'a Workspace,
    /// The hashes of the drift entries that an approver has adopted.
    adopted: HashSet<Digest>,
    /// The steps of commits that an approver has adopted.
    committed: Vec<Step>,
    pub chains: Chains<'a>,
    /// Of each chain, the lines from nested worktrees, by their path within those.
    nested: Vec<HashMap<RelPath, Vec<ChainEntry>>>,
}

/// A version as git sees it: no directories, and only the executable bit of the mode.
fn in_git(version: Option<Version>) -> Option<Version> {
    version.filter(|it| it.content.is_some()).map(|it| Version { mode: it.mode.in_git(), ..it })
}

impl<'a> RecordedChanges<'a> {
    pub fn new(workspace: &'a Workspace) -> Result<Self> {
        let adoptions = workspace.drift_lock.adoptions()?;
        let mut chains = Chains::open(workspace)?;
        let by_path = |lines: Vec<ChainEntry>| {
            let mut nested = HashMap::<_, Vec<_>>::new();
            for line in lines {
                for step in line.entry.steps() {
                    nested
                        .entry(line.entry.in_worktree(&step.path))
                        .or_default()
                        .push(line.clone());
                }
            }
            nested
        };
        let filter = Filter { nested: true, result: Some(Outcome::Ok), ..Filter::default() };
        let nested = chains.find(&filter)?.into_iter().map(by_path).collect();
        let adopted = adoptions.drift.into_iter().collect();
        Ok(Self { workspace, adopted, committed: adoptions.committed, chains, nested })
    }

    /// The edges that the changes to one path make.
    pub fn at(&mut self, path: &RelPath) -> Result<Edges<'a>> {
        let context = self.workspace.context()?;
        let mut chains = Vec::new();
        for (mut lines, nested) in self.chains.at(path)?.into_iter().zip(&self.nested) {
            lines.extend(nested.get(path).into_iter().flatten().cloned());
            lines.sort_by_key(|ChainEntry { entry, .. }| {
                (entry.found_by().unwrap_or(entry.seq), entry.landed())
            });
            chains.push(lines);
        }
        let of_changes =
            chains.iter().flat_map(|lines| self.edges_of(&context.state, path, lines, &[]));
        let mut routes: Vec<_> = of_changes.map(|edge| edge.route).collect();
        routes.dedup_by(|a, b| (a.class, &a.plans) == (b.class, &b.plans));
        let mut chains: Vec<_> = chains
            .iter()
            .map(|lines| self.edges_of(&context.state, path, lines, &routes))
            .collect();
        chains.retain(|edges| !edges.is_empty());
        // An adopted commit has no place in the order, so it may come first or last.
        let committed = || {
            let steps = self.committed.iter().filter(|step| step.path == *path);
            steps.map(|step| Edge {
                from: Some(step.before),
                to: step.after,
                route: Route::of(Class::Adopted),
            })
        };
        match &mut chains[..] {
            [only] => *only = committed().chain(only.drain(..)).chain(committed()).collect(),
            _ => chains.extend(committed().map(|edge| vec![edge])),
        }
        Ok(Edges { workspace: self.workspace, chains })
    }

    /// The edges of one chain. `routes` are those of every device's changes to the path, and limit
    /// what an `attest` entry can claim.
    fn edges_of(
        &self,
        state: &State,
        path: &RelPath,
        chain: &[ChainEntry],
        routes: &[Route],
    ) -> Vec<Edge> {
        let mut edges = Vec::<Edge>::new();
        for ChainEntry { hash, entry, late } in chain {
            let kind = entry.plan_hash.and_then(|id| state.plans.get(&id)).map(|it| it.plan().kind);
            let mut plans = entry.plan_hash.into_iter().collect();
            let class = match (entry.tool, kind) {
                (Tool::Drift, _) if self.adopted.contains(hash) => Class::Adopted,
                // A device can speak only for a path that it has changed, and for no more
                // authority.
                (Tool::Attest, _) => {
                    let said = entry.try_facts::<Attested>();
                    let Some(said) = said.filter(|_| entry.path.as_ref() == Some(path)) else {
                        continue;
                    };
                    let best = routes.iter().map(|route| route.class).min();
                    let Some(best) = best.filter(|_| chain.iter().any(|it| it.entry.landed()))
                    else {
                        continue;
                    };
                    plans = said.plans;
                    plans.retain(|plan| routes.iter().any(|route| route.plans.contains(plan)));
                    said.class.max(best)
                }
                _ if !entry.landed() || entry.facts::<ChangeFacts>().checkout => continue,
                (Tool::Receive, _) => continue,
                (Tool::Revert, _) | (_, Some(Kind::Operator | Kind::Observe)) => Class::Operator,
                // The gates let anything into a free zone, and a commit is no place for that.
                (_, None) if state.policy.zone(path, false) == Zone::Free => continue,
                (_, None) if GitFile::at(path, false).is_some() => continue,
                _ => Class::Planned,
            };
            let class = if *late && class != Class::Adopted { Class::Late } else { class };
            let route = Route { class, plans, private: entry.keyed };
            for step in entry.steps().filter(|step| entry.in_worktree(&step.path) == *path) {
                let from =
                    (!entry.facts::<DriftFacts>().first_seen).then(|| self.plain(step.before));
                edges.push(Edge { from, to: self.plain(step.after), route: route.clone() });
            }
        }
        edges
    }

    /// A version as git sees it, with its plain hash in place of a keyed one where the store still
    /// has that.
    fn plain(&self, version: Option<Version>) -> Option<Version> {
        let versions = &self.workspace.versions;
        let plain = |hash| versions.plain(hash).map_or(hash, AnyDigest::from);
        in_git(version).map(|it| Version { content: it.content.map(plain), ..it })
    }
}
