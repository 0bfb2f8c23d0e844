//! Whose approval counts where.

use std::collections::BTreeMap;

use super::list::List;
use crate::sign::PublicKey;
use crate::types::RelPath;

#[derive(Clone, Debug, Default)]
pub struct Approvers {
    /// By fingerprint, the approvers who answer for some paths only.
    pub(super) limited: BTreeMap<String, List>,
    /// A plan counts on a device only if someone other than its owner has approved it.
    pub independent: bool,
}

impl Approvers {
    pub fn are_restricted(&self) -> bool {
        self.independent || !self.limited.is_empty()
    }

    /// The paths that an approver is limited to, if there is a limit.
    pub fn paths_of(&self, key: &PublicKey) -> Option<&List> {
        (!self.limited.is_empty()).then(|| self.limited.get(&key.fingerprint()))?
    }

    pub fn allows(&self, key: &PublicKey, path: &RelPath) -> bool {
        self.paths_of(key).is_none_or(|paths| paths.guards(path))
    }

    /// Whether a directory lies on the way to the approver's paths.
    pub fn allows_way_through(&self, key: &PublicKey, dir: &RelPath) -> bool {
        self.paths_of(key).is_none_or(|paths| paths.reaches_below(dir))
    }
}
