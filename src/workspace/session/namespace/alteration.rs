//! A change to a file's mode, owner, times or xattrs, on a real inode or on an image.

use std::os::fd::AsFd;

use rustix::io::Errno;

use crate::ledger::Tool;
use crate::tree::{Attributes, Inode, Stat, Xattrs};
use crate::types::Result;

const ACL: &[u8] = b"system.posix_acl_access";

pub enum Alteration<'a> {
    Attributes(&'a Attributes),
    Xattr { name: &'a [u8], value: Option<&'a [u8]>, flags: u32 },
}

impl Alteration<'_> {
    pub fn tool(&self) -> Tool {
        match self {
            Self::Attributes(wanted) if wanted.uid.is_some() || wanted.gid.is_some() => Tool::Chown,
            Self::Attributes(wanted) if wanted.mode.is_some() => Tool::Chmod,
            Self::Attributes(_) => Tool::Times,
            Self::Xattr { .. } => Tool::Xattr,
        }
    }

    pub fn apply(&self, inode: &Inode<impl AsFd>) -> std::io::Result<()> {
        match *self {
            Self::Attributes(wanted) => inode.set(wanted),
            Self::Xattr { name, value, flags } => inode.set_xattr(name, value, flags),
        }
    }

    /// Does to a draft's attributes what the filesystem would do to a file's.
    pub fn simulate(&self, stat: &mut Stat, xattrs: &mut Xattrs) -> Result<()> {
        let (name, value, flags) = match *self {
            Self::Attributes(wanted) => {
                *stat = wanted.applied_to(*stat);
                return Ok(());
            }
            Self::Xattr { name, value, flags } => (name, value, flags as i32),
        };
        let exists = xattrs.contains_key(name);
        if exists && flags & libc::XATTR_CREATE != 0 {
            return Err(Errno::EXIST.into());
        }
        if !exists && name != ACL && (value.is_none() || flags & libc::XATTR_REPLACE != 0) {
            return Err(Errno::NODATA.into());
        }
        let mut value = value;
        if name == ACL
            && let Some(acl) = value
        {
            let (permissions, says_more) = mode_of_acl(acl);
            stat.mode = stat.mode & !0o777 | permissions;
            value = value.filter(|_| says_more);
        }
        // One block holds all of a file's xattrs on ext4, and landing must not fail for them.
        let others = xattrs.iter().filter(|(other, _)| *other != name);
        let size: usize = others.map(|(name, value)| name.len() + value.len() + 20).sum();
        match value {
            Some(value) if size + name.len() + value.len() > 4000 => {
                return Err(Errno::NOSPC.into());
            }
            Some(value) => xattrs.insert(name.to_vec(), value.to_vec()),
            None => xattrs.remove(name),
        };
        Ok(())
    }
}

/// The permission bits that an ACL sets, which is how `sed -i` and `cp -p` set them, and whether it
/// says more than they do. After a 4-byte version, each entry has a tag, permissions and an id.
fn mode_of_acl(acl: &[u8]) -> (u32, bool) {
    let entries = acl.get(4..).unwrap_or_default().as_chunks::<8>().0;
    let bits = |wanted| {
        entries.iter().find(|[tag, ..]| *tag == wanted).map(|[_, _, bits, ..]| u32::from(bits & 7))
    };
    let owner = bits(0x01);
    let group = bits(0x04);
    let mask = bits(0x10);
    let other = bits(0x20);
    let [owner, group, other] = [owner, mask.or(group), other].map(Option::unwrap_or_default);
    (owner << 6 | group << 3 | other, entries.len() > 3)
}
