//! The times that a session shows for a directory.
//!
//! A name comes or goes in the mount when a program asks, and in the real tree when its change
//! lands. Programs see the directory's times move at the first of these, and not at the second.

use std::collections::HashMap;
use std::io;

use parking_lot::RwLock;

use crate::tree::{Dir, Identity, Stat, Time};

#[derive(Default)]
pub struct DirTimes(RwLock<HashMap<Identity, Shown>>);

struct Shown {
    mtime: Time,
    ctime: Time,
    /// The real times that these stand for. Later ones come from a change made elsewhere.
    real_mtime: Time,
    real_ctime: Time,
    /// How many landings are changing the real ones just now.
    landings: u32,
}

impl Shown {
    fn of(real: &Stat) -> Self {
        Self {
            mtime: real.mtime,
            ctime: real.ctime,
            real_mtime: real.mtime,
            real_ctime: real.ctime,
            landings: 0,
        }
    }

    /// The mtime and ctime to show. `real` may have been read before the latest landing.
    fn times(&self, real: &Stat) -> (Time, Time) {
        if self.landings > 0 || real.ctime <= self.real_ctime {
            return (self.mtime, self.ctime);
        }
        (if real.mtime == self.real_mtime { self.mtime } else { real.mtime }, real.ctime)
    }

    fn stand_for(&mut self, real: &Stat) {
        if real.ctime >= self.real_ctime {
            self.real_mtime = real.mtime;
            self.real_ctime = real.ctime;
        }
    }

    fn catch_up(&mut self, real: &Stat) {
        (self.mtime, self.ctime) = self.times(real);
        self.stand_for(real);
    }
}

impl DirTimes {
    /// Replaces a directory's real times by those that programs are to see.
    pub fn show(&self, mut real: Stat) -> Stat {
        if real.is_dir()
            && let Some(shown) = self.0.read().get(&real.identity)
        {
            (real.mtime, real.ctime) = shown.times(&real);
        }
        real
    }

    /// Whether the times shown for this directory may differ from its real ones.
    pub fn has(&self, real: &Stat) -> bool {
        self.0.read().contains_key(&real.identity)
    }

    /// Moves a directory's shown times, for a change that a program has made at `ctime`.
    pub fn touch(&self, real: &Stat, mtime: Option<Time>, ctime: Time) {
        let mut dirs = self.0.write();
        let shown = dirs.entry(real.identity).or_insert_with(|| Shown::of(real));
        shown.catch_up(real);
        (shown.mtime, shown.ctime) = (mtime.unwrap_or(shown.mtime), ctime);
    }

    pub fn forget(&self, real: &Stat) {
        if real.is_dir() {
            self.0.write().remove(&real.identity);
        }
    }

    /// Runs a call that changes a real directory's names, and hides its effect on the times.
    pub fn quietly<T>(&self, dir: &Dir, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut dirs = self.0.write();
        let before = Stat::of(dir)?;
        let shown = dirs.entry(before.identity).or_insert_with(|| Shown::of(&before));
        shown.catch_up(&before);
        shown.landings += 1;
        drop(dirs);
        let result = call();
        let after = Stat::of(dir).unwrap_or(before);
        if let Some(shown) = self.0.write().get_mut(&before.identity) {
            shown.stand_for(&after);
            shown.landings = shown.landings.saturating_sub(1);
        }
        result
    }
}
