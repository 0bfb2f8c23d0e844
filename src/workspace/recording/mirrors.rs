//! What the store has of other devices, and what it may tell them.

use std::io;

use crate::ledger::{ChainName, Entry, Filter, Head, Heads, Line, Mirror, write_atomically};
use crate::types::{DeviceId, Digest, IdPrefix, InputError, RelPath, Result};
use crate::workspace::Workspace;

impl Workspace {
    pub fn usual_remote(&self) -> Option<String> {
        std::fs::read_to_string(self.store().remote_name_file()).ok()
    }

    pub fn set_usual_remote(&self, remote: &str) -> Result<()> {
        Ok(write_atomically(&self.store().remote_name_file(), remote.as_bytes())?)
    }

    /// Whether it has ever been synced.
    pub fn is_shared(&self) -> bool {
        self.usual_remote().is_some()
    }

    /// Whether git does not publish this file, so that the ledger must not give its content away.
    /// A `.env` is often written before it is ignored.
    pub fn is_private(&self, path: &RelPath) -> bool {
        let name = path.name();
        let is_env = name == b".env" || name.starts_with(b".env.") && name.ends_with(b".local");
        is_env || path.is_in_git_dir() || self.ignored.contains(path)
    }

    /// Makes it if there is none.
    pub fn mirror(&self, name: &ChainName) -> Result<Mirror> {
        let _locked = self.lock()?;
        Ok(self.store().mirror(name)?)
    }

    pub fn mirrors(&self) -> Result<Vec<Mirror>> {
        let names = self.store().mirror_names();
        let _locked = (!names.is_empty()).then(|| self.lock()).transpose()?;
        Ok(names.iter().map(|name| self.store().mirror(name)).collect::<Result<_, _>>()?)
    }

    /// As `find`, in the chains of the device that `text` names by its id or the start of it.
    pub fn find_of(
        &self,
        text: Option<&str>,
        filter: &Filter,
    ) -> Result<Box<dyn Iterator<Item = io::Result<Line>> + '_>> {
        let prefix = text.and_then(IdPrefix::parse);
        let is_named = |device: &DeviceId| prefix.as_ref().is_some_and(|it| it.matches(device));
        if text.is_none() || is_named(&self.device_id) {
            return Ok(Box::new(self.find(filter)?));
        }
        let mut mirrors = self.mirrors()?;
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
        let others = self.mirrors()?.into_iter().map(|mirror| (mirror.name, mirror.head));
        let all = others.chain([(self.law()?.state.own_chain(), own)]);
        Ok(all.map(|(name, head)| (name.to_string(), head)).collect())
    }

    /// Records statements as one step. False if the chain's last statement is no longer `after`.
    pub fn import(&self, after: Option<Digest>, statements: &mut [Entry]) -> Result<bool> {
        let mut locked = self.lock()?;
        if locked.law().state.newest != after {
            return Ok(false);
        }
        if !statements.is_empty() {
            locked.publishing(|locked| locked.append(statements))?;
        }
        Ok(true)
    }
}
