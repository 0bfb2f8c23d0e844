//! Which process is at the other end of a connection.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::workspace::{ExitWatch, Process};

/// The client's end of a connection, by the name that `/proc` gives its descriptors.
pub struct Socket(PathBuf);

impl Socket {
    /// Looks the connection up in the kernel's table.
    pub fn between(client: SocketAddr, server: SocketAddr) -> Option<Self> {
        let as_listed = |address| match address {
            SocketAddr::V4(it) => {
                Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(it.ip().octets()), it.port()))
            }
            SocketAddr::V6(_) => None,
        };
        let ends = [as_listed(client)?, as_listed(server)?];
        let table = fs::read_to_string("/proc/net/tcp")
            .inspect_err(|cause| log::debug!("cannot list the connections: {cause}"))
            .ok()?;
        let row = table.lines().find(|row| row.split_whitespace().skip(1).take(2).eq(&ends))?;
        let inode = row.split_whitespace().nth(9)?;
        Some(Self(format!("socket:[{inode}]").into()))
    }

    fn is_open_in(&self, pid: u32) -> bool {
        let mut links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        links.any(|link| fs::read_link(link.path()).is_ok_and(|name| name == self.0))
    }
}

/// The process that makes a browser's connections.
pub struct Client {
    pid: u32,
    exit: ExitWatch,
}

impl Client {
    /// The process that has this socket. There is none to be seen for another user's, or for sshd's.
    pub fn of(socket: &Socket) -> Option<Self> {
        let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
        let mut pids = names.filter_map(|name| name.to_str()?.parse().ok());
        let pid = pids.find(|pid| socket.is_open_in(*pid))?;
        Some(Self { pid, exit: Process::of(pid)?.watch_exit()? })
    }

    /// Whether this very process has the socket, and not a later one with its id.
    pub fn has(&self, socket: &Socket) -> bool {
        socket.is_open_in(self.pid) && !self.exit.has_ended()
    }
}
