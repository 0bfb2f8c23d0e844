//! Locks on ranges of a file that belong to an open file, and not to a process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Calls `fcntl` with F_OFD_SETLK or F_OFD_GETLK, for `len` bytes or, if that is zero, all the rest.
#[expect(unsafe_code, reason = "no safe wrapper has open file description locks")]
pub fn range_lock(
    file: &File,
    command: i32,
    mode: i32,
    start: u64,
    len: u64,
) -> io::Result<libc::flock> {
    let mut raw = libc::flock {
        l_type: mode as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: len as _,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and these commands only read and write the one `flock` given.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut raw) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(raw),
    }
}
