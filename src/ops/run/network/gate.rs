//! Answers the relay from the session's plans and the policy, as they are at each connection.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::ops::run::agents;
use crate::plan::Kind;
use crate::policy::Network;
use crate::sandbox::hosts::{AGENTS_OWN, Defaults, dialling_its_model};
use crate::sandbox::{Denial, Gate};
use crate::types::reach::{Endpoint, HostPattern, Target};
use crate::types::{Error, Result, printable};
use crate::workspace::{Session, SessionReach, Workspace};
use crate::{gate, mount};

/// How many notices are remembered, so that no process gets one twice.
const MOST_NOTICES: usize = 1024;
/// How many ports are recorded, so that they cannot crowd the hosts out of the ledger.
const MOST_PORTS: usize = 256;

pub struct SessionGate {
    /// `None` once the run has ended. A connection's thread may outlast it.
    session: RwLock<Option<Live>>,
    defaults: Arc<Defaults>,
    observes: bool,
    ports: Mutex<BTreeSet<Target>>,
    told: Mutex<HashSet<(u32, String)>>,
}

struct Live {
    workspace: Arc<Workspace>,
    reach: Arc<SessionReach>,
}

impl SessionGate {
    pub fn new(session: &Session, defaults: Arc<Defaults>) -> Result<Self> {
        let context = session.workspace.context()?;
        let mut plans =
            gate::usable_plans(&context.state, session.writer(), jiff::Timestamp::now());
        let live = Live { workspace: session.workspace.clone(), reach: session.reach.clone() };
        Ok(Self {
            session: RwLock::new(Some(live)),
            observes: plans.any(|standing| standing.plan().kind == Kind::Observe),
            defaults,
            ports: Mutex::default(),
            told: Mutex::default(),
        })
    }

    fn has_room_for(&self, port: &Target) -> bool {
        let mut ports = self.ports.lock();
        if ports.len() < MOST_PORTS {
            ports.insert(port.clone());
        }
        ports.contains(port)
    }
}

impl Live {
    fn hosts(&self, defaults: &Defaults) -> Result<Vec<HostPattern>> {
        let granted = self.reach.granted()?.network;
        Ok(match &self.workspace.context()?.state.policy.sandbox.network {
            Network::Closed => Vec::new(),
            policy => [defaults.hosts(policy), granted].concat(),
        })
    }
}

impl Gate for SessionGate {
    fn hosts(&self) -> Vec<HostPattern> {
        let hosts = self.session.read().as_ref().map(|live| live.hosts(&self.defaults));
        let hosts =
            hosts.transpose().inspect_err(|cause| log::debug!("no host is allowed: {cause}"));
        hosts.ok().flatten().unwrap_or_default()
    }

    fn observes(&self) -> bool {
        self.observes
    }

    fn record(&self, target: Target) -> Result<()> {
        if matches!(target, Target::Port { .. }) && !self.has_room_for(&target) {
            return Err(Error::Failed(format!("a run may publish {MOST_PORTS} ports")));
        }
        let session = self.session.read();
        let live = session.as_ref().ok_or_else(|| Error::Failed("the run has ended".into()))?;
        live.reach.record_use(target)
    }

    fn refuse(&self, host: &Endpoint, denial: Denial) -> Option<String> {
        let session = self.session.read();
        let live = session.as_ref()?;
        let target = Target::Host(host.clone());
        let outright =
            |why: &str, hint| live.reach.refuse_without_review(target.clone(), why, hint);
        let refusal = match denial {
            Denial::NotListed { process } if self.defaults.is_agents_own(host, process) => {
                outright(AGENTS_OWN, "The agent works without it.");
                return None;
            }
            Denial::NotListed { process } => match live.hosts(&self.defaults) {
                Ok(_) => match process.and_then(|process| dialling_its_model(host, process)) {
                    Some(agent) => live.reach.refuse(target, &agents::advice(agent)),
                    None => live.reach.refuse(target, "No plan of this run names the host."),
                },
                Err(cause) => outright(&format!("No host is allowed: {cause}"), "Tell the person."),
            },
            Denial::Private(address) => {
                let why = format!(
                    "Only a wildcard allows it, and it leads to the private address {address}."
                );
                live.reach.refuse(target, &why)
            }
            Denial::OtherName(name) => outright(
                &format!("The connection to it asked for another host, {}.", printable(name)),
                "Connect to that host by its own name.",
            ),
            Denial::Unreadable => outright(
                "The TLS hello or HTTP request is malformed, so its host cannot be checked.",
                "Send one that follows the standard.",
            ),
        };
        Some(format!("kaizafs: {refusal}\n"))
    }

    fn tell(&self, process: u32, text: String, then: Box<dyn FnOnce() + Send>) {
        let mut told = self.told.lock();
        if told.len() >= MOST_NOTICES {
            told.clear();
        }
        if told.insert((process, text.clone())) {
            mount::send_notice(process, text, then);
        } else {
            then();
        }
    }

    fn close(&self) {
        self.session.write().take();
    }
}
