//! Looking entries up in every device's chain at once.

use crate::ledger::{Chain, ChainName, Entry, Filter, Line, Mirror, Outcome, Tool};
use crate::state::{Standing, State};
use crate::types::{Digest, Result};
use crate::workspace::Workspace;

pub(crate) fn is_late(state: &State, (name, chain): (&ChainName, &Chain), entry: &Entry) -> bool {
    state.is_late_change(entry, |heads| chain.is_after(name, entry, heads))
}

/// An entry of any device's.
#[derive(Clone)]
pub struct Seen {
    pub hash: Digest,
    pub entry: Entry,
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
            own: Chain::open(&workspace.ledger_path())?,
            mirrors: workspace.mirrors()?,
        })
    }

    /// The matching entries of each chain, this device's first.
    pub fn find(&mut self, filter: &Filter) -> Result<Vec<Vec<Seen>>> {
        let law = self.workspace.law()?;
        let read = |lines: Vec<Line>, place| {
            let seen = |line: Line| {
                let entry = line.entry().ok()?;
                Some(Seen {
                    hash: Digest::of(&line.text),
                    late: is_late(&law.state, place, &entry),
                    entry,
                })
            };
            lines.into_iter().filter_map(seen).collect()
        };
        let (own, name) =
            (self.workspace.find(filter)?.collect::<Result<_, _>>()?, law.state.own_chain());
        let theirs: Vec<_> =
            self.mirrors.iter_mut().map(|it| it.find(filter)).collect::<Result<_, _>>()?;
        let theirs = theirs
            .into_iter()
            .zip(&self.mirrors)
            .map(|(lines, it)| read(lines, (&it.name, &it.chain)));
        Ok(std::iter::once(read(own, (&name, &self.own))).chain(theirs).collect())
    }

    /// Those that were not refused, at or below a path.
    pub fn at(&mut self, path: &crate::types::RelPath) -> Result<Vec<Vec<Seen>>> {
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
    device: &str,
    task: &Standing,
    id: Digest,
) -> Result<bool> {
    let (plans, tool) = (workspace.law()?.state.lineage(task.id()), Some(Tool::Checkpoint));
    let all = Chains::open(workspace)?.find(&Filter { plans, tool, ..Filter::default() })?;
    Ok(all.iter().flatten().any(|it| it.hash == id && it.entry.device == device))
}
