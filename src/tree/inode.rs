//! One inode, reached through a descriptor of any kind.
//!
//! Most calls refuse an O_PATH descriptor, so they go through its link in /proc. That link leads to
//! the inode itself, and no further if the inode is a symlink.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::{Stat, Time};

pub type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

/// The attributes to change; the others stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Time>,
    pub mtime: Option<Time>,
}

impl Attributes {
    /// `stat` as it is once these are set.
    pub fn applied_to(&self, mut stat: Stat) -> Stat {
        stat.mode = self.mode.map_or(stat.mode, |mode| stat.mode & libc::S_IFMT | mode & 0o7777);
        stat.owner.uid = self.uid.unwrap_or(stat.owner.uid);
        stat.owner.gid = self.gid.unwrap_or(stat.owner.gid);
        stat.atime = self.atime.unwrap_or(stat.atime);
        stat.mtime = self.mtime.unwrap_or(stat.mtime);
        stat
    }
}

pub struct Inode<Fd>(pub Fd);

pub(super) fn proc_path(fd: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

impl<Fd: AsFd> Inode<Fd> {
    /// A path that leads this process to the inode.
    pub fn path(&self) -> PathBuf {
        proc_path(self.0.as_fd())
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Stat::of(&self.0)
    }

    /// Opens the inode anew, with an offset and locks of its own.
    pub fn reopen(&self, flags: OFlags) -> io::Result<File> {
        Ok(fs::open(self.path(), flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn set(&self, wanted: &Attributes) -> io::Result<()> {
        if wanted.uid.is_some() || wanted.gid.is_some() {
            let uid = wanted.uid.map(Uid::from_raw);
            let gid = wanted.gid.map(Gid::from_raw);
            fs::chownat(&self.0, "", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = wanted.mode {
            fs::chmod(self.path(), Mode::from_raw_mode(mode & 0o7777))?;
        }
        if wanted.atime.is_some() || wanted.mtime.is_some() {
            let spec = |time: Option<Time>| match time {
                Some(time) => Timespec { tv_sec: time.secs, tv_nsec: time.nanos.into() },
                None => Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            };
            let times = Timestamps {
                last_access: spec(wanted.atime),
                last_modification: spec(wanted.mtime),
            };
            fs::utimensat(&self.0, "", &times, AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }

    pub fn xattr(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        let path = self.path();
        let mut value = vec![0; fs::getxattr_query(&path, name)?];
        let len = fs::getxattr(&path, name, &mut value[..])?;
        value.truncate(len);
        Ok(value)
    }

    pub fn xattr_names(&self) -> io::Result<Vec<Vec<u8>>> {
        let path = self.path();
        let mut list = match fs::listxattr_query(&path) {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
            size => vec![0; size?],
        };
        let len = fs::listxattr(&path, &mut list[..])?;
        list.truncate(len);
        Ok(list.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
    }

    pub fn xattrs(&self) -> io::Result<Xattrs> {
        let with_value = |name: Vec<u8>| self.xattr(&name).map(|value| (name, value));
        self.xattr_names()?.into_iter().map(with_value).collect()
    }

    /// Sets an extended attribute, or removes it if there is no value.
    pub fn set_xattr(&self, name: &[u8], value: Option<&[u8]>, flags: u32) -> io::Result<()> {
        Ok(match value {
            Some(value) => {
                fs::setxattr(self.path(), name, value, XattrFlags::from_bits_retain(flags))
            }
            None => fs::removexattr(self.path(), name),
        }?)
    }
}
