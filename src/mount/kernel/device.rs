//! The system's side of a mount: whether one can be made, and taking one away.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::types::{Context, Error, Result, printable};

pub const NAME: &str = "kaizafs";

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

/// Fails with the first of them.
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
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let wanted: Vec<u8> = path.as_os_str().as_bytes().iter().flat_map(escape).collect();
    let table = fs::read("/proc/self/mounts").unwrap_or_default();
    let mut mounts =
        table.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' '));
    let source =
        mounts.rfind(|fields| fields.clone().nth(1) == Some(&wanted)).and_then(|mut it| it.next());
    source == Some(NAME.as_bytes())
}

pub fn unmount(path: &Path) -> Result<()> {
    take_away(path, UnmountFlags::empty())
}

/// Takes the mount out of sight at once, though programs still use it.
pub fn detach(path: &Path) -> Result<()> {
    take_away(path, UnmountFlags::DETACH)
}

fn take_away(path: &Path, flags: UnmountFlags) -> Result<()> {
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
    match output.status.success() {
        true => Ok(()),
        false => Err(Error::Failed(format!("{doing}: {}", printable(output.stderr.trim_ascii())))),
    }
}

/// Takes away a mount whose process is gone. True if there was one.
pub fn clear_stale(path: &Path) -> Result<bool> {
    // Attributes may be cached, but `statfs` always asks.
    let stale = is_kaizafs(path)
        && matches!(rustix::fs::statfs(path), Err(Errno::NOTCONN | Errno::CONNABORTED));
    if stale {
        detach(path)?;
    }
    Ok(stale)
}
