//! Reading directories.
//!
//! Directories are never opened, which lets the kernel cache their listings. So an offset has to
//! mean the same in every listing: it is a hash of the name, and names are given in that order.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use crate::mount::Core;
use crate::mount::nodes::resolver::{Found, Parent};
use crate::mount::served::{DIR, View};
use crate::policy::TASKS_DIRECTORY;
use crate::tree::Stat;
use crate::types::Result;
use crate::workspace::Caller;

/// The listings that are being read, so that a large one is not made anew for each page.
const KEPT: usize = 16;
const DOTS: [(u64, &[u8]); 2] = [(1, b"."), (2, b"..")];

type Listing = Arc<[(u64, Vec<u8>)]>;

#[derive(Default)]
pub struct Listings(VecDeque<(u64, Listing)>);

fn offset_of(name: &[u8]) -> u64 {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(name) >> 2).max(3)
}

impl Core {
    fn listing(&self, caller: &Caller, dir: &Parent, offset: u64) -> Result<Listing> {
        let mut listings = self.listings.lock();
        let kept = listings
            .0
            .iter()
            .position(|(id, _)| *id == dir.id)
            .and_then(|at| listings.0.remove(at));
        drop(listings);
        if let Some((_, listing)) = kept.filter(|_| offset > 0) {
            return Ok(listing);
        }
        let mut names = match self.view(&dir.path)? {
            Some(View::Dir(served)) => {
                let mut names = self.session.view.list(&dir.path).unwrap_or_default();
                // `git clean` and `git stash --all` would try to remove each, and the tasks' notes.
                match crate::workspace::is_git(caller) {
                    true => names.retain(|name| !dir.path.join(name).is_within(TASKS_DIRECTORY)),
                    false => names.extend(served),
                }
                names
            }
            _ => self.session.view.list(&dir.path)?,
        };
        if dir.path.is_root() {
            names.insert(DIR.into());
        }
        let mut listing: Vec<_> = names.into_iter().map(|name| (offset_of(&name), name)).collect();
        listing.sort_unstable();
        Ok(listing.into())
    }

    /// Offers the entries after `offset`, each with the offset of the next, until one does not fit.
    pub fn list(
        &self,
        caller: &Caller,
        id: u64,
        offset: u64,
        mut is_full: impl FnMut(u64, &[u8], &Found) -> bool,
    ) -> Result<()> {
        let dir = self.parent(id)?;
        let listing = self.listing(caller, &dir, offset)?;
        let above = self.nodes.lock().parent(id).unwrap_or(id);
        for ((next, name), id) in
            DOTS.into_iter().zip([id, above]).filter(|((next, _), _)| *next > offset)
        {
            let stat = Stat { mode: libc::S_IFDIR, ..Stat::default() };
            if is_full(next, name, &Found { id, stat, ttl: Duration::ZERO }) {
                return Ok(());
            }
        }

        let rest =
            listing.get(listing.partition_point(|(next, _)| *next <= offset)..).unwrap_or_default();
        if rest.is_empty() {
            return Ok(());
        }
        let real = self.session.workspace.tree.dir(&dir.path);
        for (next, name) in rest {
            let path = dir.path.join(name);
            let stat = match (self.served_kind(&path), &real) {
                (Some(kind), _) => self.served_stat(&path, kind, None),
                (None, Ok(real)) => self.session.view.stat_in(real, &path),
                (None, Err(_)) => self.stat(&path),
            };
            let found = match stat {
                Err(error) if error.is_absent() => continue,
                stat => self.enter(&dir, &path, stat?),
            };
            if is_full(*next, name, &found) {
                self.forget(found.id, 1);
                break;
            }
        }
        let mut listings = self.listings.lock();
        listings.0.truncate(KEPT - 1);
        listings.0.push_front((id, listing.clone()));
        Ok(())
    }
}
