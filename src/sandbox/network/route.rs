//! Connects to an allowed host from outside: directly, or through the person's proxy.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::claims::looks_like_http;
use super::proxy::{Proxies, Proxy};
use super::resolver::is_localhost;
use crate::types::reach::Endpoint;

/// How long one address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
const CONNECT_LIMIT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };
const MOST_ADDRESSES: usize = 8;
/// How long a program has to show which protocol it speaks. In some the server speaks first.
const FIRST_WORDS: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const PROXY_LIMIT: Duration = Duration::from_secs(60);
const ANSWER_LASTS: Duration = Duration::from_secs(5);

/// A host's addresses, which are empty until one connection has looked them up for all.
type Answer = Arc<Mutex<Vec<SocketAddr>>>;

pub enum Route<'a> {
    Direct,
    /// Direct, and through a tunnel if that fails: the proxy is not meant for this protocol.
    DirectOr(&'a Proxy),
    Tunnel(&'a Proxy),
    /// Each HTTP request goes to the proxy, since many allow tunnels to port 443 only.
    Requests(&'a Proxy),
}

impl<'a> Route<'a> {
    /// Picks the proxy that the program would have used, by what it sends first.
    pub fn choose(proxies: &'a Proxies, host: &Endpoint, inside: &TcpStream) -> io::Result<Self> {
        if is_localhost(host.name()) || !proxies.apply_to(host) {
            return Ok(Self::Direct);
        }
        let mut buffer = [0; 4096];
        let mut waiting = [PollFd::new(inside, PollFlags::IN)];
        let has_spoken = retry_on_intr(|| poll(&mut waiting, Some(&FIRST_WORDS)))? > 0;
        let length = if has_spoken { inside.peek(&mut buffer)? } else { 0 };
        let first = buffer.get(..length).unwrap_or_default().to_ascii_lowercase();
        let has = |text: &str| memchr::memmem::find(&first, text.as_bytes()).is_some();
        let is_http = looks_like_http(buffer.get(..length).unwrap_or_default());
        let or_all = |proxy: &'a Option<Proxy>| proxy.as_ref().or(proxies.all.as_ref());
        Ok(if first.starts_with(&[0x16]) || host.port == 443 {
            or_all(&proxies.https).map_or(Self::Direct, Self::Tunnel)
        } else if is_http || host.port == 80 {
            let is_plain = !has("\nupgrade: websocket") && !has(" http/2");
            match or_all(&proxies.http) {
                Some(proxy) if proxy.is_http() && is_plain => Self::Requests(proxy),
                proxy => proxy.map_or(Self::Direct, Self::Tunnel),
            }
        } else if let Some(proxy) = &proxies.all {
            Self::Tunnel(proxy)
        } else {
            proxies.https.as_ref().map_or(Self::Direct, Self::DirectOr)
        })
    }

    /// If requests go to a proxy, the header lines to add for it.
    pub fn proxy_headers(&self) -> Option<String> {
        if let Self::Requests(proxy) = self { Some(proxy.headers()) } else { None }
    }

    /// Connects. `addresses` gives the host's, and is called only for a direct connection.
    pub fn connect(
        &self,
        host: &Endpoint,
        addresses: impl FnOnce() -> io::Result<Vec<SocketAddr>>,
    ) -> io::Result<TcpStream> {
        let direct = || dial(&addresses()?, &CONNECT_LIMIT);
        match self {
            Self::Direct => direct(),
            Self::DirectOr(proxy) => direct().or_else(|_| through(proxy, Some(host))),
            Self::Tunnel(proxy) => through(proxy, Some(host)),
            Self::Requests(proxy) => through(proxy, None),
        }
    }
}

/// Connects to a proxy, and on to `host` if one is given.
fn through(proxy: &Proxy, host: Option<&Endpoint>) -> io::Result<TcpStream> {
    let connect = || {
        let mut stream = dial(&look_up(&proxy.at)?, &CONNECT_LIMIT)?;
        stream.set_read_timeout(Some(PROXY_LIMIT))?;
        host.map_or(Ok(()), |host| proxy.tunnel(&mut stream, host))?;
        stream.set_read_timeout(None).map(|()| stream)
    };
    connect().map_err(|cause| io::Error::other(format!("the proxy {}: {cause}", proxy.at)))
}

/// A host's addresses, from the machine's own resolver.
pub fn look_up(host: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    if host.name() == "localhost" {
        let both = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        return Ok(both.map(|address| SocketAddr::new(address, host.port)).into());
    }
    // An install opens dozens of connections at once, and resolvers drop such bursts of questions.
    static ANSWERS: Mutex<BTreeMap<(String, u16), (Instant, Answer)>> = Mutex::new(BTreeMap::new());
    let mut answers = ANSWERS.lock();
    answers.retain(|_, (asked, _)| asked.elapsed() < ANSWER_LASTS);
    let fresh = || (Instant::now(), Answer::default());
    let answer = answers.entry((host.name().into(), host.port)).or_insert_with(fresh).1.clone();
    drop(answers);
    let mut addresses = answer.lock();
    if addresses.is_empty() {
        *addresses = (host.name(), host.port).to_socket_addrs()?.collect();
    }
    Ok(addresses.clone())
}

/// Connects to the first address that answers. `limit` is how long the last one is waited for.
pub fn dial(addresses: &[SocketAddr], limit: &Timespec) -> io::Result<TcpStream> {
    // The families take turns, since it is mostly a whole one that does not work.
    let is_first_family =
        |it: &&SocketAddr| Some(it.is_ipv4()) == addresses.first().map(SocketAddr::is_ipv4);
    let (first, second): (Vec<SocketAddr>, Vec<_>) = addresses.iter().partition(is_first_family);
    let turns = (0..addresses.len()).flat_map(|turn| [first.get(turn), second.get(turn)]);
    let mut untried = turns.flatten().take(MOST_ADDRESSES).peekable();
    let mut pending = Vec::new();
    let mut failure = None;
    loop {
        match untried.next().map(begin_connecting) {
            Some(Ok(stream)) => pending.push(stream),
            Some(Err(error)) => {
                failure.get_or_insert(error);
                continue;
            }
            None if pending.is_empty() => return Err(failure.unwrap_or(Errno::HOSTUNREACH.into())),
            None => {}
        }
        let is_last = untried.peek().is_none();
        let mut waiting: Vec<_> =
            pending.iter().map(|it| PollFd::new(it, PollFlags::OUT)).collect();
        retry_on_intr(|| poll(&mut waiting, Some(if is_last { limit } else { &HEAD_START })))?;
        match waiting.iter().position(|it| !it.revents().is_empty()) {
            Some(ended) => {
                let stream = pending.swap_remove(ended);
                let Some(error) = stream.take_error()? else {
                    return stream.set_nonblocking(false).map(|()| stream);
                };
                failure.get_or_insert(error);
            }
            None if is_last => return Err(Errno::TIMEDOUT.into()),
            None => {}
        }
    }
}

fn begin_connecting(address: &SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    match net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether an address is the machine's loopback, or on a private or link-local network.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            // "This network", carrier-grade NAT, and multicast and above.
            let is_special = matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..]);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || is_special
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 leads to the IPv4 address at its end.
            [0x64, 0xff9b, ..] => is_private(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
            // Only 2000::/3 is global.
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_each_spelling() {
        let private = "127.0.0.2 0.0.0.0 10.1.1.1 172.31.0.1 192.168.0.1 169.254.0.1 100.100.1.1 \
                       :: ::1 fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1";
        let public = "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101";
        for (list, expected) in [(private, true), (public, false)] {
            for address in list.split_whitespace() {
                assert_eq!(is_private(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
