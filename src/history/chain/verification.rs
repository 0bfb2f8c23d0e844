//! What `verify` finds.

use std::fmt;

use serde::Serialize;

use crate::types::{Digest, RelPath};

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub ok: bool,
    pub trust: Option<Digest>,
    pub entries: u64,
    pub seals: u64,
    /// How many other devices' chains there are. Their lines are counted with this one's.
    pub chains: usize,
    pub statements: u64,
    pub plans: usize,
    /// The changes whose authority was replayed.
    pub changes: u64,
    /// The changes that landed after the end of their plan, key or device, before that was known.
    pub late: u64,
    /// The changes that name a version which is missing or damaged.
    pub lost: u64,
    /// How often a damaged ledger has been replaced by a signed continuation.
    pub continuations: u64,
    /// The chain itself, a seal or a statement is at fault.
    pub broken: bool,
    /// The newest entries, which a running session has yet to seal.
    pub unsealed: u64,
    pub problems: Vec<Problem>,
    /// Copies of approved plans under other names in `docs/plans/`. They have no authority.
    pub duplicates: Vec<RelPath>,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    /// The other device's chain that it is in.
    pub chain: Option<String>,
    /// In the ledger, counted from 1.
    pub line: Option<u64>,
    pub cause: String,
}

impl Problem {
    pub fn new(line: Option<u64>, cause: impl ToString) -> Self {
        Self { chain: None, line, cause: cause.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(chain) = &self.chain {
            write!(f, "device {chain}'s ")?;
        }
        if let Some(line) = self.line {
            write!(f, "ledger line {line}: ")?;
        }
        f.write_str(&crate::types::printable(&self.cause))
    }
}

impl Verification {
    /// Adds a problem unless this is the workspace's id.
    pub fn require_trust(&mut self, id: Digest) {
        if self.trust != Some(id) {
            let cause = format!("the ledger is not that of workspace {id}");
            self.problems.push(Problem::new(None, cause));
            self.ok = false;
        }
    }
}
