//! The seccomp filter, which closes what namespaces leave open: the terminal's input, the kernel's
//! keyrings, and abstract sockets where Landlock cannot.
//!
//! It is assembled by hand because it must also cover the 32-bit calling convention, which any
//! program can use. The `seccompiler` crate builds a filter for one convention, and libseccomp would
//! add a C library to every installation.
#![allow(unsafe_code, reason = "rustix does not wrap seccomp")]

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use libc::{c_long, sock_filter};

use super::channel::{Channel, Message};
use super::scopes;
use crate::types::{Context, Error, Result};

/// The numbers of the system calls that matter, in one of the kernel's calling conventions.
struct Abi {
    audit_arch: u32,
    ioctl: &'static [u32],
    /// `add_key`, `request_key` and `keyctl`.
    keyring: [u32; 3],
    fcntl: &'static [u32],
    socket: u32,
    socketcall: Option<u32>,
}

/// x32 shares x86-64's `audit_arch`, and marks its numbers with this bit.
const X32: u32 = 0x4000_0000;
const IO_URING_SETUP: u32 = 425;

#[cfg(target_arch = "x86_64")]
const ABIS: &[Abi] = &[
    Abi {
        audit_arch: 0xc000_003e,
        ioctl: &[16, 514],
        keyring: [248, 249, 250],
        fcntl: &[72],
        socket: 41,
        socketcall: None,
    },
    Abi {
        audit_arch: 0x4000_0003,
        ioctl: &[54],
        keyring: [286, 287, 288],
        fcntl: &[55, 221],
        socket: 359,
        socketcall: Some(102),
    },
];
#[cfg(target_arch = "aarch64")]
const ABIS: &[Abi] = &[
    Abi {
        audit_arch: 0xc000_00b7,
        ioctl: &[29],
        keyring: [217, 218, 219],
        fcntl: &[25],
        socket: 198,
        socketcall: None,
    },
    Abi {
        audit_arch: 0x4000_0028,
        ioctl: &[54],
        keyring: [309, 310, 311],
        fcntl: &[55, 221],
        socket: 281,
        socketcall: None,
    },
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ABIS: &[Abi] = &[];

/// Offsets in `seccomp_data`. Of an argument only the low half counts, as it does to the kernel.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

const F_SETSIG: u32 = 10;
const SYS_SOCKET: u32 = 1;

/// Confines this process and its descendants. With a `broker`, that makes their Unix sockets.
pub fn confine(broker: Option<Channel>) -> Result<()> {
    if ABIS.is_empty() {
        return Err(Error::Failed("the sandbox runs on x86-64 and AArch64 only".into()));
    }
    let scoped = scopes::are_supported();
    if scoped {
        scopes::apply().context("cannot apply Landlock")?;
    }
    let program = program(scoped, broker.is_some());
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let flags = if broker.is_some() { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // SAFETY: the kernel only reads the program, whose instructions are still in scope.
    let outcome =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    let listener = syscall_result(outcome).context("cannot apply the seccomp filter")?;
    if let Some(broker) = broker {
        // SAFETY: with NEW_LISTENER the call returns a new descriptor.
        let listener = unsafe { OwnedFd::from_raw_fd(listener) };
        let sent = broker.send_with(Message::Ready, &[listener.as_fd()]);
        if sent.is_err() || broker.receive().is_none() {
            return Err(Error::Failed("the process that makes Unix sockets did not start".into()));
        }
    }
    Ok(())
}

/// A raw system call's result, with a negative one turned into the error in `errno`.
pub fn syscall_result(outcome: impl Into<c_long>) -> io::Result<i32> {
    i32::try_from(outcome.into())
        .ok()
        .filter(|&value| value >= 0)
        .ok_or_else(io::Error::last_os_error)
}

/// Assembles the filter. `scoped` says that Landlock confines signals, and `brokered` that the
/// broker makes Unix sockets.
fn program(scoped: bool, brokered: bool) -> Vec<sock_filter> {
    let fail = |errno: i32| vec![statement(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)];
    let mut program = Vec::new();
    for abi in ABIS {
        let mut rules = Vec::new();
        for &ioctl in abi.ioctl {
            for request in [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD] {
                rules.extend(on_call(
                    ioctl,
                    if_equal(SECOND_ARGUMENT, request as u32, fail(libc::EPERM)),
                ));
            }
        }
        rules.extend(abi.keyring.iter().flat_map(|&number| on_call(number, fail(libc::ENOSYS))));
        if !scoped {
            // With O_ASYNC it would have the terminal send any signal to its foreground.
            let refusal = if_equal(SECOND_ARGUMENT, F_SETSIG, fail(libc::EPERM));
            rules.extend(abi.fcntl.iter().flat_map(|&number| on_call(number, refusal.clone())));
        }
        if brokered {
            let ask = vec![statement(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF)];
            rules.extend(on_call(abi.socket, if_equal(FIRST_ARGUMENT, libc::AF_UNIX as u32, ask)));
            // These make sockets too, from arguments that a filter cannot see.
            rules.extend(on_call(IO_URING_SETUP, fail(libc::ENOSYS)));
            if let Some(number) = abi.socketcall {
                rules.extend(on_call(
                    number,
                    if_equal(FIRST_ARGUMENT, SYS_SOCKET, fail(libc::ENOSYS)),
                ));
            }
        }
        rules.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
        program.extend(if_equal(ARCH, abi.audit_arch, rules));
    }
    program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS));
    program
}

/// Instructions that run `then` for the system call with this number.
fn on_call(number: u32, then: Vec<sock_filter>) -> Vec<sock_filter> {
    let unmark = statement(libc::BPF_ALU | libc::BPF_AND, !X32);
    [vec![load(NUMBER), unmark, skip_unless(number, then.len())], then].concat()
}

/// Instructions that run `then` if the word at `offset` in `seccomp_data` is `value`.
fn if_equal(offset: u32, value: u32, then: Vec<sock_filter>) -> Vec<sock_filter> {
    [vec![load(offset), skip_unless(value, then.len())], then].concat()
}

fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// An instruction that skips `skip` others unless the loaded word is `value`.
fn skip_unless(value: u32, skip: usize) -> sock_filter {
    sock_filter { jf: skip as u8, ..statement(libc::BPF_JMP | libc::BPF_JEQ, value) }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_jump_fits_in_its_byte() {
        assert!(program(false, true).len() <= usize::from(u8::MAX));
    }
}
