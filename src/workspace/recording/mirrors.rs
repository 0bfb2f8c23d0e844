//! What the store has of other devices.

use std::io;

use super::ledger_lock::Ledger;
use super::query::Query;
use crate::ledger::{ChainName, Filter, Head, Heads, Line, Mirror, write_atomically};
use crate::types::{DeviceId, IdPrefix, InputError, Result};
use crate::workspace::storage::Storage;
use std::sync::Arc;

/// The copies of other devices' chains, and the remote that they come from.
pub struct Mirrors {
    storage: Arc<Storage>,
    ledger: Arc<Ledger>,
    query: Arc<Query>,
}

impl Mirrors {
    pub(in crate::workspace) fn new(
        storage: &Arc<Storage>,
        ledger: &Arc<Ledger>,
        query: &Arc<Query>,
    ) -> Self {
        Self { storage: storage.clone(), ledger: ledger.clone(), query: query.clone() }
    }

    pub fn usual_remote(&self) -> Option<String> {
        std::fs::read_to_string(self.storage.store().remote_name_file()).ok()
    }

    pub fn set_usual_remote(&self, remote: &str) -> Result<()> {
        Ok(write_atomically(&self.storage.store().remote_name_file(), remote.as_bytes())?)
    }

    /// Whether it has ever been synced.
    pub fn is_shared(&self) -> bool {
        self.usual_remote().is_some()
    }

    /// Opens the copy of a chain, or makes an empty one.
    pub fn open(&self, name: &ChainName) -> Result<Mirror> {
        let _locked = self.ledger.lock()?;
        Ok(self.storage.store().mirror(name)?)
    }

    pub fn all(&self) -> Result<Vec<Mirror>> {
        let names = self.storage.store().mirror_names();
        let _locked = (!names.is_empty()).then(|| self.ledger.lock()).transpose()?;
        Ok(names.iter().map(|name| self.storage.store().mirror(name)).collect::<Result<_, _>>()?)
    }

    /// As `Query::find`, for the device whose id starts with `text`, or else for this one.
    pub fn find_of(
        &self,
        text: Option<&str>,
        filter: &Filter,
    ) -> Result<Box<dyn Iterator<Item = io::Result<Line>> + '_>> {
        let prefix = text.and_then(IdPrefix::parse);
        let is_named = |device: &DeviceId| prefix.as_ref().is_some_and(|it| it.matches(device));
        if text.is_none() || is_named(&self.ledger.device_signer().public().device_id()) {
            return Ok(Box::new(self.query.find(filter)?));
        }
        let mut mirrors = self.all()?;
        mirrors.retain(|mirror| is_named(&mirror.name.device));
        if mirrors.is_empty() {
            let start = text.unwrap_or_default().trim().to_ascii_lowercase();
            let fault = InputError::new(format!("no ledger of a device `{start}` is synced"));
            return Err(fault.hint("`kaizafs key list` shows the devices' ids.").into());
        }
        let lines =
            mirrors.iter_mut().map(|mirror| mirror.find(filter)).collect::<Result<Vec<_>, _>>()?;
        Ok(Box::new(lines.into_iter().flatten().map(Ok)))
    }

    /// The newest line here of every chain, given that of this device's.
    pub fn heads(&self, own: Head) -> Result<Heads> {
        let others = self.all()?.into_iter().map(|mirror| (mirror.name, mirror.head));
        let all = others.chain([(self.ledger.context()?.state.own_chain(), own)]);
        Ok(all.map(|(name, head)| (name.to_string(), head)).collect())
    }
}
