//! Reading and verifying the ledger as requests, for an agent that cannot reach the store.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::history;
use crate::ledger::{Entry, Filter, Outcome};
use crate::ops::{Asked, Request, plans};
use crate::types::{Context, Error, RelPath, Result};

const MOST_ENTRIES: usize = 1000;

/// Asks for the newest matching entries, oldest first.
#[derive(Serialize, Deserialize)]
pub struct Log {
    pub plan: Option<String>,
    pub path: Option<RelPath>,
    pub result: Option<Outcome>,
    pub before_seq: Option<u64>,
    pub last: usize,
}

impl Request for Log {
    const NAME: &'static str = "audit log";
    type Answer = Vec<Entry>;

    fn answer(self, asked: &Asked) -> Result<Vec<Entry>> {
        let Self { plan, path, result, before_seq, last } = self;
        if last > MOST_ENTRIES {
            return Err(Error::input(format!("at most {MOST_ENTRIES} entries are given at once")));
        }
        let plans = plans::lineage(asked.workspace, plan.as_deref())?;
        let last = Some(last);
        asked.workspace.query.entries(&Filter {
            plans,
            path,
            result,
            before_seq,
            last,
            ..Filter::default()
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Verify;

impl Request for Verify {
    const NAME: &'static str = "audit verify";
    /// What `verify --json` prints.
    type Answer = Value;

    fn answer(self, asked: &Asked) -> Result<Value> {
        serde_json::to_value(history::verify(asked.workspace)?).context("cannot encode the answer")
    }
}
