//! The hosts that a run needs with no plan: its agent's model service, and package registries.

mod agents;
mod registries;
mod settings;

use std::ffi::OsString;
use std::path::PathBuf;

pub use registries::of_project;

use self::agents::Agent;
use self::registries::Mirrors;
use self::settings::Settings;
use super::network::Proxies;
use crate::policy::Network;
use crate::types::Result;
use crate::types::reach::{Endpoint, HostPattern};

/// The reason with which an agent's own traffic is refused. Nobody is told of such a refusal.
pub const AGENTS_OWN: &str = "It is the agent's own telemetry, or its check for updates.";

/// What the person's own settings say at the start of a run.
pub struct Defaults {
    agent: Option<&'static Agent>,
    model: Vec<HostPattern>,
    mirrors: Mirrors,
    pub proxies: Proxies,
}

impl Defaults {
    /// For a run of `command` in these real `trees`, under a policy with these `writable` paths.
    pub fn find(command: &[OsString], trees: Vec<PathBuf>, writable: &[String]) -> Result<Self> {
        let settings = Settings::of_person(trees, writable)?;
        let agent = agents::started_by(command);
        let mut configured = registries::proxies(&settings);
        configured.extend(agent.iter().flat_map(|agent| agent.proxies(&settings)));
        Ok(Self {
            model: agent.map(|agent| agent.hosts(&settings, command)).unwrap_or_default(),
            agent,
            mirrors: Mirrors::find(&settings),
            proxies: Proxies::new(|name| settings.variable(name), &configured),
        })
    }

    /// The agent's hosts, the policy's, and the person's mirrors of those.
    pub fn hosts(&self, policy: &Network) -> Vec<HostPattern> {
        [self.model.clone(), self.mirrors.with(policy)].concat()
    }

    /// Whether a connection is the agent's own traffic, which it works without.
    pub fn is_agents_own(&self, host: &Endpoint, process: Option<u32>) -> bool {
        self.agent.is_some_and(|agent| agent.does_without(host, process))
    }
}
