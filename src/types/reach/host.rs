//! Hosts: one that is dialled, and an entry that allows some.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::types::InputError;

/// The ports that an entry allows if it names none.
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;

/// A name or an address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    name: String,
    pub port: u16,
}

/// An entry of NETWORK: a name, `*.` and a name, `*` or an address, with or without a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct HostPattern {
    name: String,
    port: Option<u16>,
}

/// A name's one spelling: in lower case, with no final dot, and `localhost` for its addresses.
fn canonical(name: &str) -> String {
    match name.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) if matches!(&*address.to_string(), "127.0.0.1" | "::1") => "localhost".into(),
        Ok(address) => address.to_string(),
        Err(_) => name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase(),
    }
}

fn write(f: &mut fmt::Formatter<'_>, name: &str, port: Option<u16>) -> fmt::Result {
    match port {
        Some(port) if name.contains(':') => write!(f, "[{name}]:{port}"),
        Some(port) => write!(f, "{name}:{port}"),
        None => f.write_str(name),
    }
}

impl Endpoint {
    pub fn new(name: &str, port: u16) -> Self {
        Self { name: canonical(name), port }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The entry that allows it. A name that a program made up may have none.
    pub fn pattern(&self) -> Result<HostPattern, InputError> {
        let pattern: HostPattern = self.to_string().parse()?;
        if pattern.is_wildcard() || !pattern.matches(self) {
            return Err(InputError::new(format!("`{self}` is not a host's name")));
        }
        Ok(pattern)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, &self.name, Some(self.port).filter(|port| !WEB_PORTS.contains(port)))
    }
}

impl HostPattern {
    pub fn is_wildcard(&self) -> bool {
        self.name.starts_with('*')
    }

    /// Whether it allows a name, on any of its ports. A wildcard never allows an address or
    /// `localhost`, and `*.example.org` does not allow `example.org`.
    pub fn matches_name(&self, name: &str) -> bool {
        let name = canonical(name);
        match self.name.strip_prefix('*') {
            None => self.name == name,
            Some(_) if name == "localhost" || name.parse::<IpAddr>().is_ok() => false,
            Some(ending) => name.len() > ending.len() && name.ends_with(ending),
        }
    }

    /// The ports that it allows.
    pub fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &WEB_PORTS }
    }

    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        self.ports().contains(&endpoint.port) && self.matches_name(&endpoint.name)
    }
}

impl FromStr for HostPattern {
    type Err = InputError;

    /// Reads an entry. A URL stands for its host.
    fn from_str(text: &str) -> Result<Self, InputError> {
        let bad = |why: &str| {
            InputError::new(format!("`{text}` is not a host: {why}"))
                .hint("Write api.example.com, '*.example.org' or localhost:5432.")
        };
        let host = match text.trim().split_once("://") {
            Some((_, rest)) => rest.split(['/', '?', '#']).next().unwrap_or_default(),
            None => text.trim(),
        };
        if host.contains('@') {
            // The text is left out, since it may hold a password.
            return Err(InputError::new("a host cannot have a user or a password before it"));
        }
        let is_address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let (name, port) = match host.rsplit_once(':').filter(|_| !is_address(host)) {
            Some((name, port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (name, Some(port.ok_or_else(|| bad("its port is not a number from 1 to 65535"))?))
            }
            None => (host, None),
        };
        let name = canonical(name);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_name = name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label);
        if !(is_name || name == "*" || is_address(&name)) || name.len() > MAX_NAME_BYTES {
            return Err(bad("a name has ASCII letters, digits, dashes and dots"));
        }
        Ok(Self { name, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write(f, &self.name, self.port)
    }
}
