//! Approvers, devices and the bootstrap secret.

use std::path::PathBuf;

use serde::Serialize;

use crate::ledger::{Act, write_atomically};
use crate::sign::{PublicKey, Secret, Signer};
use crate::types::{DeviceId, InputError, RelPath, Result};
use crate::workspace::{SECRET_FILE, Workspace};

#[derive(Serialize)]
pub struct Key {
    /// `approver` or `device`.
    pub role: &'static str,
    pub fingerprint: String,
    pub key: PublicKey,
    /// A device's name in the ledger.
    pub id: Option<DeviceId>,
    /// The fingerprint of a device's owner.
    pub owner: Option<String>,
    pub this_device: bool,
}

pub fn list(workspace: &Workspace) -> Result<Vec<Key>> {
    let term = &workspace.context()?.state.term;
    let describe = |role, key: &PublicKey, owner: Option<&PublicKey>| Key {
        role,
        fingerprint: key.fingerprint(),
        key: key.clone(),
        id: owner.map(|_| key.device_id()),
        owner: owner.map(PublicKey::fingerprint),
        this_device: key == workspace.device(),
    };
    let devices = term.devices.values().map(|it| describe("device", &it.key, Some(&it.owner)));
    Ok(term.approvers.iter().map(|key| describe("approver", key, None)).chain(devices).collect())
}

pub enum Role {
    Approver,
    /// A device's owner is the signer, unless one is named.
    Device {
        owner: Option<PublicKey>,
    },
}

/// Gives a key a role. False if it had that role already.
pub fn add(workspace: &Workspace, signer: &Signer, key: &PublicKey, role: &Role) -> Result<bool> {
    let signed = workspace.signing.sign(signer, None, |context, _| {
        let term = &context.state.term;
        let key = key.clone();
        match role {
            Role::Approver if term.approvers.contains(&key) => Ok(None),
            Role::Device { .. } if term.is_device(&key) => Ok(None),
            _ if term.has_key(&key) => {
                let fault = InputError::new("one key cannot be both an approver's and a device's");
                Err(fault.hint("A device signs unattended, so it needs a key of its own.").into())
            }
            Role::Approver => Ok(Some(Act::AddApprover { key })),
            Role::Device { owner } => Ok(Some(Act::AddDevice { key, owner: owner.clone() })),
        }
    });
    Ok(signed?.is_some())
}

/// Ends a key's authority; what it has signed stays valid. `name` is the key, a device's id, or the
/// start of a fingerprint.
pub fn remove(workspace: &Workspace, signer: &Signer, name: &str) -> Result<PublicKey> {
    let start = name.trim().trim_start_matches("SHA256:");
    let is_named = |it: &Key| {
        name.parse().as_ref() == Ok(&it.key)
            || it.id.as_ref().is_some_and(|id| id.as_str() == start)
            || start.len() >= 6 && it.fingerprint.trim_start_matches("SHA256:").starts_with(start)
    };
    let named: Vec<_> = list(workspace)?.into_iter().filter(is_named).collect();
    let [Key { key, this_device, .. }] = named.as_slice() else {
        return Err(InputError::new(format!("`{name}` is not one key of this workspace"))
            .hint("See `kaizafs key list`.")
            .into());
    };
    workspace.signing.sign(signer, None, |context, head| {
        if *this_device {
            return Err(
                InputError::new("that is this device's key, which seals this ledger").into()
            );
        }
        if context.state.term.approvers.iter().eq([key]) {
            return Err(InputError::new("that is the only approver")
                .hint("Add another first.")
                .into());
        }
        let heads = workspace.mirrors.heads(head)?;
        Ok(Some(Act::RemoveKey { key: key.clone(), heads }))
    })?;
    Ok(key.clone())
}

/// Replaces the secret by one in the store, and returns its file.
pub fn rotate_secret(workspace: &Workspace, signer: &Signer) -> Result<PathBuf> {
    workspace.signing.sign(signer, None, |_, _| Ok(Some(Act::RotateSecret {})))?;
    let file = workspace.store().bootstrap_secret_file();
    write_atomically(&file, Secret::generate()?.as_bytes())?;
    workspace.managed.take_out(&workspace.ledger.lock()?, &RelPath::ROOT.join(SECRET_FILE))?;
    Ok(file)
}
