//! Copying directories quickly: by reflink where the disk can, and on several threads.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::OFlags;

use super::relocate::Relocation;
use crate::tree::{Stat, Tree, absent_as_none};
use crate::types::{Context, Error, RelPath, Result};

const MOST_THREADS: usize = 8;

/// What is to be copied, each directory before what is in it.
pub type Listing = Vec<(RelPath, Stat)>;

/// Lists `top` and all below it, but for the directories that `skips` picks. `None` if the files
/// take more than `limit` bytes.
pub fn list(
    from: &Tree,
    top: &RelPath,
    limit: u64,
    skips: &dyn Fn(&RelPath, &[Vec<u8>]) -> bool,
) -> io::Result<Option<Listing>> {
    let mut listing = Listing::new();
    let mut bytes = 0_u64;
    let mut pending = Vec::from_iter(from.find(top)?.map(|stat| (top.clone(), stat)));
    while let Some((path, stat)) = pending.pop() {
        if stat.is_dir() {
            // A build may be removing it.
            let opened = from.dir(&path).and_then(|dir| Ok((dir, from.list(&path)?)));
            let Some((dir, names)) = absent_as_none(opened)? else { continue };
            if skips(&path, &names) {
                continue;
            }
            for name in names {
                pending.extend(dir.find(&name)?.map(|stat| (path.join(name), stat)));
            }
        }
        bytes = bytes.saturating_add(stat.size);
        if bytes > limit {
            return Ok(None);
        }
        listing.push((path, stat));
    }
    Ok(Some(listing))
}

/// Copies what is listed to the same paths below `to`, where nobody else may be writing. Symlinks
/// are never followed, and sockets and pipes are left out.
pub fn copy(from: &Tree, to: &Path, listing: &Listing, moved: Option<&Relocation>) -> Result<()> {
    for (path, stat) in listing.iter().filter(|(_, stat)| stat.is_dir()) {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(true).mode(stat.mode & 0o777 | 0o700).create(to.join(path.as_path()))?;
    }
    let copy_one = |(path, stat): &(RelPath, Stat)| {
        let target = to.join(path.as_path());
        let copied = match stat {
            _ if stat.is_file() => copy_file(from, path, &target, moved),
            _ if stat.is_link() => from.read_link(path).and_then(|link| {
                let link = moved.and_then(|it| it.link(path, &link)).unwrap_or(link);
                symlink(std::ffi::OsStr::from_bytes(&link), &target)
            }),
            _ => Ok(()),
        };
        absent_as_none(copied).map(drop).context(format_args!("cannot copy {path}"))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        let shares = listing.chunks(listing.len().div_ceil(threads).max(1));
        let workers: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().try_for_each(&copy_one))).collect();
        workers.into_iter().try_for_each(|worker| {
            worker.join().unwrap_or_else(|_| Err(Error::Failed("copying files failed".into())))
        })
    })
}

/// Copies a whole directory to a new one.
pub fn copy_dir(from: &Path, to: &Path) -> Result<()> {
    let from = Tree::open(from)?;
    let listing = list(&from, &RelPath::ROOT, u64::MAX, &|_, _| false)?;
    copy(&from, to, &listing.unwrap_or_default(), None)
}

/// Copies a file with its mode and its time, which build tools go by.
fn copy_file(from: &Tree, path: &RelPath, to: &Path, moved: Option<&Relocation>) -> io::Result<()> {
    let mut source = from.open_file(path, OFlags::RDONLY)?;
    let about = source.metadata()?;
    let mut target = File::options().write(true).create_new(true).mode(0o600).open(to)?;
    target.set_permissions(Permissions::from_mode(about.permissions().mode() & 0o777))?;
    if let Some(moved) = moved.filter(|_| Relocation::may_name_root(path, about.len())) {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        if let Some(text) = moved.text(&bytes) {
            // Its new time outdates what Python has compiled from it.
            return target.write_all(&text);
        }
        target.write_all(&bytes)?;
    } else if rustix::fs::ioctl_ficlone(&target, &source).is_err() {
        io::copy(&mut source, &mut target)?;
    }
    target.set_modified(about.modified()?)
}
