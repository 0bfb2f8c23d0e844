//! Turns signals into bytes on a pipe for a while, and then puts the old handling back.
#![allow(unsafe_code, reason = "neither rustix nor signal-hook can restore a signal's disposition")]

use std::io;
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use libc::c_int;
use rustix::pipe::{PipeFlags, pipe_with};

/// The pipe that the handler writes to. It is never closed: a handler may still be running on
/// another thread when [`Signals`] is dropped.
static PIPE: OnceLock<(OwnedFd, OwnedFd)> = OnceLock::new();

pub struct Caught {
    pub signal: c_int,
    /// Sent by the terminal driver, not by a process.
    pub from_terminal: bool,
}

pub struct Signals {
    reader: BorrowedFd<'static>,
    _handlers: Vec<Disposition>,
}

impl Signals {
    /// Catches these signals until the result is dropped. A signal that is ignored stays so, and
    /// the command inherits that, as under `nohup`.
    pub fn catch(signals: &[c_int]) -> io::Result<Self> {
        let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let mut caught =
            Self { reader: PIPE.get_or_init(|| pipe).0.as_fd(), _handlers: Vec::new() };
        while caught.next().is_some() {}
        for &signal in signals {
            let handler = Disposition::set(signal, record as *const () as usize);
            if handler.before.sa_sigaction != libc::SIG_IGN || signal == libc::SIGCHLD {
                caught._handlers.push(handler);
            }
        }
        Ok(caught)
    }

    /// The next signal that was caught, without waiting.
    pub fn next(&self) -> Option<Caught> {
        let mut bytes = [0; 2];
        let [signal, from_terminal] =
            rustix::io::read(self.reader, &mut bytes).ok().map(|_| bytes)?;
        Some(Caught { signal: signal.into(), from_terminal: from_terminal != 0 })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader
    }
}

extern "C" fn record(signal: c_int, info: *const libc::siginfo_t, _: *const libc::c_void) {
    let Some((_, writer)) = PIPE.get() else { return };
    // SAFETY: with SA_SIGINFO the kernel passes a valid `info`; `write` is async-signal-safe, and
    // the interrupted code gets its errno back.
    unsafe {
        let errno = *libc::__errno_location();
        let bytes = [signal as u8, u8::from((*info).si_code == libc::SI_KERNEL)];
        libc::write(writer.as_raw_fd(), bytes.as_ptr().cast(), bytes.len());
        *libc::__errno_location() = errno;
    }
}

/// A signal's handling, until this is dropped.
struct Disposition {
    signal: c_int,
    before: libc::sigaction,
}

impl Disposition {
    fn set(signal: c_int, handler: libc::sighandler_t) -> Self {
        // SAFETY: all zeroes is a valid `sigaction`, and `handler` is SIG_IGN, SIG_DFL or `record`.
        unsafe {
            let (mut action, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
            action.sa_sigaction = handler;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, &mut before);
            Self { signal, before }
        }
    }
}

impl Drop for Disposition {
    fn drop(&mut self) {
        // SAFETY: `before` is what the kernel gave for this signal.
        unsafe { libc::sigaction(self.signal, &self.before, std::ptr::null_mut()) };
    }
}

/// Sends a signal as `kill` does. A receiver that has ended needs none.
pub fn send(to: libc::pid_t, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(to, signal) };
}

/// Signals the rest of this process's group.
pub fn send_to_peers(signal: c_int) {
    let _ignored = Disposition::set(signal, libc::SIG_IGN);
    send(0, signal);
}

/// Stops this process until it is continued. Returns at once if no shell is there to continue it.
pub fn stop(signal: c_int, with_peers: bool) {
    let _default = Disposition::set(signal, libc::SIG_DFL);
    // Returning is the news. Told twice, the caller could undo the user's next Ctrl-Z.
    let _unreported = Disposition::set(libc::SIGCONT, libc::SIG_IGN);
    // The stop is pending before the shell can see a peer's, so even an instant `fg` cancels it.
    // SAFETY: all zeroes is the empty set, and the calls touch nothing but the two sets.
    unsafe {
        let (mut blocked, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigaddset(&mut blocked, signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        libc::raise(signal);
        if with_peers {
            send(0, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}

/// Makes `group` the terminal's foreground, also from the background. A terminal that has hung up
/// has none.
pub fn set_foreground(terminal: impl AsFd, group: rustix::process::Pid) {
    let _ignored = Disposition::set(libc::SIGTTOU, libc::SIG_IGN);
    if let Err(error) = rustix::termios::tcsetpgrp(terminal, group) {
        log::debug!("cannot hand over the terminal: {error}");
    }
}

/// A process's status as a shell gives it: its exit code, or 128 plus the signal that ended it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
