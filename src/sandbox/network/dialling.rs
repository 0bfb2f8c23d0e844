//! Decides what becomes of an address that a program inside has dialled.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::io::Errno;

use super::carry::{Carrier, Carriers};
use super::gate::{Denial, Gate};
use super::namespace::{self, Namespace};
use super::outbound::{Allowance, Destination, cannot_connect};
use super::proxy::Proxies;
use super::resolver::{self, Resolver, is_localhost};
use super::{netlink, ports, route};
use crate::sandbox::channel::SocketKind;
use crate::types::reach::{Endpoint, Target};

/// How long a port of the machine has to answer before the program's `connect` returns.
const LOCAL_ANSWER: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

pub enum Verdict {
    /// The address is the sandbox's own.
    Inside,
    /// The name is one of the machine's own, and a server inside has the port.
    Redirect(SocketAddr),
    /// The call fails, perhaps with a notice.
    Fail(Errno, Option<String>),
    Carry(Destination, Carrier),
}

pub struct Dialling {
    pub gate: Arc<dyn Gate>,
    pub proxies: Arc<Proxies>,
    pub resolver: Resolver,
    local_names: HashSet<String>,
    /// Lists the machine's own listeners.
    machine: OwnedFd,
}

impl Dialling {
    pub fn new(gate: Arc<dyn Gate>, proxies: Arc<Proxies>) -> io::Result<Self> {
        Ok(Self {
            gate,
            proxies,
            resolver: Resolver::default(),
            local_names: resolver::local_names(),
            machine: namespace::socket(SocketKind::Diag)?,
        })
    }

    pub fn judge(
        &self,
        address: SocketAddr,
        process: Option<u32>,
        inside: &Namespace,
        carriers: &Carriers,
    ) -> io::Result<Verdict> {
        let address = ports::reachable(address);
        let host = match self.resolver.name_of(address.ip()) {
            Some(name) => Endpoint::new(name, address.port()),
            None if Resolver::covers(address.ip()) => return Ok(Verdict::Inside),
            None => Endpoint::new(&address.ip().to_string(), address.port()),
        };
        let is_local = is_localhost(host.name());
        if is_local || self.local_names.contains(host.name()) {
            match inside.servers()?.into_iter().find(|server| server.port() == host.port) {
                Some(_) if is_local => return Ok(Verdict::Inside),
                Some(server) => return Ok(Verdict::Redirect(ports::reachable(server))),
                None => {}
            }
        }
        let destination = match self.proxies.at(&host) {
            Some(proxy) => Ok(Destination::Proxy(proxy.clone())),
            None if is_local => self.admit_local(&host, process),
            None => self
                .admit(&host, process)
                .map(|allowance| Destination::Host(host.clone(), allowance)),
        };
        Ok(match (destination, carriers.reserve()) {
            (Ok(destination), Ok(carrier)) => Verdict::Carry(destination, carrier),
            (Err((errno, notice)), _) => Verdict::Fail(errno, notice),
            (_, Err(full)) => Verdict::Fail(Errno::NOBUFS, Some(cannot_connect(&host, full))),
        })
    }

    fn admit(
        &self,
        host: &Endpoint,
        process: Option<u32>,
    ) -> Result<Allowance, (Errno, Option<String>)> {
        let allowance = Allowance::of(&*self.gate, host);
        allowance
            .ok_or_else(|| (Errno::ACCESS, self.gate.refuse(host, Denial::NotListed { process })))
    }

    /// Admits a port of the machine. Programs poll localhost for servers that they are about to
    /// start, so a port that nobody has is simply closed, and a refusal looks the same to them.
    fn admit_local(
        &self,
        host: &Endpoint,
        process: Option<u32>,
    ) -> Result<Destination, (Errno, Option<String>)> {
        let Some(allowance) = Allowance::of(&*self.gate, host) else {
            let has_port = |all: Vec<SocketAddr>| all.iter().any(|it| it.port() == host.port);
            let is_served = netlink::listeners(&self.machine).map_or(true, has_port);
            let notice = is_served.then(|| self.gate.refuse(host, Denial::NotListed { process }));
            return Err((Errno::CONNREFUSED, notice.flatten()));
        };
        match route::look_up(host).and_then(|addresses| route::dial(&addresses, &LOCAL_ANSWER)) {
            Ok(outside) => match self.gate.record(Target::Host(host.clone())) {
                Ok(()) => Ok(Destination::Connected(host.clone(), outside)),
                Err(cause) => Err((Errno::ACCESS, Some(cannot_connect(host, cause)))),
            },
            // A busy server is waited for on the connection's own thread.
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Ok(Destination::Host(host.clone(), allowance))
            }
            Err(error) => Err((Errno::from_io_error(&error).unwrap_or(Errno::CONNREFUSED), None)),
        }
    }
}
