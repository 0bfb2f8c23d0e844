//! Keeps the host's abstract sockets out of reach on a kernel whose Landlock cannot.
//!
//! An abstract name is looked up in the network namespace in which the socket was made, and a path
//! is not. So a process in an empty namespace makes every Unix socket that the sandbox asks for.
#![allow(unsafe_code, reason = "rustix does not wrap seccomp's notifications")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_addfd};
use rustix::io::Errno;

use super::channel::{Channel, Message};
use super::seccomp::{self, syscall_result};

/// Makes a Unix socket for each request from the sandbox, until kaizafs ends this process.
pub fn serve() -> io::Result<()> {
    let stage = Channel(io::stdin().as_fd().try_clone_to_owned()?);
    let Some((_, Some(listener))) = stage.receive() else { return Ok(()) };
    stage.send(Message::Ready);
    loop {
        if let Some(request) = seccomp::next_call(&listener)? {
            answer(&listener, &request);
        }
    }
}

/// Makes the socket that a process asked for, and installs it there as the result of its call.
fn answer(listener: &OwnedFd, request: &seccomp_notif) {
    let [_, kind, protocol, ..] = request.data.args.map(|argument| argument as i32);
    // SAFETY: `socket` returns a new descriptor, and the ioctl gets the structure that it reads.
    unsafe {
        let added =
            syscall_result(libc::socket(libc::AF_UNIX, kind, protocol)).and_then(|socket| {
                let socket = OwnedFd::from_raw_fd(socket);
                let addition = seccomp_notif_addfd {
                    id: request.id,
                    flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
                    srcfd: socket.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: (kind & libc::SOCK_CLOEXEC) as u32,
                };
                syscall_result(libc::ioctl(
                    listener.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                    &addition,
                ))
            });
        if let Err(error) = added {
            let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
            seccomp::answer(listener, request.id, Some(Err(errno)));
        }
    }
}
