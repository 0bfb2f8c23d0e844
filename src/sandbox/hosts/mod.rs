//! The hosts that a run needs with no plan: its agent's model service, and package registries.

mod agents;
mod registries;
mod settings;

pub use agents::dialling_its_model;
pub use registries::of_project;
pub use settings::Settings;

use self::registries::Mirrors;
use super::network::Proxies;
use crate::known_agents::{Agent, Started};
use crate::policy::Network;
use crate::types::reach::{Endpoint, HostPattern};

/// The reason with which an agent's own traffic is refused. Nobody is told of such a refusal.
pub const AGENTS_OWN: &str = "It is the agent's own telemetry, or its check for updates.";

/// What the person's own settings say at the start of a run.
pub struct Defaults {
    agents: Vec<&'static Agent>,
    model: Vec<HostPattern>,
    mirrors: Mirrors,
    pub proxies: Proxies,
}

impl Defaults {
    /// For a run that has `started` these agents.
    pub fn find(started: &Started, settings: &Settings) -> Self {
        let mut proxies = registries::proxies(settings);
        let mut model = Vec::new();
        for agent in &started.agents {
            proxies.extend(settings.urls(agent.settings, &["https_proxy", "http_proxy"]));
            model.extend(agents::hosts(agent, settings, &started.words));
        }
        Self {
            agents: started.agents.clone(),
            model,
            mirrors: Mirrors::find(settings),
            proxies: Proxies::new(|name| settings.variable(name), &proxies),
        }
    }

    /// The policy's hosts, the person's mirrors of those, and the agents' hosts.
    pub fn hosts(&self, policy: &Network) -> Vec<HostPattern> {
        [self.mirrors.with(policy), self.model.clone()].concat()
    }

    /// Whether a connection is an agent's own traffic, which it works without.
    pub fn is_agents_own(&self, host: &Endpoint, process: Option<u32>) -> bool {
        self.agents.iter().any(|agent| agents::does_without(agent, host, process))
    }
}
