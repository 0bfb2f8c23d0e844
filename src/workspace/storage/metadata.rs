//! All of a file but its bytes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::tree::{Attributes, Inode, Owner, Stat, Time, Xattrs};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metadata {
    pub mode: u32,
    pub owner: Owner,
    /// When it was last read and written; otherwise now.
    pub times: Option<(Time, Time)>,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The number of a device node.
    #[serde(default)]
    pub device: u64,
}

impl Metadata {
    pub fn plain(mode: u32, owner: Owner) -> Self {
        Self { mode, owner, times: None, xattrs: Vec::new(), device: 0 }
    }

    pub fn of(stat: &Stat, xattrs: &Xattrs) -> Self {
        Self {
            mode: stat.mode,
            owner: stat.owner,
            times: Some((stat.atime, stat.mtime)),
            xattrs: xattrs.clone().into_iter().collect(),
            device: stat.device,
        }
    }

    /// Gives a new inode this owner, mode, times and xattrs, as far as this process may.
    pub fn apply(&self, inode: &Inode<OwnedFd>) -> io::Result<()> {
        let made = inode.stat()?;
        if made.owner != self.owner {
            let uid = Some(self.owner.uid);
            let gid = Some(self.owner.gid);
            let given = inode.set(&Attributes { uid, gid, ..Attributes::default() });
            match given.or_else(|_| inode.set(&Attributes { gid, ..Attributes::default() })) {
                // Only root gives files away. Anyone else keeps it, as after an editor's save.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EINVAL)) => {}
                given => given?,
            }
        }
        for (name, value) in &self.xattrs {
            match inode.set_xattr(name, Some(value), 0) {
                Err(_) if name.starts_with(b"security.") || name.starts_with(b"trusted.") => {}
                // A draft accepts any xattr. If this filesystem does not, the file still lands.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => {}
                other => other?,
            }
        }
        let (atime, mtime) = self.times.unzip();
        let mode = Some(self.mode).filter(|mode| made.is_file() && *mode != made.mode);
        inode.set(&Attributes { mode, atime, mtime, ..Attributes::default() })
    }
}
