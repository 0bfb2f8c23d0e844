//! Where in the ledger to look. Derived from it, and rebuilt when lost.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params, params_from_iter};

use super::{Chain, Head, Line, Outcome, Tool};
use crate::types::{Digest, PlanId, RelPath};

const SCHEMA: &str = "
    CREATE TABLE entries (
        seq INTEGER PRIMARY KEY, start INTEGER, end INTEGER, time INTEGER, tool TEXT,
        refused INTEGER, state INTEGER, session TEXT, plan BLOB, path BLOB, source BLOB);
    CREATE INDEX by_state ON entries (seq) WHERE state;
    CREATE INDEX by_refusal ON entries (seq) WHERE refused;
    CREATE INDEX by_time ON entries (time);
    CREATE INDEX by_session ON entries (session);
    CREATE INDEX by_plan ON entries (plan) WHERE plan IS NOT NULL;
    CREATE INDEX by_path ON entries (path) WHERE path IS NOT NULL;
    CREATE INDEX by_source ON entries (source) WHERE source IS NOT NULL;
    CREATE TABLE head (one INTEGER PRIMARY KEY, seq INTEGER, hash BLOB, start INTEGER, end INTEGER);";

/// Which entries are wanted. Each field that is set narrows the choice.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Under any of these.
    pub plans: Vec<PlanId>,
    /// At this path or below it, at either end of a rename.
    pub path: Option<RelPath>,
    pub session: Option<String>,
    pub result: Option<Outcome>,
    pub tool: Option<Tool>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub after_seq: Option<u64>,
    pub before_seq: Option<u64>,
    /// Only those that the state is folded from.
    pub state: bool,
    /// Only this many, the newest.
    pub last: Option<usize>,
}

pub struct Index(Connection);

/// Opens a derived database, starting it anew if it is damaged.
pub(super) fn open_derived(path: &Path, schema: &str) -> io::Result<Connection> {
    let open = || -> rusqlite::Result<Connection> {
        let mut db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(600))?;
        // Left in place, the log costs each short command no checkpoint.
        db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.pragma_update(None, "synchronous", "NORMAL")?;
        if db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
            db.pragma_update(None, "journal_mode", "WAL")?;
            let setup = db.transaction()?;
            setup.execute_batch(schema)?;
            setup.pragma_update(None, "user_version", 1)?;
            setup.commit()?;
        }
        Ok(db)
    };
    match open() {
        Err(error) if is_damage(&error) => remove_derived(path).map(|()| open())?,
        other => other,
    }
    .map_err(from_sql)
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
}

