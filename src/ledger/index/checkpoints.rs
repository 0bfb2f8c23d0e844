//! Finding checkpoints, by their task or their id.

use std::io;

use rusqlite::params;

use super::{Index, line_range, plan_key, worktree_key};
use crate::ledger::database::from_sql;
use crate::types::{IdPrefix, PlanId, WorktreeName};

impl Index {
    /// Where a task's newest checkpoint in a worktree is; with `start`, the one that began it.
    pub fn last_checkpoint(
        &self,
        task: PlanId,
        worktree: Option<&WorktreeName>,
        start: bool,
    ) -> io::Result<Option<(u64, u64)>> {
        let (table, first) = if start { ("by_start", "AND first") } else { ("by_task", "") };
        let choice = format!(
            "INDEXED BY {table} WHERE task = ? AND worktree = ? {first} ORDER BY seq DESC LIMIT 1"
        );
        Ok(self.checkpoints(&choice, params![plan_key(&task), worktree_key(worktree)])?.pop())
    }

    /// Where the checkpoints are whose ids start with these hex digits; two at most.
    pub fn checkpoints_named(&self, prefix: &IdPrefix) -> io::Result<Vec<(u64, u64)>> {
        self.checkpoints("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", params![prefix.to_string()])
    }

    fn checkpoints(
        &self,
        choice: &str,
        values: impl rusqlite::Params,
    ) -> io::Result<Vec<(u64, u64)>> {
        let sql = format!(
            "SELECT start, end FROM entries WHERE seq IN (SELECT seq FROM checkpoints {choice})"
        );
        let query = || {
            self.0.prepare_cached(&sql)?.query_map(values, line_range)?.collect::<Result<_, _>>()
        };
        query().map_err(from_sql)
    }
}
