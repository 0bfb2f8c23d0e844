//! What the relay asks of the session that it serves.

use std::net::IpAddr;

use crate::types::Result;
use crate::types::reach::{Endpoint, HostPattern, Target};

/// Why a connection is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// No entry allows it. The process that asked may be unknown.
    NotListed { process: Option<u32> },
    /// Only a wildcard allows the name, and it leads to this private address.
    Private(IpAddr),
    /// The TLS hello or the HTTP request is for this other host.
    OtherName(String),
    /// The TLS hello or the HTTP request is malformed, so that its host is in doubt.
    Unreadable,
}

pub trait Gate: Send + Sync {
    /// The hosts that are allowed at this moment.
    fn hosts(&self) -> Vec<HostPattern>;

    /// Whether all other hosts are let through too.
    fn observes(&self) -> bool;

    /// Records a connection or a port. If that fails, it is not made.
    fn record(&self, target: Target) -> Result<()>;

    /// Records a refusal, and returns its notice, unless nobody need hear of it.
    fn refuse(&self, host: &Endpoint, denial: Denial) -> Option<String>;

    /// Writes to the standard error of a process inside, and then calls `then`. It does not block.
    fn tell(&self, process: u32, text: String, then: Box<dyn FnOnce() + Send>);

    /// The run has ended. A connection's thread may outlast it, and must record nothing more.
    fn close(&self);
}
