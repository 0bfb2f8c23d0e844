//! Finds bubblewrap and starts it with nothing of this process's but what it is given.
#![allow(unsafe_code, reason = "descriptors are set between fork and exec")]

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use super::environment::Environment;
use super::seccomp::syscall_result;

/// Finds a bubblewrap that is `trusted`. The system's comes first: PATH often holds a directory
/// that a sandboxed command can write.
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
            syscall_result(libc::syscall(
                libc::SYS_close_range,
                3u32,
                u32::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            ))?;
            descriptors
                .iter()
                .try_for_each(|&fd| syscall_result(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop))
        });
    }
    command
}

/// A bubblewrap that is ended, with all that is in it, when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            log::warn!("cannot end bubblewrap: {error}");
        }
    }
}
