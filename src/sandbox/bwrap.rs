//! Finds bubblewrap and starts it with nothing of this process's but what it is given.
#![allow(unsafe_code, reason = "descriptors and namespaces are set between fork and exec")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::move_into_link_name_space;

use super::environment::Environment;
use super::filter::checked;

/// The system's comes first: PATH often holds a directory that a sandboxed command can write.
pub fn find(env: &Environment, trusted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let directories = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from).into_iter();
    let mut candidates = directories.chain(env.search_path()).map(|dir| dir.join("bwrap"));
    candidates.find(|path| path.is_file() && trusted(path))
}

/// A command that makes the namespaces of every sandbox, and passes on only `descriptors`.
pub fn command(bwrap: &Path, descriptors: Vec<RawFd>) -> Command {
    let mut command = Command::new(bwrap);
    command.args(["--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1"]);
    command.args(["--die-with-parent", "--cap-drop", "ALL"]);
    // In kaizafs's group, Ctrl-C would end bubblewrap, and the sandbox with it.
    command.env_clear().current_dir("/").process_group(0);
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            checked(libc::syscall(
                libc::SYS_close_range,
                3u32,
                u32::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            ))?;
            descriptors
                .iter()
                .try_for_each(|&fd| checked(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop))
        });
    }
    command
}

/// A bubblewrap that is ended, with all that is in it, when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Stops the host's later mounts from appearing in a sandbox, where they would be writable.
/// bubblewrap has no option for it, but a namespace's owner may enter it with every capability.
pub fn detach(mount_namespace: &OwnedFd) -> io::Result<()> {
    // SAFETY: the ioctl takes no argument and returns a new descriptor.
    let owner = unsafe {
        OwnedFd::from_raw_fd(checked(libc::ioctl(
            mount_namespace.as_raw_fd(),
            libc::NS_GET_USERNS,
        ))?)
    };
    let enter_and_detach = || {
        move_into_link_name_space(owner.as_fd(), None)?;
        move_into_link_name_space(mount_namespace.as_fd(), None)?;
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
    };
    // SAFETY: the child makes only system calls, and never returns. A process with threads cannot
    // enter a user namespace itself.
    let child = unsafe {
        match checked(libc::fork())? {
            0 => libc::_exit(enter_and_detach().map_or_else(|errno| errno.raw_os_error(), |()| 0)),
            child => Pid::from_raw(child),
        }
    };
    let ended = rustix::io::retry_on_intr(|| waitpid(child, WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
    }
}
