//! How much a session may add to the store.

use std::sync::Arc;

use super::ledger_lock::Ledger;
use super::reserve::Reserve;
use crate::ledger::Versions;
use crate::types::{Code, Refusal, RelPath, Result};

pub struct Quota {
    pub reserve: Reserve,
    versions: Arc<Versions>,
    ledger: Arc<Ledger>,
}

impl Quota {
    pub fn new(reserve: Reserve, versions: &Arc<Versions>, ledger: &Arc<Ledger>) -> Self {
        Self { reserve, versions: versions.clone(), ledger: ledger.clone() }
    }

    /// Fails unless this session may begin work that adds `size` bytes to the store.
    pub fn require_room(&self, path: &RelPath, size: u64) -> Result<()> {
        self.require_within(size, self.limit()).map_err(|refusal| refusal.at(path))?;
        Ok(self.reserve.require_room_to_begin(size, self.ledger.added())?)
    }

    /// Fails unless this session may record a refusal. That has twice the limit, so that reaching
    /// the limit can itself be recorded.
    pub fn require_room_to_record(&self) -> Result<()> {
        self.require_within(0, self.limit().saturating_mul(2))?;
        Ok(self.reserve.require_room_to_finish(0)?)
    }

    fn limit(&self) -> u64 {
        self.ledger.known_context().state.policy.session_store_bytes
    }

    fn require_within(&self, size: u64, limit: u64) -> Result<(), Refusal> {
        if self.versions.added() + self.ledger.added() + size <= limit {
            return Ok(());
        }
        let reason =
            format!("A session may add {} MB to the store, and this would be more.", limit >> 20);
        let hint = "Start a new session, or raise `session_store_mb` with `kaizafs policy edit`.";
        Err(Refusal::new(Code::LimitExceeded, reason, hint))
    }
}
