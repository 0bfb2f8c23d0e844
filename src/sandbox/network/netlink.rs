//! The two requests that the relay makes of the kernel: rtnetlink(7)'s for an address, and
//! sock_diag(7)'s for the listening sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, RecvFlags, SendFlags};

const HEADER_BYTES: usize = 16;
const LOOPBACK_INDEX: u32 = 1;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;

/// Gives the loopback an address, which makes all of its network local.
pub fn add_address(route: &OwnedFd, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
    // An `ifaddrmsg`, and one attribute of eight bytes.
    let body = [
        &[libc::AF_INET as u8, prefix, 0, libc::RT_SCOPE_UNIVERSE][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &8u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &address.octets(),
    ];
    let flags = libc::NLM_F_CREATE | libc::NLM_F_ACK;
    ask(route, libc::RTM_NEWADDR, flags, &body.concat(), |_| {})
}

/// The addresses on which TCP sockets listen, in the namespace in which `diag` was made.
pub fn listeners(diag: &OwnedFd) -> io::Result<Vec<SocketAddr>> {
    let mut found = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        // An `inet_diag_req_v2` that names no one socket.
        let body = [
            &[family as u8, libc::IPPROTO_TCP as u8, 0, 0][..],
            &(1u32 << TCP_LISTEN).to_ne_bytes(),
            &[0; 48],
        ];
        let add = |answer: &[u8]| found.extend(local_address(answer));
        ask(diag, SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &body.concat(), add)?;
    }
    Ok(found)
}

/// Reads a socket's own address from an `inet_diag_msg`.
fn local_address(answer: &[u8]) -> Option<SocketAddr> {
    let address = match i32::from(*answer.first()?) {
        libc::AF_INET => IpAddr::from(field::<4>(answer, 8)?),
        _ => IpAddr::from(field::<16>(answer, 8)?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(field(answer, 4)?)))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Sends one request, and passes the body of each answer to `each`.
fn ask(
    socket: &OwnedFd,
    kind: u16,
    flags: i32,
    body: &[u8],
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let length = (HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    let request =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    // With the kernel named as the receiver, this process's privileges count, and not those of the
    // one that made the socket.
    net::sendto(socket, &request.concat(), SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    let mut buffer = [0; 8192];
    loop {
        let (length, _) = retry_on_intr(|| net::recv(socket, &mut buffer, RecvFlags::empty()))?;
        let mut rest = buffer.get(..length).unwrap_or_default();
        while let (Some(length), Some(kind)) = (field(rest, 0), field(rest, 4)) {
            let length = u32::from_ne_bytes(length) as usize;
            let body = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(u16::from_ne_bytes(kind).into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                return match field(body, 0).map_or(0, i32::from_ne_bytes) {
                    0 => Ok(()),
                    errno => Err(io::Error::from_raw_os_error(-errno)),
                };
            }
            each(body);
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
