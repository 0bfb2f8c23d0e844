//! Where in the ledger to look: an SQLite database that is derived from it, and rebuilt when lost.
//!
//! [`update`] fills it. Each other module has the queries of one subject.

mod checkpoints;
mod paths;
mod search;
mod tally;
mod update;

use std::io;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

pub use paths::LastRecorded;
pub use search::Filter;
pub use tally::{Tally, Topic};

use super::database::{from_sql, open_derived, remove_derived};
use super::{Head, Tool};
use crate::types::{Digest, PlanId, WorktreeName};

const SCHEMA: &str = "
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY, start INTEGER, end INTEGER, time INTEGER, tool TEXT,
        refused INTEGER, state INTEGER, session TEXT, plan BLOB, path BLOB, source BLOB,
        rare INTEGER, nested INTEGER);
    CREATE INDEX by_tool ON entries (tool) WHERE rare;
    CREATE INDEX by_nesting ON entries (seq) WHERE nested;
    CREATE TABLE held (
        worktree TEXT, path BLOB, mode INTEGER, content BLOB, time INTEGER,
        PRIMARY KEY (worktree, path)) WITHOUT ROWID;
    CREATE TABLE gaps (seq INTEGER, path BLOB, gap TEXT, PRIMARY KEY (seq, path)) WITHOUT ROWID;
    CREATE TABLE checkpoints (
        seq INTEGER PRIMARY KEY, id TEXT, task BLOB, worktree TEXT, first INTEGER);
    CREATE INDEX by_id ON checkpoints (id);
    CREATE INDEX by_task ON checkpoints (task, worktree);
    CREATE INDEX by_start ON checkpoints (task, worktree) WHERE first;
    CREATE INDEX by_state ON entries (seq) WHERE state;
    CREATE INDEX by_refusal ON entries (seq) WHERE refused;
    CREATE INDEX by_time ON entries (time);
    CREATE INDEX by_session ON entries (session);
    CREATE INDEX by_plan ON entries (plan) WHERE plan IS NOT NULL;
    CREATE INDEX by_path ON entries (path) WHERE path IS NOT NULL;
    CREATE INDEX by_source ON entries (source) WHERE source IS NOT NULL;
    CREATE TABLE tallies (
        topic BLOB, key BLOB, changes INTEGER, refusals INTEGER,
        PRIMARY KEY (topic, key)) WITHOUT ROWID;
    CREATE INDEX by_changes ON tallies (topic, changes DESC) WHERE changes > 0;
    CREATE INDEX by_refusals ON tallies (topic, refusals DESC) WHERE refusals > 0;
    CREATE TABLE head (one INTEGER PRIMARY KEY, seq INTEGER, hash BLOB, start INTEGER, end INTEGER);";

/// The index of one chain.
pub struct Index(Connection);

/// Whether a tool's entries are few enough to be worth an SQL index of their own.
fn is_rare(tool: Tool) -> bool {
    tool == Tool::Revert || !tool.changes_the_tree() && tool != Tool::Seal
}

impl Index {
    /// Opens the index, making it if need be. The caller holds the ledger's lock.
    pub fn open(path: &Path) -> io::Result<Self> {
        open_derived(path, SCHEMA).map(Self)
    }

    /// Removes the index, so that the next `open` builds it anew.
    pub fn discard(path: &Path) -> io::Result<()> {
        remove_derived(path)
    }

    /// The newest line that is indexed.
    pub fn head(&self) -> io::Result<Head> {
        head(&self.0).map_err(from_sql)
    }
}

/// Reads where a line starts and ends from a row's first two columns.
fn line_range(row: &rusqlite::Row) -> rusqlite::Result<(u64, u64)> {
    Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
}

fn head(db: &Connection) -> rusqlite::Result<Head> {
    let read = |row: &rusqlite::Row| {
        let number = |column| row.get::<_, i64>(column).map(|value| value as u64);
        Ok(Head { seq: number(0)?, hash: Digest(row.get(1)?), start: number(2)?, end: number(3)? })
    };
    let mut query = db.prepare_cached("SELECT seq, hash, start, end FROM head")?;
    Ok(query.query_row([], read).optional()?.unwrap_or_default())
}

/// A plan's key in the tables: the first half of its id, which tells plans apart and halves the
/// index.
fn plan_key(plan: &PlanId) -> Vec<u8> {
    plan.0.0[..16].to_vec()
}

/// A worktree as the tables have it. The main one is the empty text.
fn worktree_key(worktree: Option<&WorktreeName>) -> &str {
    worktree.map_or("", WorktreeName::as_str)
}
