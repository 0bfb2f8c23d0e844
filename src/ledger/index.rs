//! Where in the ledger to look. Derived from it, and rebuilt when lost.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params, params_from_iter};
use serde::{Deserialize, Serialize};

use super::lock::{BlockedBy, QUIET_WAIT, report_wait};
use super::tally::Pending;
use super::{
    Chain, Checkpoint, Entry, FileMode, Head, Line, Occasion, Outcome, Step, Tool, Version,
};
use crate::types::{Digest, PlanId, RelPath};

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
    /// Only those in nested worktrees.
    pub nested: bool,
    /// All but the seals.
    pub no_seals: bool,
    /// Only this many, the newest.
    pub last: Option<usize>,
}

impl Filter {
    pub fn entry(seq: u64) -> Self {
        let (after_seq, before_seq) = (Some(seq.saturating_sub(1)), Some(seq.saturating_add(1)));
        Self { after_seq, before_seq, ..Self::default() }
    }
}

/// What the ledger last said that a path holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Held {
    pub version: Option<Version>,
    /// In milliseconds.
    pub time: i64,
}

/// A change that did not start from what the one before it left, as far as the hashes tell. One of
/// the two may be keyed, so the content can be the same.
#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub seq: u64,
    pub worktree: Option<String>,
    pub step: Step,
}

/// How a query goes through the entries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// By whichever index narrows them most, and then sorting what it finds.
    Indexed,
    /// Back from the newest, with no index.
    Scan,
    /// Back from the newest of the refusals, of the plans' or of all, until there are enough.
    Walk,
}

pub struct Index(pub(super) Connection);

/// Worth an index of their own, which the others would only make large.
fn is_rare(tool: Tool) -> bool {
    tool == Tool::Revert || !tool.changes_the_tree() && tool != Tool::Seal
}

