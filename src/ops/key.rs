//! Approvers, devices and the bootstrap secret.

use std::path::PathBuf;

use serde::Serialize;

use super::bootstrap::STORED_SECRET;
use crate::ledger::{Act, write_atomically};
use crate::sign::{PublicKey, Secret, Signer};
use crate::types::{InputError, RelPath, Result};
use crate::workspace::{SECRET_FILE, Workspace};

#[derive(Serialize)]
pub struct Key {
    /// `approver` or `device`.
    pub role: &'static str,
    pub fingerprint: String,
    pub key: PublicKey,
    pub this_device: bool,
}

pub fn list(workspace: &Workspace) -> Result<Vec<Key>> {
    let state = &workspace.law()?.state;
    let keys = (state.approvers.iter().map(|key| ("approver", key)))
        .chain(state.devices.iter().map(|key| ("device", key)));
    let describe = |(role, key): (_, &PublicKey)| Key {
        role,
        fingerprint: key.fingerprint(),
        key: key.clone(),
        this_device: key == workspace.device(),
    };
    Ok(keys.map(describe).collect())
}

/// False if it had that role already.
pub fn add(workspace: &Workspace, signer: &Signer, key: &PublicKey, device: bool) -> Result<bool> {
    let signed = workspace.sign(signer, None, |law, _| {
        let (approvers, devices) = (&law.state.approvers, &law.state.devices);
        let (same, other) = if device { (devices, approvers) } else { (approvers, devices) };
        if other.contains(key) {
            let hint = "A device signs unattended, so it needs a key of its own.";
            return Err(InputError::new("one key cannot be both an approver's and a device's")
                .hint(hint)
                .into());
        }
        let key = key.clone();
        Ok((!same.contains(&key)).then_some(if device {
            Act::AddDevice { key }
        } else {
            Act::AddApprover { key }
        }))
    });
    Ok(signed?.is_some())
}

/// `name` is a key, or the start of its fingerprint. What the key has signed stays valid.
pub fn remove(workspace: &Workspace, signer: &Signer, name: &str) -> Result<PublicKey> {
    let start = name.trim().trim_start_matches("SHA256:");
    let is_named = |it: &Key| {
        name.parse().as_ref() == Ok(&it.key)
            || start.len() >= 6 && it.fingerprint.trim_start_matches("SHA256:").starts_with(start)
    };
    let named: Vec<_> = list(workspace)?.into_iter().filter(is_named).collect();
    let [Key { key, this_device, .. }] = named.as_slice() else {
        return Err(InputError::new(format!("`{name}` is not one key of this workspace"))
            .hint("See `kaizafs key list`.")
            .into());
    };
    workspace.sign(signer, None, |law, head| {
        if *this_device {
            return Err(
                InputError::new("that is this device's key, which seals this ledger").into()
            );
        }
        if law.state.approvers.iter().eq([key]) {
            return Err(InputError::new("that is the only approver")
                .hint("Add another first.")
                .into());
        }
        let heads = [(workspace.device().device_id(), head.hash)].into();
        Ok(Some(Act::RemoveKey { key: key.clone(), heads }))
    })?;
    Ok(key.clone())
}

/// Replaces the secret by one in the store, and returns its file.
pub fn rotate_secret(workspace: &Workspace, signer: &Signer) -> Result<PathBuf> {
    workspace.sign(signer, None, |_, _| Ok(Some(Act::RotateSecret {})))?;
    let file = workspace.store().path(STORED_SECRET);
    write_atomically(&file, Secret::generate()?.as_bytes())?;
    workspace.lock()?.take_out(&RelPath::ROOT.join(SECRET_FILE))?;
    Ok(file)
}
