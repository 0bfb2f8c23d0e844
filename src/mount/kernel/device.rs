//! The system's side of a mount: whether one can be made, and taking one away.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::types::{Context, Error, MountEntry, MountTable, Result, printable};

/// The source and subtype under which the system lists a mount.
pub const NAME: &str = "kaizafs";

/// Something that the system lacks, and how to mend it.
pub struct Problem {
    pub cause: String,
    pub fix: String,
}

/// What would keep this user from mounting.
pub fn problems() -> Vec<Problem> {
    let problem = |cause: &str, fix: &str| Problem { cause: cause.into(), fix: fix.into() };
    let device = File::options().read(true).write(true).open("/dev/fuse").err().map(|error| {
        match error.kind() {
            ErrorKind::PermissionDenied => {
                problem("this user may not open /dev/fuse", "Run `sudo chmod 666 /dev/fuse`.")
            }
            _ => problem(
                "there is no usable /dev/fuse",
                "Run `sudo modprobe fuse`. Start a container with `--device /dev/fuse --cap-add SYS_ADMIN`.",
            ),
        }
    });
    let has_helper = || Command::new("fusermount3").arg("--version").output().is_ok();
    let helper = (!rustix::process::geteuid().is_root() && !has_helper())
        .then(|| problem("fusermount3 is not installed", "Run `sudo apt-get install fuse3`."));
    device.into_iter().chain(helper).collect()
}

/// Fails if this user cannot mount, with the first problem and its fix.
pub fn require_usable() -> Result<()> {
    match problems().first() {
        Some(Problem { cause, fix }) => {
            Err(Error::Failed(format!("cannot mount: {cause}\n  {fix}")))
        }
        None => Ok(()),
    }
}

/// Whether a kaizafs mount, working or not, is the topmost at this path.
pub fn is_kaizafs(path: &Path) -> bool {
    match MountTable::of_this_process() {
        Ok(table) => table.at(path).is_some_and(MountEntry::is_kaizafs),
        Err(error) => {
            log::debug!("cannot read the mount table: {error}");
            false
        }
    }
}

/// Unmounts, and fails if programs still use the mount.
pub fn unmount(path: &Path) -> Result<()> {
    unmount_with(path, UnmountFlags::empty())
}

/// Takes the mount out of sight at once, though programs still use it.
pub fn detach(path: &Path) -> Result<()> {
    unmount_with(path, UnmountFlags::DETACH)
}

/// Unmounts by system call, or through `fusermount3` if this user may not.
fn unmount_with(path: &Path, flags: UnmountFlags) -> Result<()> {
    let doing = format!("cannot unmount {}", path.display());
    if !is_kaizafs(path) {
        return Err(Error::input(format!("{} is not a kaizafs mount", path.display())));
    }
    match rustix::mount::unmount(path, flags | UnmountFlags::NOFOLLOW) {
        Err(Errno::PERM) => {}
        result => return result.context(doing),
    }
    let mut helper = Command::new("fusermount3");
    helper.arg(if flags.is_empty() { "-u" } else { "-uz" }).arg("--").arg(path);
    let output = helper.output().context(&doing)?;
    if !output.status.success() {
        return Err(Error::Failed(format!("{doing}: {}", printable(output.stderr.trim_ascii()))));
    }
    Ok(())
}

/// Detaches a mount whose process is gone, and returns whether there was one.
pub fn clear_stale(path: &Path) -> Result<bool> {
    // Attributes may be cached, but `statfs` always asks.
    let stale = is_kaizafs(path)
        && matches!(rustix::fs::statfs(path), Err(Errno::NOTCONN | Errno::CONNABORTED));
    if stale {
        detach(path)?;
    }
    Ok(stale)
}