/// Opens a derived database, starting it anew if it is damaged.
pub(super) fn open_derived(path: &Path, schema: &str) -> io::Result<Connection> {
    let open = || -> rusqlite::Result<Connection> {
        let mut db = Connection::open(path)?;
        db.busy_handler(Some(wait_while_busy(path)))?;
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

/// SQLite's busy handler for the database at `path`: it waits for up to ten minutes, and says
/// once whom for.
fn wait_while_busy(path: &Path) -> impl FnMut(i32) -> bool + Send + 'static {
    const LONGEST_WAIT: Duration = Duration::from_secs(600);
    // A database with a write-ahead log has its locks on this file. Opening it would drop ours.
    let mut locked_file = path.as_os_str().to_owned();
    locked_file.push("-shm");
    let mut began = Instant::now();
    let mut is_reported = false;
    move |attempts| {
        if attempts == 0 {
            began = Instant::now();
            is_reported = false;
        }
        if !is_reported && began.elapsed() > QUIET_WAIT && log::log_enabled!(log::Level::Info) {
            report_wait("an index of the store", fs::metadata(&locked_file), BlockedBy::WriteLock);
            is_reported = true;
        }
        std::thread::sleep(Duration::from_millis(1 << attempts.clamp(0, 6)));
        began.elapsed() < LONGEST_WAIT
    }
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
            for table in ["entries", "held", "gaps", "checkpoints", "tallies"] {
                batch.execute(&format!("DELETE FROM {table}"), []).map_err(from_sql)?;
            }
            newest = Head::default();
        }
        let (mut last, mut tallies) = (None, Pending::default());
        for line in chain.lines(newest.end, end)? {
            let line = line?;
            newest.seq += 1;
            insert(&batch, newest.seq, &line, &mut tallies).map_err(from_sql)?;
            last = Some(line);
        }
        tallies.write(&batch).map_err(from_sql)?;
        let Head { seq, hash, start, end } = last.map_or(newest, |line| line.head(newest.seq));
        let values = params![seq as i64, hash.0, start as i64, end as i64];
        batch.execute("REPLACE INTO head VALUES (1, ?, ?, ?, ?)", values).map_err(from_sql)?;
        batch.commit().map_err(from_sql)
    }

    /// Where the matching lines start and end, oldest first.
    pub fn find(&self, filter: &Filter) -> io::Result<Vec<(u64, u64)>> {
        // Where most lines match, the newest are found sooner by looking than by sorting them all.
        const NEWEST: u64 = 5_000;
        let end = self.head()?.seq.min(filter.before_seq.unwrap_or(u64::MAX));
        let first = end.saturating_sub(NEWEST);
        if first > 0 && filter.last.is_some() && !self.is_seldom(filter, NEWEST)? {
            let after_seq = filter.after_seq.max(Some(first));
            let newest = self.select(&Filter { after_seq, ..filter.clone() }, Route::Scan)?;
            if Some(newest.len()) == filter.last {
                return Ok(newest);
            }
            let is_refused = filter.result == Some(Outcome::Refused);
            if is_refused || filter.path.is_some() && !self.is_seldom(filter, 4 * NEWEST)? {
                return self.select(filter, Route::Walk);
            }
        }
        self.select(filter, Route::Indexed)
    }

    /// Whether fewer than `limit` lines have a path that starts as the filter's does.
    fn is_seldom(&self, filter: &Filter, limit: u64) -> io::Result<bool> {
        let Some(path) = filter.path.as_ref().filter(|path| !path.is_root()) else {
            return Ok(false);
        };
        let sql = "SELECT 1 FROM entries WHERE path >= ? AND path < ? LIMIT 1 OFFSET ?";
        let values = params![path.as_bytes(), [path.as_bytes(), b"0"].concat(), limit as i64];
        let more = self.0.prepare_cached(sql).and_then(|mut query| query.exists(values));
        Ok(!more.map_err(from_sql)?)
    }

    fn select(&self, filter: &Filter, route: Route) -> io::Result<Vec<(u64, u64)>> {
        let table = match route {
            Route::Indexed => "entries",
            Route::Walk if filter.result == Some(Outcome::Refused) => {
                "entries INDEXED BY by_refusal"
            }
            Route::Walk if !filter.plans.is_empty() => "entries INDEXED BY by_plan",
            Route::Walk | Route::Scan => "entries NOT INDEXED",
        };
        let (mut sql, mut values) = (format!("SELECT start, end FROM {table} WHERE 1"), vec![]);
        let mut and = |clause: &str, more: Vec<Value>| {
            sql.push_str(" AND ");
            sql.push_str(clause);
            values.extend(more);
        };
        if !filter.plans.is_empty() {
            let marks = vec!["?"; filter.plans.len()].join(",");
            let plans = filter.plans.iter().map(|plan| plan_key(plan).into()).collect();
            // A path narrows the choice more, and the `+` leaves its index to be used.
            let has_path = filter.path.as_ref().is_some_and(|path| !path.is_root());
            let unindexed = if has_path && route == Route::Indexed { "+" } else { "" };
            and(&format!("{unindexed}plan IN ({marks})"), plans);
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
            and(
                if is_rare(tool) { "rare AND tool = ?" } else { "tool = ?" },
                vec![tool.to_string().into()],
            );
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
        if filter.no_seals {
            and("tool != 'seal'", vec![]);
        }
        if filter.nested {
            and("nested", vec![]);
        }
        // The `+` keeps SQLite from walking the whole table in order, past an index that narrows it.
        let narrow = filter.path.is_some()
            || filter.session.is_some()
            || filter.since.or(filter.until).is_some();
        sql.push_str(if narrow && route == Route::Indexed {
            " ORDER BY +seq DESC LIMIT ?"
        } else {
            " ORDER BY seq DESC LIMIT ?"
        });
        values.push(filter.last.map_or(-1, |last| last as i64).into());

        let query = || -> rusqlite::Result<Vec<(u64, u64)>> {
            self.0.prepare_cached(&sql)?.query_map(params_from_iter(&values), range)?.collect()
        };
        let mut found = query().map_err(from_sql)?;
        found.reverse();
        Ok(found)
    }

    /// Where the newest line of a rare tool is.
    pub fn newest(&self, tool: Tool) -> io::Result<Option<(u64, u64)>> {
        Ok(self
            .select(
                &Filter { tool: Some(tool), last: Some(1), ..Filter::default() },
                Route::Indexed,
            )?
            .pop())
    }

    /// Where a task's newest checkpoint in a worktree is; with `start`, the one that began it.
    pub fn last_checkpoint(
        &self,
        task: PlanId,
        worktree: Option<&str>,
        start: bool,
    ) -> io::Result<Option<(u64, u64)>> {
        let (table, first) = if start { ("by_start", "AND first") } else { ("by_task", "") };
        let choice = format!(
            "INDEXED BY {table} WHERE task = ? AND worktree = ? {first} ORDER BY seq DESC LIMIT 1"
        );
        Ok(self.checkpoints(&choice, params![plan_key(&task), worktree.unwrap_or_default()])?.pop())
    }

    /// Where the checkpoints are whose ids start with these hex digits; two at most.
    pub fn checkpoints_named(&self, prefix: &str) -> io::Result<Vec<(u64, u64)>> {
        self.checkpoints("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", params![prefix])
    }

    fn checkpoints(
        &self,
        choice: &str,
        values: impl rusqlite::Params,
    ) -> io::Result<Vec<(u64, u64)>> {
        let sql = format!(
            "SELECT start, end FROM entries WHERE seq IN (SELECT seq FROM checkpoints {choice})"
        );
        let query =
            || self.0.prepare_cached(&sql)?.query_map(values, range)?.collect::<Result<_, _>>();
        query().map_err(from_sql)
    }

    /// `None` for a path that the ledger has never named.
    pub fn held(&self, worktree: Option<&str>, path: &RelPath) -> io::Result<Option<Held>> {
        held(&self.0, worktree.unwrap_or_default(), path).map_err(from_sql)
    }

    /// The paths below `dir` that the ledger says exist.
    pub fn held_below(&self, worktree: Option<&str>, dir: &RelPath) -> io::Result<Vec<RelPath>> {
        let [start, end] = match dir.is_root() {
            true => [vec![], vec![0xff; 256]],
            false => [b"/", b"0"].map(|end| [dir.as_bytes(), end].concat()),
        };
        let sql = "SELECT path FROM held WHERE worktree = ? AND path > ? AND path < ? AND mode";
        let query = || -> rusqlite::Result<Vec<RelPath>> {
            let path = |row: &rusqlite::Row| Ok(RelPath::ROOT.join(row.get::<_, Vec<u8>>(0)?));
            let values = params![worktree.unwrap_or_default(), start, end];
            self.0.prepare_cached(sql)?.query_map(values, path)?.collect()
        };
        query().map_err(from_sql)
    }

    /// The content that the ledger says is in some worktree now.
    pub fn held_content(&self) -> io::Result<Vec<Digest>> {
        let query = || -> rusqlite::Result<Vec<Digest>> {
            let mut query = self.0.prepare("SELECT content FROM held WHERE content IS NOT NULL")?;
            query.query_map([], |row| row.get(0).map(Digest))?.collect()
        };
        query().map_err(from_sql)
    }

    /// The gaps that no drift entry accounts for.
    pub fn gaps(&self) -> io::Result<Vec<Gap>> {
        let query = || -> rusqlite::Result<Vec<String>> {
            self.0
                .prepare_cached("SELECT gap FROM gaps")?
                .query_map([], |row| row.get(0))?
                .collect()
        };
        query().map_err(from_sql)?.iter().map(|gap| Ok(serde_json::from_str(gap)?)).collect()
    }

    pub fn forget_gap(&self, gap: &Gap) -> io::Result<()> {
        forget_gap(&self.0, gap.seq, &gap.step.path).map_err(from_sql)
    }
}

