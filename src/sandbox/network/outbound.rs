//! One connection from inside, from its check to its end. Each has a thread of its own.

use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use super::carry::{self, Carrier, Reader};
use super::claims::{self, Claims, Stop};
use super::gate::{Denial, Gate};
use super::proxy::{Proxies, Proxy};
use super::resolver::is_localhost;
use super::route::{self, Route};
use crate::types::printable;
use crate::types::reach::{Endpoint, Target};

const MAX_CONNECT_BYTES: u64 = 16 << 10;

/// Which addresses an allowed name may lead to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowance {
    /// Only a wildcard allows it, and anyone may be able to register such a name.
    Public,
    Any,
}

impl Allowance {
    pub fn of(gate: &dyn Gate, host: &Endpoint) -> Option<Self> {
        // A name that no entry could spell, as one with a line break, must not reach a proxy.
        host.pattern().ok()?;
        let mut allowing = gate.hosts();
        allowing.retain(|pattern| pattern.matches(host));
        if gate.observes() || allowing.iter().any(|pattern| !pattern.is_wildcard()) {
            return Some(Self::Any);
        }
        (!allowing.is_empty()).then_some(Self::Public)
    }
}

/// What a program has dialled.
pub enum Destination {
    Host(Endpoint, Allowance),
    /// An allowed port of the machine, which has been connected to already.
    Connected(Endpoint, TcpStream),
    /// The person's proxy. The host is in the program's request to it.
    Proxy(Proxy),
}

pub struct Outbound {
    pub gate: Arc<dyn Gate>,
    pub proxies: Arc<Proxies>,
    pub inside: TcpStream,
    /// The process that connected, if that is known.
    pub process: Option<u32>,
}

/// A connection that was not made, with what the program is to be told.
struct Failure(Option<String>);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        log::debug!("cannot carry a connection: {error}");
        Self(None)
    }
}

/// The notice of a connection that is allowed, and has failed.
pub fn cannot_connect(host: &Endpoint, cause: impl ToString) -> String {
    let [host, cause] = [host.to_string(), cause.to_string()].map(printable);
    format!("kaizafs: cannot connect to {host}: {cause}\n")
}

impl Outbound {
    pub fn run(self, destination: Destination, carrier: Carrier) {
        if let Err(Failure(notice)) = self.carry(destination, carrier) {
            self.tell(notice);
            carry::reset(&self.inside);
        }
    }

    fn carry(&self, destination: Destination, carrier: Carrier) -> Result<(), Failure> {
        let mut from = carry::reader(&self.inside);
        let (host, outside, proxy_headers) = match destination {
            Destination::Connected(host, outside) => (host, outside, None),
            Destination::Host(host, allowance) => {
                let route = Route::choose(&self.proxies, &host, &self.inside)?;
                let outside = self.connect(&host, allowance, &route)?;
                (host, outside, route.proxy_headers())
            }
            Destination::Proxy(proxy) => self.stand_in_for(&proxy, &mut from)?,
        };
        let claims = Claims { dialled: &host, proxy_headers };
        let send = |from: &mut Reader| {
            let sent = claims.forward(from, &mut &outside);
            if let Err(Stop::Refused(denial)) = &sent {
                self.tell(self.gate.refuse(&host, denial.clone()));
            }
            sent
        };
        Ok(carrier.carry(from, &outside, send)?)
    }

    /// Checks where an allowed name leads, records it, and connects.
    fn connect(
        &self,
        host: &Endpoint,
        allowance: Allowance,
        route: &Route,
    ) -> Result<TcpStream, Failure> {
        let failed = |cause: String| Failure(Some(cannot_connect(host, cause)));
        // The addresses that are checked are those that are dialled, whatever DNS says next.
        let checked = (allowance == Allowance::Public).then(|| route::look_up(host));
        let mut addresses = checked.iter().flatten().flatten().map(SocketAddr::ip);
        if let Some(private) = addresses.find(|address| route::is_private(*address)) {
            return Err(Failure(self.gate.refuse(host, Denial::Private(private))));
        }
        self.gate.record(Target::Host(host.clone())).map_err(|cause| failed(cause.to_string()))?;
        let connected = route.connect(host, || checked.unwrap_or_else(|| route::look_up(host)));
        connected.map_err(|cause| failed(cause.to_string()))
    }

    /// Reads the request that a program makes of the person's proxy, and makes it if its host is
    /// allowed.
    fn stand_in_for(
        &self,
        proxy: &Proxy,
        from: &mut Reader,
    ) -> Result<(Endpoint, TcpStream, Option<String>), Failure> {
        let mut request = httparse::Request::new(&mut []);
        // Only the first line is needed, and there is no room for the headers after it.
        if let Err(error) = request.parse(from.fill_buf()?) {
            log::debug!("a request to the proxy was read up to: {error}");
        }
        let is_tunnel = request.method == Some("CONNECT");
        let authority = claims::request_authority(&request).ok_or(Failure(None))?;
        let (name, port) = claims::split_authority(authority);
        let host = Endpoint::new(name, port.unwrap_or(80));
        let Some(allowance) = Allowance::of(&*self.gate, &host) else {
            return Err(Failure(
                self.gate.refuse(&host, Denial::NotListed { process: self.process }),
            ));
        };
        let route = match is_tunnel {
            _ if is_localhost(host.name()) => Route::Direct,
            true => Route::Tunnel(proxy),
            false => Route::Requests(proxy),
        };
        let outside = self.connect(&host, allowance, &route)?;
        if is_tunnel {
            let mut lines = from.by_ref().take(MAX_CONNECT_BYTES).split(b'\n');
            while lines.next().transpose()?.is_some_and(|line| !line.trim_ascii().is_empty()) {}
            (&self.inside).write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        }
        Ok((host, outside, route.proxy_headers()))
    }

    /// Gives the program a notice, and waits for that: it may end as soon as its connection does.
    fn tell(&self, notice: Option<String>) {
        if let (Some(process), Some(notice)) = (self.process, notice) {
            let (told, wait) = crossbeam_channel::bounded::<()>(0);
            self.gate.tell(process, notice, Box::new(move || drop(told)));
            wait.iter().for_each(drop);
        }
    }
}
