//! A process's mounts, as `/proc/PID/mountinfo` lists them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The mounts in the kernel's order, in which one that covers another comes after it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MountTable(pub Vec<MountEntry>);

#[derive(Debug, PartialEq, Eq)]
pub struct MountEntry {
    /// What `/proc/PID/fdinfo` calls `mnt_id`.
    pub id: u64,
    /// The filesystem's device, as `MAJOR:MINOR`.
    pub device: Vec<u8>,
    /// The part of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The filesystem's type, such as `ext4` or `fuse.kaizafs`.
    kind: Vec<u8>,
    source: Vec<u8>,
}

impl MountTable {
    pub fn of_this_process() -> io::Result<Self> {
        Ok(Self::parse(&fs::read("/proc/self/mountinfo")?))
    }

    pub fn of_process(pid: u32) -> io::Result<Self> {
        Ok(Self::parse(&fs::read(format!("/proc/{pid}/mountinfo"))?))
    }

    pub fn parse(table: &[u8]) -> Self {
        Self(table.split(|&byte| byte == b'\n').filter_map(MountEntry::parse).collect())
    }

    /// The topmost of the mounts whose mountpoint is `path`.
    pub fn at(&self, path: &Path) -> Option<&MountEntry> {
        self.0.iter().rfind(|mount| mount.point == path)
    }
}

impl MountEntry {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let id = std::str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let device = fields.nth(1)?.to_vec();
        let root = unescape(fields.next()?);
        let point = unescape(fields.next()?);
        // Any number of optional fields come before the dash.
        fields.find(|field| field == b"-")?;
        let kind = fields.next()?.to_vec();
        let source = fields.next()?.to_vec();
        Some(Self { id, device, root, point, kind, source })
    }

    pub fn is_fuse(&self) -> bool {
        self.kind.starts_with(b"fuse")
    }

    /// Whether this is a kaizafs mount, working or not.
    pub fn is_kaizafs(&self) -> bool {
        self.kind == b"fuse.kaizafs" || self.source == b"kaizafs"
    }
}

/// Decodes a path, in which the kernel writes spaces, tabs, newlines and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    let mut rest = field;
    loop {
        rest = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                tail
            }
            [byte, tail @ ..] => {
                bytes.push(*byte);
                tail
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_topmost_mount_at_a_path() {
        let table = MountTable::parse(
            b"1 0 8:1 /@ /mnt/a\\040b rw shared:1 - btrfs /dev/a rw\n\
              7 1 0:50 / /mnt/a\\040b rw master:3 shared:4 - fuse kaizafs rw\n\
              8 1 0:51 / /mnt/c rw - fuse.sshfs host: rw\n\
              9 1 0:52 / /mnt/d rw - tmpfs  rw\n",
        );
        let facts =
            |path| table.at(Path::new(path)).map(|it| (it.id, it.is_fuse(), it.is_kaizafs()));
        assert_eq!(facts("/mnt/a b"), Some((7, true, true)));
        assert_eq!(facts("/mnt/c"), Some((8, true, false)));
        assert_eq!(facts("/mnt/d"), Some((9, false, false)));
        assert_eq!(facts("/mnt"), None);
    }
}