fn range(row: &rusqlite::Row) -> rusqlite::Result<(u64, u64)> {
    Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64))
}

fn forget_gap(db: &Connection, seq: u64, path: &RelPath) -> rusqlite::Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM gaps WHERE seq = ? AND path = ?")?;
    delete.execute(params![seq as i64, path.as_bytes()]).map(drop)
}

fn held(db: &Connection, worktree: &str, path: &RelPath) -> rusqlite::Result<Option<Held>> {
    let read = |row: &rusqlite::Row| {
        let content = row.get::<_, Option<[u8; 32]>>(1)?.map(Digest);
        let mode = row.get::<_, Option<u32>>(0)?.map(FileMode);
        Ok(Held { version: mode.map(|mode| Version { mode, content }), time: row.get(2)? })
    };
    let sql = "SELECT mode, content, time FROM held WHERE worktree = ? AND path = ?";
    db.prepare_cached(sql)?.query_row(params![worktree, path.as_bytes()], read).optional()
}

/// Keeps track of what each path holds. Doing it here, and not at landing, costs a save nothing.
fn track(db: &Connection, seq: u64, entry: &Entry) -> rusqlite::Result<()> {
    if let (Some(seq), Some(path)) = (entry.found_by(), &entry.path) {
        return forget_gap(db, seq, path);
    }
    let worktree = entry.worktree.as_deref().unwrap_or_default();
    let file = |version: Option<Version>| version.filter(|version| !version.is_dir());
    for Step { path, before, after } in entry.steps() {
        if entry.landed()
            && let Some(known) = held(db, worktree, &path)?
            && file(known.version) != file(before)
        {
            let step =
                Step { path: path.clone(), before: file(known.version), after: file(before) };
            let gap = serde_json::json!(Gap { seq, worktree: entry.worktree.clone(), step });
            db.prepare_cached("REPLACE INTO gaps VALUES (?, ?, ?)")?.execute(params![
                seq as i64,
                path.as_bytes(),
                gap.to_string()
            ])?;
        }
        db.prepare_cached("REPLACE INTO held VALUES (?, ?, ?, ?, ?)")?.execute(params![
            worktree,
            path.as_bytes(),
            after.map(|version| version.mode.0),
            after.and_then(|version| version.content).map(|digest| digest.0),
            entry.timestamp.as_millisecond(),
        ])?;
    }
    Ok(())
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
pub(super) fn plan_key(plan: &PlanId) -> Vec<u8> {
    plan.0.0[..16].to_vec()
}

fn insert(db: &Connection, seq: u64, line: &Line, tallies: &mut Pending) -> rusqlite::Result<()> {
    let Ok(entry) = line.entry() else { return Ok(()) };
    db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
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
            is_rare(entry.tool),
            entry.root.is_some(),
        ])?;
    if let Some(checkpoint) = Checkpoint::of(&entry) {
        db.prepare_cached("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)")?.execute(params![
            seq as i64,
            Digest::of(&line.text).to_string(),
            plan_key(&checkpoint.task),
            entry.worktree.as_deref().unwrap_or_default(),
            checkpoint.occasion == Occasion::Start,
        ])?;
    }
    tallies.count(db, &entry)?;
    if entry.landed() || entry.tool == Tool::Drift { track(db, seq, &entry) } else { Ok(()) }
}
