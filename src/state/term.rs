//! Keys, policy and task locks. The statements that change them form one line, and each begins a term.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::ledger::Heads;
use crate::policy::Policy;
use crate::sign::PublicKey;
use crate::types::{DeviceId, Digest, PlanId};

/// The keys, policy and task locks from one statement that changes them until the next.
#[derive(Clone, Default)]
pub struct Term {
    /// The statement that began it.
    pub id: Digest,
    /// The id of the term that it followed.
    pub after: Option<Digest>,
    /// Orders terms: it is greater than that of each term which its signer knew.
    pub(super) rank: u64,
    pub approvers: BTreeSet<PublicKey>,
    /// The devices, by their ids.
    pub devices: BTreeMap<DeviceId, Device>,
    pub removed: BTreeMap<PublicKey, Arc<Removal>>,
    pub policy: Arc<Policy>,
    pub policy_source: Option<PolicySource>,
    /// The locks, by task. Any device may work on a task that has none.
    pub locks: BTreeMap<PlanId, TaskLock>,
}

#[derive(Clone)]
pub struct Device {
    pub key: PublicKey,
    /// The key of the person who uses it.
    pub owner: PublicKey,
}

/// What the approver who removed a key had seen.
pub struct Removal {
    /// Those of the key's statements that the approver knew.
    pub(super) statements: HashSet<Digest>,
    pub heads: Heads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PolicySource {
    pub statement: Digest,
    pub document: Digest,
}

#[derive(Clone, Default)]
pub struct TaskLock {
    /// The device that may work on the task. There is none between a handoff and its resumption.
    pub holder: Option<DeviceId>,
    /// The statement that last changed it.
    pub statement: Digest,
    /// The document of the task's newest handoff.
    pub handoff: Option<Digest>,
}

impl Term {
    pub fn is_device(&self, key: &PublicKey) -> bool {
        self.devices.get(&key.device_id()).is_some_and(|device| device.key == *key)
    }

    pub fn has_key(&self, key: &PublicKey) -> bool {
        self.approvers.contains(key) || self.is_device(key)
    }

    /// Whether this is an approver whom the policy does not limit to paths.
    pub fn governs(&self, key: &PublicKey) -> bool {
        self.approvers.contains(key) && self.policy.approvers.paths_of(key).is_none()
    }

    pub(super) fn add_device(&mut self, key: PublicKey, owner: PublicKey) {
        self.removed.remove(&key);
        self.devices.insert(key.device_id(), Device { key, owner });
    }

    pub(super) fn remove_key(&mut self, key: PublicKey, removal: Removal) {
        if self.has_key(&key) {
            self.approvers.remove(&key);
            self.devices.retain(|_, device| device.key != key);
            self.removed.insert(key, Arc::new(removal));
        }
    }

    /// Applies `change` to a task's lock, unless another device than `device` has it. An approver
    /// who breaks the lock is no device.
    pub(super) fn change_lock(
        &mut self,
        task: PlanId,
        device: Option<&DeviceId>,
        change: impl FnOnce(&mut TaskLock),
    ) -> Result<(), String> {
        let lock = self.locks.entry(task).or_default();
        if let Some((holder, _)) = lock.holder.as_ref().zip(device).filter(|(a, b)| a != b) {
            return Err(format!("device {holder} holds the task"));
        }
        lock.statement = self.id;
        change(lock);
        Ok(())
    }
}
