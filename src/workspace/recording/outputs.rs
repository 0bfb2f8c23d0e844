//! Asking the ledger whether a path holds ignored output.

use super::ledger_lock::Ledger;
use crate::ledger::{Filter, Outcome, Tool};
use crate::types::{RelPath, Result};

/// How many of a file's newest entries are searched for one that is no undo.
const RECALL: usize = 32;

impl Ledger {
    /// Whether what is at a path was last made or changed as output.
    pub fn has_output_at(&self, path: &RelPath, is_dir: bool) -> Result<bool> {
        // A filter's path takes in all below it.
        let (tool, last) = if is_dir { (Some(Tool::Mkdir), None) } else { (None, Some(RECALL)) };
        let result = Some(Outcome::Ok);
        let filter = Filter { path: Some(path.clone()), result, tool, last, ..Filter::default() };
        let places = self.index()?.find(&filter)?;
        let mut is_undone = false;
        for place in places.into_iter().rev() {
            let entry = self.line(place)?.entry().map_err(std::io::Error::from)?;
            if !entry.landed() || entry.path != filter.path {
                continue;
            }
            if entry.tool != Tool::Revert {
                return Ok(entry.is_output() && (is_undone || entry.tool != Tool::Delete));
            }
            is_undone = true;
        }
        Ok(false)
    }
}
