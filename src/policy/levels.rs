//! The least level that a task must have to change a path.

use std::collections::BTreeMap;

use super::list::List;
use crate::types::{Level, RelPath, Scope};

#[derive(Clone, Debug, Default)]
pub struct Levels(pub(super) BTreeMap<Level, List>);

impl Levels {
    pub fn minimum(&self, path: &RelPath) -> Level {
        self.highest(|paths| paths.guards(path))
    }

    /// A task's level: the one that its plan asks for, raised to the minimum of what it evidently
    /// covers. Gate 3 refuses any other path whose minimum is higher.
    pub fn effective(&self, asked: Level, scope: &Scope) -> Level {
        asked.max(self.highest(|paths| paths.is_met_by(scope)))
    }

    fn highest(&self, applies: impl Fn(&List) -> bool) -> Level {
        self.0.iter().rfind(|(_, paths)| applies(paths)).map_or(Level::L0, |(level, _)| *level)
    }
}
