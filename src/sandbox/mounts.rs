//! The host's mount table, and the other paths by which it reaches a file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::join;
use crate::types::{Context, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    device: Vec<u8>,
    /// The part of the filesystem that is mounted.
    root: PathBuf,
    pub point: PathBuf,
    pub is_kaizafs: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mounts(pub Vec<Mount>);

impl Mounts {
    pub fn read() -> Result<Self> {
        let table = fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
        Ok(Self::parse(&table))
    }

    fn parse(table: &[u8]) -> Self {
        Self(table.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect())
    }

    /// The real paths of those that exist, and every other place where they are mounted.
    pub fn with_aliases<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let real = paths.into_iter().filter_map(|path| path.canonicalize().ok());
        real.flat_map(|path| self.aliases(&path).into_iter().chain([path])).collect()
    }

    /// Every place outside `path` that shows it, or a part of it.
    fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let same_file = |a: &Path, b: &Path| match (a.symlink_metadata(), b.symlink_metadata()) {
            (Ok(a), Ok(b)) => (a.dev(), a.ino()) == (b.dev(), b.ino()),
            _ => false,
        };
        // A candidate may lie under a later mount, and then it is some other file.
        let candidates = self.candidates(path).into_iter();
        candidates
            .filter(|(alias, original)| same_file(alias, original))
            .map(|(alias, _)| alias)
            .collect()
    }

    /// Pairs of a possible alias and the path, at or below `path`, that it would show.
    fn candidates(&self, path: &Path) -> Vec<(PathBuf, PathBuf)> {
        let mut found = Vec::new();
        for holder in &self.0 {
            let (top, within) = match path.strip_prefix(&holder.point) {
                Ok(rest) => (path, join(&holder.root, rest)),
                Err(_) if holder.point.starts_with(path) => (&*holder.point, holder.root.clone()),
                Err(_) => continue,
            };
            for other in self.0.iter().filter(|other| other.device == holder.device) {
                if let Ok(rest) = within.strip_prefix(&other.root) {
                    found.push((join(&other.point, rest), top.to_owned()));
                } else if let Ok(rest) = other.root.strip_prefix(&within) {
                    found.push((other.point.clone(), join(top, rest)));
                }
            }
        }
        found.retain(|(alias, _)| !alias.starts_with(path));
        found
    }
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').skip(2);
        let device = fields.next()?.to_vec();
        let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
        fields.find(|field| field == b"-")?;
        let (kind, source) = (fields.next()?, fields.next()?);
        let is_kaizafs = kind == b"fuse.kaizafs" || source == b"kaizafs";
        Some(Self { device, root, point, is_kaizafs })
    }
}

/// The kernel writes spaces, tabs, newlines and backslashes as three octal digits.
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

    const TABLE: &[u8] = b"1 0 8:1 /@ / rw shared:1 - btrfs /dev/a rw
2 1 8:1 /@home /home rw - btrfs /dev/a rw
3 1 8:1 / /mnt/whole\\040disk rw - btrfs /dev/a rw
4 1 8:1 /@home/u/app/src /srv/src rw - btrfs /dev/a rw
5 2 8:2 / /home/u/app/data rw - ext4 /dev/b rw
6 1 8:2 / /data rw - ext4 /dev/b rw
7 1 0:50 / /mnt/k rw master:3 - fuse kaizafs rw
";

    #[test]
    fn finds_mounts_of_a_parent_of_a_part_and_of_a_filesystem_below() {
        let found = Mounts::parse(TABLE).candidates(Path::new("/home/u/app"));
        let expected = [
            ("/mnt/whole disk/@home/u/app", "/home/u/app"),
            ("/srv/src", "/home/u/app/src"),
            ("/data", "/home/u/app/data"),
        ];
        for (alias, original) in expected {
            assert!(found.contains(&(alias.into(), original.into())), "{alias} in {found:?}");
        }
    }

    #[test]
    fn knows_a_kaizafs_mount_by_its_source() {
        let mounts = Mounts::parse(TABLE).0.into_iter().filter(|mount| mount.is_kaizafs);
        assert_eq!(mounts.map(|mount| mount.point).collect::<Vec<_>>(), [Path::new("/mnt/k")]);
    }
}
