//! Looking entries up in every device's chain at once.

use crate::ledger::{Chain, ChainName, Entry, Filter, Line, Mirror, Outcome, Tool};
use crate::state::{Standing, State};
use crate::types::{DeviceId, Digest, RelPath, Result};
use crate::workspace::Workspace;

/// Whether the change landed after its plan, key or device had ended elsewhere.
pub fn is_late(state: &State, name: &ChainName, chain: &Chain, entry: &Entry) -> bool {
    state.is_late_change(entry, |heads| chain.is_after(name, entry, heads))
}

/// An entry from any device's chain.
#[derive(Clone)]
pub struct ChainEntry {
    /// The hash of its line.
    pub hash: Digest,
    pub entry: Entry,
    /// It landed after its plan, key or device had ended elsewhere.
    pub late: bool,
}

/// Reads every chain in the store.
pub struct Chains<'a> {
    workspace: &'a Workspace,
    own: Chain,
    mirrors: Vec<Mirror>,
}

impl<'a> Chains<'a> {
    pub fn open(workspace: &'a Workspace) -> Result<Self> {
        Ok(Self {
            workspace,
            own: Chain::open(&workspace.ledger.path())?,
            mirrors: workspace.mirrors.all()?,
        })
    }

    /// The matching entries of each chain, this device's first.
    pub fn find(&mut self, filter: &Filter) -> Result<Vec<Vec<ChainEntry>>> {
        let state = &self.workspace.context()?.state;
        let lines = self.workspace.query.find(filter)?.collect::<Result<_, _>>()?;
        let mut chains = vec![parse(state, &state.own_chain(), &self.own, lines)];
        for mirror in &mut self.mirrors {
            let lines = mirror.find(filter)?;
            chains.push(parse(state, &mirror.name, &mirror.chain, lines));
        }
        Ok(chains)
    }

    /// The entries at or below a path that were not refused.
    pub fn at(&mut self, path: &RelPath) -> Result<Vec<Vec<ChainEntry>>> {
        self.find(&Filter {
            path: Some(path.clone()),
            result: Some(Outcome::Ok),
            ..Filter::default()
        })
    }

    /// Whether the store has the chain with this name as far as this line.
    pub fn reaches(&self, name: &ChainName, seq: u64) -> bool {
        name.device == self.workspace.device().device_id()
            || self.mirrors.iter().any(|mirror| mirror.name == *name && mirror.head.seq >= seq)
    }
}

/// Whether a device's chain has this checkpoint of a task.
pub fn has_checkpoint(
    workspace: &Workspace,
    device: &DeviceId,
    task: &Standing,
    id: Digest,
) -> Result<bool> {
    let plans = workspace.context()?.state.lineage(task.id());
    let tool = Some(Tool::Checkpoint);
    let all = Chains::open(workspace)?.find(&Filter { plans, tool, ..Filter::default() })?;
    Ok(all.iter().flatten().any(|it| it.hash == id && it.entry.device == *device))
}

/// Parses lines of one chain. A damaged line is left out; `verify` reports it.
fn parse(state: &State, name: &ChainName, chain: &Chain, lines: Vec<Line>) -> Vec<ChainEntry> {
    let parse = |line: Line| {
        let entry = line.entry().inspect_err(|cause| log::debug!("chain {name}: {cause}")).ok()?;
        let late = is_late(state, name, chain, &entry);
        Some(ChainEntry { hash: Digest::of(&line.text), entry, late })
    };
    lines.into_iter().filter_map(parse).collect()
}
