//! Makes the ports on which programs inside listen appear on the machine's localhost.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use rustix::io::retry_on_intr;

use super::carry::{self, Carriers};
use super::claims;
use super::gate::Gate;
use super::namespace::Namespace;
use crate::types::reach::Target;

const MOST_PORTS: usize = 128;
/// From here on the kernel picks ports. A test suite opens thousands, so each is recorded only when
/// something on the machine connects to it.
const FIRST_EPHEMERAL: u16 = 32_768;

pub struct Ports {
    gate: Arc<dyn Gate>,
    reserved: Vec<u16>,
    /// By the port inside.
    published: BTreeMap<u16, Published>,
}

struct Published {
    /// Where the server is reached inside.
    server: SocketAddr,
    outside: u16,
    listeners: Vec<TcpListener>,
    is_recorded: bool,
}

impl Ports {
    pub fn new(gate: Arc<dyn Gate>, reserved: Vec<u16>) -> Self {
        Self { gate, reserved, published: BTreeMap::new() }
    }

    /// Each listener on the machine, with the port inside that it stands for.
    pub fn listeners(&self) -> impl Iterator<Item = (u16, &TcpListener)> {
        self.published.iter().flat_map(|(port, it)| it.listeners.iter().map(|one| (*port, one)))
    }

    /// Publishes the servers that are new, and withdraws those that have gone. `opener` is the
    /// process that has just begun to listen.
    pub fn follow(&mut self, servers: &[SocketAddr], opener: Option<u32>) {
        let servers: BTreeMap<_, _> =
            servers.iter().map(|it| (it.port(), reachable(*it))).collect();
        self.published.retain(|port, _| servers.contains_key(port));
        for (port, server) in servers {
            if let Some(published) = self.published.get_mut(&port) {
                published.server = server;
            } else if self.published.len() < MOST_PORTS
                && let Err(error) = self.publish(server, opener)
            {
                log::debug!("cannot publish port {port}: {error}");
            }
        }
    }

    fn publish(&mut self, server: SocketAddr, opener: Option<u32>) -> io::Result<()> {
        let port = server.port();
        let is_reserved = self.reserved.contains(&port);
        let (outside, listeners) =
            listen(if is_reserved { 0 } else { port }).or_else(|_| listen(0))?;
        let mut published = Published { server, outside, listeners, is_recorded: false };
        if port < FIRST_EPHEMERAL || outside != port {
            published.record(&*self.gate)?;
        }
        self.published.insert(port, published);
        if outside != port {
            let why = if is_reserved { "is not in the policy's sandbox.ports" } else { "is taken" };
            let text =
                format!("kaizafs: port {port} {why}, so it appears at localhost:{outside}\n");
            self.announce(text, opener)?;
        }
        Ok(())
    }

    /// Tells the person, and the server too if its output goes elsewhere, as it does to an agent.
    fn announce(&self, text: String, opener: Option<u32>) -> io::Result<()> {
        let stderr_of = |process: u32| fs::read_link(format!("/proc/{process}/fd/2")).ok();
        if let Some(opener) = opener.filter(|it| stderr_of(*it) != stderr_of(std::process::id())) {
            self.gate.tell(opener, text.clone(), Box::new(|| {}));
        }
        io::stderr().write_all(text.as_bytes())
    }

    /// Carries the connections that wait at a published port to its server.
    pub fn accept(&mut self, port: u16, inside: &Namespace, carriers: &Carriers) -> io::Result<()> {
        let Some(published) = self.published.get_mut(&port) else { return Ok(()) };
        published.record(&*self.gate)?;
        let server = published.server;
        for (visitor, _) in published.listeners.iter().filter_map(|it| it.accept().ok()) {
            let stream = inside.stream_for(server)?;
            carriers.reserve()?.spawn(move |carrier| {
                let send = |from: &mut carry::Reader| claims::copy(from, &mut &visitor);
                let carried = retry_on_intr(|| rustix::net::connect(&stream, &server))
                    .map_err(io::Error::from)
                    .and_then(|()| carrier.carry(carry::reader(&stream), &visitor, send));
                if let Err(error) = carried {
                    log::debug!("cannot carry a connection to port {port}: {error}");
                    carry::reset(&visitor);
                }
            })?;
        }
        Ok(())
    }
}

impl Published {
    /// Records the port once. If that fails, it is no longer served.
    fn record(&mut self, gate: &dyn Gate) -> io::Result<()> {
        let target = Target::Port { inside: self.server.port(), outside: self.outside };
        if !self.is_recorded
            && let Err(error) = gate.record(target)
        {
            self.listeners.clear();
            return Err(io::Error::other(error.to_string()));
        }
        self.is_recorded = true;
        Ok(())
    }
}

/// An address at which a server that listens on `address` answers.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

/// Listens on both of localhost's addresses, or on the one that the machine has. Returns the port
/// too, which the kernel picks if it is given as 0.
fn listen(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let port = first.local_addr()?.port();
    let mut listeners = vec![first];
    match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
        Ok(second) => listeners.push(second),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        Err(error) => log::debug!("port {port} appears on IPv4 only: {error}"),
    }
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    Ok((port, listeners))
}
