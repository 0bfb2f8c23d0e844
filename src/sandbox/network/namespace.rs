//! The sandbox's network namespace, as kaizafs uses it from outside.
//!
//! A socket belongs to the namespace in which it was made, so the stage makes them on request.
//! kaizafs owns the user namespace around it, and may therefore add addresses and bind low ports.
#![allow(unsafe_code, reason = "rustix does not wrap SO_NETNS_COOKIE")]

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::netlink;
use crate::sandbox::channel::{Channel, Message, SocketKind};
use crate::sandbox::seccomp::syscall_result;

const BACKLOG: i32 = 1024;

/// Makes a socket in this process's namespace.
pub fn socket(kind: SocketKind) -> io::Result<OwnedFd> {
    let (family, style, protocol) = match kind {
        SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM, None),
        SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM, None),
        SocketKind::Udp4 => (AddressFamily::INET, SocketType::DGRAM, None),
        SocketKind::Route => (AddressFamily::NETLINK, SocketType::RAW, None),
        SocketKind::Diag => {
            (AddressFamily::NETLINK, SocketType::RAW, Some(net::netlink::SOCK_DIAG))
        }
    };
    Ok(net::socket_with(family, style, SocketFlags::CLOEXEC, protocol)?)
}

/// Makes each socket that kaizafs asks for, until it closes the channel. This runs inside.
pub fn make_sockets(channel: &Channel) {
    while let Some((Message::Socket(kind), _)) = channel.receive() {
        let made = socket(kind);
        if made.and_then(|socket| channel.send_with(Message::Ready, &[socket.as_fd()])).is_err() {
            // An answer with no socket says that it failed.
            channel.send(Message::Ready);
        }
    }
}

pub struct Namespace {
    stage: Channel,
    diag: OwnedFd,
    cookie: u64,
    /// The ports on which the relay itself listens.
    own_ports: Vec<u16>,
}

impl Namespace {
    /// `stage` leads to [`make_sockets`].
    pub fn new(stage: Channel) -> io::Result<Self> {
        let diag = ask(&stage, SocketKind::Diag)?;
        Ok(Self { stage, cookie: cookie(&diag)?, diag, own_ports: Vec::new() })
    }

    /// Whether a socket is in this namespace, and not in that of a nested sandbox.
    pub fn has(&self, socket: &OwnedFd) -> bool {
        cookie(socket).is_ok_and(|cookie| cookie == self.cookie)
    }

    pub fn add_network(&self, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
        netlink::add_address(&ask(&self.stage, SocketKind::Route)?, address, prefix)
    }

    pub fn bind_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        let socket = UdpSocket::from(ask(&self.stage, SocketKind::Udp4)?);
        net::bind(&socket, &address)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// Listens on a port of every IPv4 address inside, without blocking.
    pub fn listen(&mut self, port: u16) -> io::Result<TcpListener> {
        let listener = TcpListener::from(ask(&self.stage, SocketKind::Tcp4)?);
        net::bind(&listener, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))?;
        net::listen(&listener, BACKLOG)?;
        listener.set_nonblocking(true)?;
        self.own_ports.push(port);
        Ok(listener)
    }

    /// A socket inside with which to connect to `address`.
    pub fn stream_for(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let kind = if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 };
        Ok(ask(&self.stage, kind)?.into())
    }

    /// The addresses on which the programs inside listen.
    pub fn servers(&self) -> io::Result<Vec<SocketAddr>> {
        let mut all = netlink::listeners(&self.diag)?;
        all.retain(|address| !self.own_ports.contains(&address.port()));
        Ok(all)
    }
}

fn ask(stage: &Channel, kind: SocketKind) -> io::Result<OwnedFd> {
    stage.send_with(Message::Socket(kind), &[])?;
    let socket = stage.receive().and_then(|(_, socket)| socket);
    socket.ok_or_else(|| io::Error::other("the sandbox made no socket"))
}

/// The number by which the kernel knows a socket's namespace.
fn cookie(socket: &OwnedFd) -> io::Result<u64> {
    let mut cookie = 0u64;
    let mut length = size_of_val(&cookie) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `cookie`.
    syscall_result(unsafe {
        let place = (&raw mut cookie).cast();
        let option = libc::SO_NETNS_COOKIE;
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, place, &mut length)
    })?;
    Ok(cookie)
}
