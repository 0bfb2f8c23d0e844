//! The policy's `sandbox.network`.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::types::reach::{HostPattern, Reach};

/// What every run may connect to, whatever its plans say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// `false`: nothing, and no plan adds to that.
    Closed,
    /// `true`: a run has the machine's own network.
    Open,
    Hosts(Vec<HostPattern>),
    /// The key is left out, which stands for the well-known package registries.
    #[default]
    Registries,
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NetworkVisitor)
    }
}

struct NetworkVisitor;

impl<'de> Visitor<'de> for NetworkVisitor {
    type Value = Network;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or a list of hosts")
    }

    fn visit_bool<E>(self, is_open: bool) -> Result<Network, E> {
        Ok(if is_open { Network::Open } else { Network::Closed })
    }

    /// A list whose last line is commented out.
    fn visit_unit<E>(self) -> Result<Network, E> {
        Ok(Network::Hosts(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Network, A::Error> {
        let mut hosts = Vec::new();
        while let Some(host) = entries.next_element()? {
            hosts.push(host);
        }
        if hosts.len() > Reach::MAX_ENTRIES {
            return Err(Error::custom(format_args!(
                "this list has {} entries, and the limit is {}",
                hosts.len(),
                Reach::MAX_ENTRIES
            )));
        }
        Ok(Network::Hosts(hosts))
    }
}
