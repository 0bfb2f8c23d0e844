//! The host's mount table, and the other paths by which it reaches a file.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::join;
use crate::types::{Context, MountEntry, MountTable, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct Mounts(pub Vec<MountEntry>);

impl Mounts {
    pub fn read() -> Result<Self> {
        let table = MountTable::of_this_process().context("cannot read /proc/self/mountinfo")?;
        Ok(Self(table.0))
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

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"1 0 8:1 /@ / rw shared:1 - btrfs /dev/a rw
2 1 8:1 /@home /home rw - btrfs /dev/a rw
3 1 8:1 / /mnt/whole\\040disk rw - btrfs /dev/a rw
4 1 8:1 /@home/u/app/src /srv/src rw - btrfs /dev/a rw
5 2 8:2 / /home/u/app/data rw - ext4 /dev/b rw
6 1 8:2 / /data rw - ext4 /dev/b rw
";

    #[test]
    fn finds_mounts_of_a_parent_of_a_part_and_of_a_filesystem_below() {
        let found = Mounts(MountTable::parse(TABLE).0).candidates(Path::new("/home/u/app"));
        let expected = [
            ("/mnt/whole disk/@home/u/app", "/home/u/app"),
            ("/srv/src", "/home/u/app/src"),
            ("/data", "/home/u/app/data"),
        ];
        for (alias, original) in expected {
            assert!(found.contains(&(alias.into(), original.into())), "{alias} in {found:?}");
        }
    }
}
