//! Finishes a sandbox's mounts from outside, before the command starts. The owner of a user
//! namespace may enter it with every capability.
//!
//! bubblewrap has no option to keep the host's later mounts out, and they would arrive writable.
//! It also rereads the whole mount table for each mount, which for a home directory of a hundred
//! entries takes longer than all the rest.
#![allow(unsafe_code, reason = "a process with threads cannot enter a user namespace, so it forks")]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{self, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::overlay::Overlays;
use super::seccomp::syscall_result;

/// Shows each of `paths` read-only in the mount namespace `sandbox`, cuts that off from the host's,
/// and mounts the overlays.
pub fn finish(sandbox: &OwnedFd, paths: &[&Path], overlays: &Overlays) -> io::Result<()> {
    let paths = paths.iter().map(|path| CString::new(path.as_os_str().as_bytes()));
    let paths = paths.collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the ioctl takes no argument and returns a new descriptor.
    let owner = unsafe {
        OwnedFd::from_raw_fd(syscall_result(libc::ioctl(sandbox.as_raw_fd(), libc::NS_GET_USERNS))?)
    };
    // SAFETY: the child makes only system calls, and never returns.
    let child = unsafe {
        match syscall_result(libc::fork())? {
            0 => libc::_exit(
                match in_child(&owner, sandbox, &paths).and_then(|()| overlays.mount()) {
                    Ok(()) => 0,
                    Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
                },
            ),
            child => Pid::from_raw(child),
        }
    };
    let ended = retry_on_intr(|| waitpid(child, WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
    }
}

/// Does the mounting, in the forked child. It must not allocate: another thread may have held the
/// allocator's lock at the fork.
fn in_child(owner: &OwnedFd, sandbox: &OwnedFd, paths: &[CString]) -> io::Result<()> {
    let enter = |namespace: &OwnedFd| move_into_link_name_space(namespace.as_fd(), None);
    let cut_off =
        || mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC);
    enter(owner)?;
    // A mount can be copied only from a namespace that one owns, so this is a copy of the host's.
    // SAFETY: the descriptor table is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS)? };
    cut_off()?;
    let host = fs::open(c"/proc/self/ns/mnt", OFlags::RDONLY, Mode::empty())?;
    for path in paths {
        let Some(copy) = read_only_copy(path)? else { continue };
        enter(sandbox)?;
        let made = match FileType::from_raw_mode(fs::fstat(&copy)?.st_mode) {
            FileType::Directory => fs::mkdir(&**path, Mode::RWXU),
            _ => fs::mknodat(CWD, &**path, FileType::RegularFile, Mode::RUSR, 0),
        };
        made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
        mount::move_mount(&copy, c"", CWD, &**path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        enter(&host)?;
    }
    enter(sandbox)?;
    Ok(cut_off()?)
}

/// A detached, read-only copy of the mounts at `path`, or `None` if that has gone since it was
/// listed.
fn read_only_copy(path: &CStr) -> io::Result<Option<OwnedFd>> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
    let copy = match mount::open_tree(CWD, path, flags | OpenTreeFlags::AT_SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(None),
        copy => copy?,
    };
    let attr_set = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let size = size_of_val(&change);
    // SAFETY: the kernel reads `size` bytes of `change`, and the empty string.
    syscall_result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, copy.as_raw_fd(), c"".as_ptr(), flags, &change, size)
    })?;
    Ok(Some(copy))
}
