//! The person's own proxies, which the relay uses in place of the programs inside.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::claims::{authority, split_authority};
use crate::types::printable;
use crate::types::reach::Endpoint;

/// The variables that name a proxy. The programs inside do not get them.
pub const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];

const MAX_REPLY_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Proxies {
    pub(super) http: Option<Proxy>,
    pub(super) https: Option<Proxy>,
    pub(super) all: Option<Proxy>,
    /// Those that tools' own settings name, and which a program inside therefore dials.
    configured: Vec<Proxy>,
    no_proxy: String,
}

#[derive(Clone)]
pub struct Proxy {
    scheme: String,
    pub at: Endpoint,
    /// The user and the password.
    login: Option<[Vec<u8>; 2]>,
}

impl Proxies {
    /// Reads the usual variables, and the URLs that tools' settings have.
    pub fn new(variable: impl Fn(&str) -> Option<String>, configured: &[String]) -> Self {
        let value = |name: &str| {
            let names = [name.to_owned(), name.to_ascii_uppercase()];
            names.iter().find_map(|name| variable(name).filter(|value| !value.trim().is_empty()))
        };
        let proxy = |name| value(name).map(|url| Proxy::parse(&url));
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            all: proxy("all_proxy"),
            configured: configured.iter().map(|url| Proxy::parse(url)).collect(),
            no_proxy: value("no_proxy").unwrap_or_default().to_ascii_lowercase(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Proxy> {
        [&self.http, &self.https, &self.all].into_iter().flatten().chain(&self.configured)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.iter().map(|proxy| &proxy.at)
    }

    /// The HTTP proxy that is at `host`.
    pub(super) fn at(&self, host: &Endpoint) -> Option<&Proxy> {
        self.iter().find(|proxy| proxy.at == *host && proxy.is_http())
    }

    /// Whether a variable names a proxy, and NO_PROXY does not exempt this host.
    pub(super) fn apply_to(&self, host: &Endpoint) -> bool {
        let mut entries = self.no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty());
        (self.http.is_some() || self.https.is_some() || self.all.is_some())
            && !entries.any(|entry| exempts(entry, host))
    }
}

/// Whether an entry of NO_PROXY covers a host: `*`, a domain, an address or a network.
fn exempts(entry: &str, host: &Endpoint) -> bool {
    if let Some((network, prefix)) = entry.split_once('/') {
        return match (network.parse(), host.name().parse(), prefix.parse::<u32>()) {
            (Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b)), Ok(n)) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros() >= n
            }
            (Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b)), Ok(n)) => {
                (a.to_bits() ^ b.to_bits()).leading_zeros() >= n
            }
            _ => false,
        };
    }
    let (name, port) = split_authority(entry);
    let domain = name.trim_start_matches(['*', '.']);
    let covers = entry == "*" || format!(".{}", host.name()).ends_with(&format!(".{domain}"));
    entry == host.name() || covers && port.is_none_or(|port| port == host.port)
}

impl Proxy {
    /// Reads a URL. What is wrong with it shows when the proxy is used.
    fn parse(url: &str) -> Self {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let login = login.map(|login| {
            let parts: [&str; 2] = login.split_once(':').unwrap_or((login, "")).into();
            parts.map(|part| percent_decode_str(part).collect())
        });
        let (name, port) = split_authority(rest.split('/').next().unwrap_or_default());
        let port = port.unwrap_or(if scheme == "http" { 80 } else { 1080 });
        Self { scheme, at: Endpoint::new(name, port), login }
    }

    pub fn is_http(&self) -> bool {
        self.scheme == "http"
    }

    /// The header lines that each request to it needs.
    pub fn headers(&self) -> String {
        let header = |login: &[Vec<u8>; 2]| {
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login.join(&b':')))
        };
        self.login.as_ref().map(header).unwrap_or_default()
    }

    /// Has the proxy at the other end of `stream` connect it to `host`.
    pub fn tunnel(&self, stream: &mut TcpStream, host: &Endpoint) -> io::Result<()> {
        match self.scheme.as_str() {
            "http" => self.http_tunnel(stream, host),
            "socks5" | "socks5h" | "socks" => self.socks_tunnel(stream, host),
            other => Err(io::Error::other(format!(
                "its URL starts with {}://, and kaizafs speaks http:// and socks5://",
                printable(other)
            ))),
        }
    }

    fn http_tunnel(&self, stream: &mut TcpStream, host: &Endpoint) -> io::Result<()> {
        let host = authority(host);
        let request = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{}\r\n", self.headers());
        stream.write_all(request.as_bytes())?;
        // One byte at a time, since those after the reply are the host's.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
            reply.extend(read::<1>(stream)?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&reply).map_err(io::Error::other)?;
        match response.code.unwrap_or_default() {
            200..300 => Ok(()),
            code => Err(io::Error::other(format!("it answered {code}"))),
        }
    }

    /// Follows RFC 1928, and RFC 1929 for a login.
    fn socks_tunnel(&self, stream: &mut TcpStream, host: &Endpoint) -> io::Result<()> {
        let counted = |bytes: &[u8]| {
            let length = u8::try_from(bytes.len()).map_err(io::Error::other)?;
            io::Result::Ok([&[length], bytes].concat())
        };
        let refused = |what| Err(io::Error::other(format!("it refused the {what}")));
        stream.write_all(if self.login.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] })?;
        match (read(stream)?, &self.login) {
            ([5, 0], _) => {}
            ([5, 2], Some([user, password])) => {
                stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat())?;
                let [_, 0] = read(stream)? else { return refused("login") };
            }
            _ => return refused("login"),
        }
        let name = counted(host.name().as_bytes())?;
        stream.write_all(&[&[5, 1, 0, 3][..], &name, &host.port.to_be_bytes()].concat())?;
        // The reply ends with an address, whose first byte is among these, and a port.
        let rest = match read(stream)? {
            [5, 0, _, 1, _] => 3 + 2,
            [5, 0, _, 4, _] => 15 + 2,
            [5, 0, _, 3, length] => usize::from(length) + 2,
            _ => return refused("connection"),
        };
        stream.read_exact(&mut vec![0; rest])
    }
}

fn read<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_curl_reads_it() {
        for (entry, name, expected) in [
            ("*", "a.test", true),
            (".corp.test", "git.corp.test", true),
            ("corp.test", "corp.test", true),
            ("corp.test", "notcorp.test", false),
            ("corp.test:8443", "corp.test", false),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/8", "11.2.3.4", false),
            ("fd00::1", "fd00::1", true),
        ] {
            assert_eq!(exempts(entry, &Endpoint::new(name, 443)), expected, "{entry} {name}");
        }
    }

    #[test]
    fn a_url_may_have_a_login_and_may_lack_a_scheme() {
        let proxy = Proxy::parse("me:p%40ss@Proxy.test:3128/");
        assert!(proxy.is_http() && proxy.at == Endpoint::new("proxy.test", 3128));
        assert_eq!(proxy.headers(), "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
    }
}
