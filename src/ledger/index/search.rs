//! Finding the entries that match a filter.

use std::io;

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{params, params_from_iter};

use super::{Index, is_rare, line_range, plan_key};
use crate::ledger::database::from_sql;
use crate::ledger::{Outcome, Tool};
use crate::types::{PlanId, RelPath, SessionId};

/// Which entries are wanted. Each field that is set narrows the choice.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only entries under one of these plans.
    pub plans: Vec<PlanId>,
    /// Only entries at this path or below it, at either end of a rename.
    pub path: Option<RelPath>,
    /// Only entries with a path that matches this SQLite `GLOB` once a `/` is put before it.
    pub path_glob: Option<String>,
    pub session: Option<SessionId>,
    /// Only entries of sessions whose ids start with this.
    pub session_prefix: Option<String>,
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
    /// Only the refused saves that wait until they are answered.
    pub waits_until_answered: bool,
    /// All but the seals.
    pub no_seals: bool,
    /// Only this many, the newest.
    pub last: Option<usize>,
}

impl Filter {
    /// The filter for the one entry with this number.
    pub fn entry(seq: u64) -> Self {
        let after_seq = Some(seq.saturating_sub(1));
        let before_seq = Some(seq.saturating_add(1));
        Self { after_seq, before_seq, ..Self::default() }
    }
}

/// Matches a glob against each distinct path once, by skipping through the index of paths.
const BY_DISTINCT_PATHS: &str = "seq IN (
    WITH RECURSIVE paths (name) AS (
        SELECT min(path) FROM entries WHERE path IS NOT NULL
        UNION ALL SELECT (SELECT min(path) FROM entries WHERE path > name)
        FROM paths WHERE name IS NOT NULL)
    SELECT seq FROM entries WHERE path IN (SELECT name FROM paths WHERE '/' || name GLOB ?)
    UNION ALL SELECT seq FROM entries INDEXED BY by_source
        WHERE source IS NOT NULL AND '/' || source GLOB ?)";

/// How a query goes through the entries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum QueryPlan {
    /// By whichever index narrows them most, and then sorting what it finds.
    Indexed,
    /// Back from the newest, with no index.
    Scan,
    /// Back from the newest of the refusals, of the plans' or of all, until there are enough.
    Walk,
}

impl Index {
    /// Where the matching lines start and end, oldest first.
    pub fn find(&self, filter: &Filter) -> io::Result<Vec<(u64, u64)>> {
        // Where most lines match, the newest are found sooner by looking than by sorting them all.
        const NEWEST: u64 = 5_000;
        let end = self.head()?.seq.min(filter.before_seq.unwrap_or(u64::MAX));
        let first = end.saturating_sub(NEWEST);
        if first > 0 && filter.last.is_some() && !self.matches_few_paths(filter, NEWEST)? {
            let after_seq = filter.after_seq.max(Some(first));
            let newest = self.select(&Filter { after_seq, ..filter.clone() }, QueryPlan::Scan)?;
            if Some(newest.len()) == filter.last {
                return Ok(newest);
            }
            let is_refused = filter.result == Some(Outcome::Refused);
            if is_refused || filter.path.is_some() && !self.matches_few_paths(filter, 4 * NEWEST)? {
                return self.select(filter, QueryPlan::Walk);
            }
        }
        self.select(filter, QueryPlan::Indexed)
    }

    /// Whether fewer than `limit` lines have a path that starts as the filter's does.
    fn matches_few_paths(&self, filter: &Filter, limit: u64) -> io::Result<bool> {
        let Some(path) = filter.path.as_ref().filter(|path| !path.is_root()) else {
            return Ok(false);
        };
        let sql = "SELECT 1 FROM entries WHERE path >= ? AND path < ? LIMIT 1 OFFSET ?";
        let values = params![path.as_bytes(), [path.as_bytes(), b"0"].concat(), limit as i64];
        let more = self.0.prepare_cached(sql).and_then(|mut query| query.exists(values));
        Ok(!more.map_err(from_sql)?)
    }

    /// Builds and runs the SQL query for a filter.
    fn select(&self, filter: &Filter, query_plan: QueryPlan) -> io::Result<Vec<(u64, u64)>> {
        let table = match query_plan {
            QueryPlan::Indexed => "entries",
            QueryPlan::Walk if filter.result == Some(Outcome::Refused) => {
                "entries INDEXED BY by_refusal"
            }
            QueryPlan::Walk if !filter.plans.is_empty() => "entries INDEXED BY by_plan",
            QueryPlan::Walk | QueryPlan::Scan => "entries NOT INDEXED",
        };
        let mut sql = format!("SELECT start, end FROM {table} WHERE 1");
        let mut values = vec![];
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
            let unindexed = if has_path && query_plan == QueryPlan::Indexed { "+" } else { "" };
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
        if let Some(glob) = &filter.path_glob {
            let is_alone = filter.session.is_none() && filter.plans.is_empty();
            let clause = if is_alone && query_plan == QueryPlan::Indexed {
                BY_DISTINCT_PATHS
            } else {
                "('/' || path GLOB ? OR '/' || source GLOB ?)"
            };
            and(clause, vec![glob.clone().into(), glob.clone().into()]);
        }
        if let Some(session) = &filter.session {
            and("session = ?", vec![session.to_string().into()]);
        }
        if let Some(prefix) = &filter.session_prefix {
            // `~` sorts after every hex digit.
            and(
                "session >= ? AND session < ?",
                vec![prefix.clone().into(), format!("{prefix}~").into()],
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
        if filter.waits_until_answered {
            and("rare AND tool = 'write'", vec![]);
        }
        if filter.nested {
            and("nested", vec![]);
        }
        // The `+` keeps SQLite from walking the whole table in order, past an index that narrows it.
        // One session's entries are in order in their index.
        let narrow = filter.path.is_some()
            || filter.session_prefix.is_some()
            || filter.since.or(filter.until).is_some();
        sql.push_str(if narrow && query_plan == QueryPlan::Indexed {
            " ORDER BY +seq DESC LIMIT ?"
        } else {
            " ORDER BY seq DESC LIMIT ?"
        });
        values.push(filter.last.map_or(-1, |last| last as i64).into());

        let query = || -> rusqlite::Result<Vec<(u64, u64)>> {
            self.0.prepare_cached(&sql)?.query_map(params_from_iter(&values), line_range)?.collect()
        };
        let mut found = query().map_err(from_sql)?;
        found.reverse();
        Ok(found)
    }

    /// The first and the last of the sessions whose ids start with `prefix`.
    pub fn sessions_starting(&self, prefix: &str) -> io::Result<Option<[SessionId; 2]>> {
        // `~` sorts after every hex digit.
        let sql = "SELECT (SELECT min(session) FROM entries WHERE session >= ?1 AND session < ?2),
                          (SELECT max(session) FROM entries WHERE session >= ?1 AND session < ?2)";
        let ids = self.0.query_row(sql, [prefix, &format!("{prefix}~")], |row| {
            Ok(row.get::<_, Option<String>>(0)?.zip(row.get(1)?))
        });
        Ok(ids.map_err(from_sql)?.map(|(first, last)| [first, last].map(SessionId::new)))
    }

    /// Where the newest line of a rare tool is.
    pub fn newest(&self, tool: Tool) -> io::Result<Option<(u64, u64)>> {
        Ok(self
            .select(
                &Filter { tool: Some(tool), last: Some(1), ..Filter::default() },
                QueryPlan::Indexed,
            )?
            .pop())
    }
}