pub(super) fn remove_derived(path: &Path) -> io::Result<()> {
    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        match fs::remove_file(PathBuf::from(file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn from_sql(error: rusqlite::Error) -> io::Error {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DiskFull) => rustix::io::Errno::NOSPC.into(),
        _ => io::Error::other(format!("an index in the store failed: {error}")),
    }
}

impl Index {
    /// The caller holds the ledger's lock.
    pub fn open(path: &Path) -> io::Result<Self> {
        open_derived(path, SCHEMA).map(Self)
    }

    /// Has the next `open` build it anew.
    pub fn discard(path: &Path) -> io::Result<()> {
        remove_derived(path)
    }

    /// The newest line that is indexed.
    pub fn head(&self) -> io::Result<Head> {
        head(&self.0).map_err(from_sql)
    }

    /// Indexes the lines up to `end`. Lines that are not entries are left for `verify` to name.
    pub fn catch_up(&mut self, chain: &Chain, end: u64) -> io::Result<()> {
        let known = self.head()?;
        if known.end >= end && chain.contains(&known) {
            return Ok(());
        }
        let batch = self.0.transaction_with_behavior(TransactionBehavior::Immediate);
        let batch = batch.map_err(from_sql)?;
        let mut newest = head(&batch).map_err(from_sql)?;
        if !chain.contains(&newest) {
            batch.execute("DELETE FROM entries", []).map_err(from_sql)?;
            newest = Head::default();
        }
        let mut last = None;
        for line in chain.lines(newest.end, end)? {
            let line = line?;
            newest.seq += 1;
            insert(&batch, newest.seq, &line).map_err(from_sql)?;
            last = Some(line);
        }
        let Head { seq, hash, start, end } = last.map_or(newest, |line| line.head(newest.seq));
        let values = params![seq as i64, hash.0, start as i64, end as i64];
        batch.execute("REPLACE INTO head VALUES (1, ?, ?, ?, ?)", values).map_err(from_sql)?;
        batch.commit().map_err(from_sql)
    }

    /// Where the matching lines start and end, oldest first.
    pub fn find(&self, filter: &Filter) -> io::Result<Vec<(u64, u64)>> {
        let (mut sql, mut values) = ("SELECT start, end FROM entries WHERE 1".to_owned(), vec![]);
        let mut and = |clause: &str, more: Vec<Value>| {
            sql.push_str(" AND ");
            sql.push_str(clause);
            values.extend(more);
        };
        if !filter.plans.is_empty() {
            let marks = vec!["?"; filter.plans.len()].join(",");
            let plans = filter.plans.iter().map(|plan| plan_key(plan).into()).collect();
            and(&format!("plan IN ({marks})"), plans);
        }
        if let Some(path) = filter.path.as_ref().filter(|path| !path.is_root()) {
            // `0` is the byte after `/`.
            let bounds =
                ["", "/", "0"].map(|end| [path.as_bytes(), end.as_bytes()].concat().into());
            let clause =
                "(path = ? OR path > ? AND path < ? OR source = ? OR source > ? AND source < ?)";
            and(clause, [bounds.clone(), bounds].concat());
        }
        if let Some(session) = &filter.session {
            // `~` sorts after every hex digit.
            and(
                "session >= ? AND session < ?",
                vec![session.clone().into(), format!("{session}~").into()],
            );
        }
        match filter.result {
            Some(Outcome::Refused) => and("refused", vec![]),
            Some(Outcome::Ok) => and("NOT refused", vec![]),
            None => {}
        }
        if let Some(tool) = filter.tool {
            and("tool = ?", vec![tool.to_string().into()]);
        }
        for (clause, bound) in [
            ("time >= ?", filter.since.map(|time| time.as_millisecond())),
            ("time <= ?", filter.until.map(|time| time.as_millisecond())),
            ("seq > ?", filter.after_seq.map(|seq| seq as i64)),
            ("seq < ?", filter.before_seq.map(|seq| seq as i64)),
        ] {
            if let Some(bound) = bound {
                and(clause, vec![bound.into()]);
            }
        }
        if filter.state {
            and("state", vec![]);
        }
        sql.push_str(" ORDER BY seq DESC LIMIT ?");
        values.push(filter.last.map_or(-1, |last| last as i64).into());

        let query = || -> rusqlite::Result<Vec<(u64, u64)>> {
            let range = |row: &rusqlite::Row| {
                Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
            };
            self.0.prepare_cached(&sql)?.query_map(params_from_iter(&values), range)?.collect()
        };
        let mut found = query().map_err(from_sql)?;
        found.reverse();
        Ok(found)
    }
}

fn head(db: &Connection) -> rusqlite::Result<Head> {
    let read = |row: &rusqlite::Row| {
        let number = |column| row.get::<_, i64>(column).map(|value| value as u64);
        Ok(Head { seq: number(0)?, hash: Digest(row.get(1)?), start: number(2)?, end: number(3)? })
    };
    let mut query = db.prepare_cached("SELECT seq, hash, start, end FROM head")?;
    Ok(query.query_row([], read).optional()?.unwrap_or_default())
}

/// Half of an id tells plans apart, and halves the index.
fn plan_key(plan: &PlanId) -> Vec<u8> {
    plan.0.0[..16].to_vec()
}

fn insert(db: &Connection, seq: u64, line: &Line) -> rusqlite::Result<()> {
    let Ok(entry) = line.entry() else { return Ok(()) };
    db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
        params![
            seq as i64,
            line.start as i64,
            (line.start + line.text.len() as u64 + 1) as i64,
            entry.timestamp.as_millisecond(),
            entry.tool.to_string(),
            entry.result == Outcome::Refused,
            entry.shapes_state(),
            entry.session,
            entry.plan_hash.as_ref().map(plan_key),
            entry.path.as_ref().map(RelPath::as_bytes),
            entry.from.as_ref().map(RelPath::as_bytes),
        ],
    )?;
    Ok(())
}
