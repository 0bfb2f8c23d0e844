//! Landing puts a new inode in a file's place. Programs go on seeing the number and the change time
//! that they saw before, as they would after writing in place.

use std::collections::HashMap;

use parking_lot::RwLock;

use crate::tree::{Identity, Stat, Time};

/// The identity and ctime to show for landed files, by their real inode numbers.
#[derive(Default)]
pub struct Aliases(RwLock<HashMap<u64, Alias>>);

struct Alias {
    born: i64,
    /// Unknown until the rename that sets it is done.
    real_ctime: Option<Time>,
    shown_identity: Identity,
    shown_ctime: Time,
}

impl Aliases {
    pub fn add(&self, real: Identity, real_ctime: Option<Time>, shown: &Stat) {
        let alias = Alias {
            born: real.born,
            real_ctime,
            shown_identity: shown.identity,
            shown_ctime: shown.ctime,
        };
        self.0.write().insert(real.ino, alias);
    }

    pub fn remove(&self, real: Identity) {
        let mut aliases = self.0.write();
        if aliases.get(&real.ino).is_some_and(|alias| alias.born == real.born) {
            aliases.remove(&real.ino);
        }
    }

    pub fn show(&self, mut stat: Stat) -> Stat {
        if let Some(alias) = self.0.read().get(&stat.identity.ino)
            && alias.born == stat.identity.born
        {
            stat.identity = alias.shown_identity;
            if alias.real_ctime.is_none_or(|ctime| ctime == stat.ctime) {
                stat.ctime = alias.shown_ctime;
            }
        }
        stat
    }
}
