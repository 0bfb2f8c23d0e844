//! A route is a series of recorded changes that leads from one version of a file to another. Its
//! class says what authority it had.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ledger::Facts;
use crate::types::PlanId;

/// The authority behind a change, from the best to none. A route has the worst class of its
/// changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Planned,
    Operator,
    Adopted,
    CleanMerge,
    Exempt,
    /// It relies on a plan, a key or a device that had ended.
    Late,
    /// Its commit names evidence that this clone does not have.
    NotSynced,
    Unexplained,
}

impl Class {
    pub fn passes(self) -> bool {
        self < Self::Late
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ").as_str())
    }
}

#[derive(Clone, Default)]
pub struct Route {
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
    /// Only this device can find it, since it takes file versions or the hash key.
    pub private: bool,
}

impl Route {
    pub fn of(class: Class) -> Self {
        Self { class, ..Self::default() }
    }

    /// Orders routes, the best first.
    pub fn rank(&self) -> (Class, bool) {
        (self.class, self.private)
    }

    /// Joins two routes into one.
    pub fn and(mut self, other: &Self) -> Self {
        self.class = self.class.max(other.class);
        self.plans.extend(&other.plans);
        self.private |= other.private;
        self
    }
}

/// The `detail` of an `attest` entry, or of a `merge` entry whose change had authority.
#[derive(Default, Serialize, Deserialize)]
pub struct Attested {
    pub class: Class,
    pub plans: BTreeSet<PlanId>,
}

impl Facts for Attested {}
