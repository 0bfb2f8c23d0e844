//! Turns the ledger's entries for a path into edges between its versions.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::reach::Edge;
use super::route::{Attested, Class, Route};
use super::search::Edges;
use crate::git::worktree::head_log;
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
    /// By commit, the former names of its files.
    renames: HashMap<String, BTreeMap<RelPath, Vec<RelPath>>>,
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
        Ok(Self {
            workspace,
            adopted,
            committed: adoptions.committed,
            chains,
            nested,
            renames: HashMap::new(),
        })
    }

    /// The edges that the changes to one path make.
    pub fn at(&mut self, path: &RelPath) -> Result<Edges<'a>> {
        self.under_names(std::slice::from_ref(path))
    }

    /// As `at`, with the changes that the file had under the names that it has lost in the history
    /// of `base`, if any. A rebase or a merge carries those over.
    pub fn across_renames(&mut self, path: &RelPath, base: &str) -> Result<Option<Edges<'a>>> {
        let renames = match self.renames.entry(base.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(head_log::former_names(&self.workspace.tree.via(), base)?)
            }
        };
        let Some(former) = renames.get(path) else { return Ok(None) };
        let former = former.iter().filter(|name| *name != path);
        let names: Vec<_> = [path].into_iter().chain(former).cloned().collect();
        self.under_names(&names).map(Some)
    }

    /// The edges of one file, whose present name is the first.
    fn under_names(&mut self, names: &[RelPath]) -> Result<Edges<'a>> {
        let context = self.workspace.context()?;
        let mut chains = vec![Vec::new(); self.nested.len()];
        for name in names {
            let found = self.chains.at(name)?.into_iter().zip(&self.nested);
            for (lines, (own, nested)) in chains.iter_mut().zip(found) {
                lines
                    .extend(own.into_iter().chain(nested.get(name).into_iter().flatten().cloned()));
            }
        }
        for lines in &mut chains {
            lines.sort_by_key(|ChainEntry { entry, .. }| {
                (entry.found_by().unwrap_or(entry.seq), entry.landed())
            });
        }
        let of_changes =
            chains.iter().flat_map(|lines| self.edges_of(&context.state, names, lines, &[]));
        let mut routes: Vec<_> = of_changes.map(|edge| edge.route).collect();
        routes.dedup_by(|a, b| (a.class, &a.plans) == (b.class, &b.plans));
        let mut chains: Vec<_> = chains
            .iter()
            .map(|lines| self.edges_of(&context.state, names, lines, &routes))
            .collect();
        chains.retain(|edges| !edges.is_empty());
        // An adopted commit has no place in the order, so it may come first or last.
        let committed = || {
            let steps = self.committed.iter().filter(|step| names.contains(&step.path));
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
        names: &[RelPath],
        chain: &[ChainEntry],
        routes: &[Route],
    ) -> Vec<Edge> {
        let is_ungated = |path: &RelPath| {
            state.policy.zone(path, false) == Zone::Free || GitFile::at(path, false).is_some()
        };
        let mut edges = Vec::<Edge>::new();
        for ChainEntry { hash, entry, late } in chain {
            let kind = entry.plan_hash.and_then(|id| state.plans.get(&id)).map(|it| it.plan().kind);
            let mut plans = entry.plan_hash.into_iter().collect();
            let class = match (entry.tool, kind) {
                (Tool::Drift, _) if self.adopted.contains(hash) => Class::Adopted,
                // A device can speak only for a path that it has changed, and for no more
                // authority.
                (Tool::Attest | Tool::Merge, _) => {
                    let said = entry.try_facts::<Attested>();
                    let Some(said) = said.filter(|_| entry.path.as_ref() == names.first()) else {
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
                _ if entry.is_output() => continue,
                (Tool::Receive, _) => continue,
                // What came from a trusted tree is no reason for a branch to have it as its own.
                _ if entry.is_trusted_move() => continue,
                (Tool::Revert, _) | (_, Some(Kind::Operator | Kind::Observe)) => Class::Operator,
                // The gates let anything into a free zone, and a commit is no place for that.
                (_, None) if names.iter().any(is_ungated) => continue,
                _ => Class::Planned,
            };
            let class = if *late && class != Class::Adopted { Class::Late } else { class };
            let route = Route { class, plans, private: entry.keyed };
            for step in entry.steps().filter(|step| names.contains(&entry.in_worktree(&step.path)))
            {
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
