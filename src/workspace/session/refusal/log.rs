//! Recording a session's refusals, so that a flood of the same one takes few entries.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::gate::review_mark;
use crate::ledger::Entry;
use crate::types::{Digest, Refusal, RelPath, Result, SessionId};
use crate::workspace::Workspace;
use crate::workspace::threads::schedule::Job;

const REMEMBERED: usize = 256;
/// Identical refusals within this time share an entry. It doubles while they keep coming.
const FIRST_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(600);
/// How many distinct refusals are counted at once, which bounds their memory.
const MOST_FLOODS: usize = 10_000;

/// Records a session's refusals, and remembers the latest.
pub struct RefusalLog {
    workspace: Arc<Workspace>,
    session: SessionId,
    latest: Mutex<VecDeque<Refusal>>,
    floods: Mutex<HashMap<Sameness, Flood>>,
}

/// What two refusals must have in common to share an entry.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Sameness {
    refusal: Refusal,
    program: String,
    change: Digest,
}

/// The repeats of one refusal.
struct Flood {
    entry: Entry,
    /// How many the ledger does not have yet.
    repeats: u64,
    since: Instant,
    window: Duration,
}

impl RefusalLog {
    pub fn new(workspace: Arc<Workspace>, session: SessionId) -> Self {
        Self { workspace, session, latest: Mutex::default(), floods: Mutex::default() }
    }

    fn remember(&self, refusal: &Refusal) {
        let mut latest = self.latest.lock();
        latest.truncate(REMEMBERED - 1);
        latest.push_front(refusal.clone());
    }

    /// The latest refusal at or below a path.
    pub fn latest(&self, path: &RelPath) -> Option<Refusal> {
        let concerns = |it: &&Refusal| it.path.as_ref().is_some_and(|at| at.is_within(path));
        self.latest.lock().iter().find(concerns).cloned()
    }

    /// Records refusals that share one notice, or fails. Returns the hash of the last line.
    pub fn record_now(
        &self,
        mut refused: Vec<(Entry, Refusal)>,
        notice: &Refusal,
    ) -> Result<Digest> {
        self.remember(notice);
        for (entry, _) in &mut refused {
            entry.session.clone_from(&self.session);
        }
        self.workspace.quota.require_room_to_record()?;
        self.workspace.recorder.record_refusals(refused, notice)
    }

    /// Records a refusal now, or later with its repeats or when the ledger can take it.
    pub fn record(&self, entry: Entry, refusal: &Refusal) {
        let program = entry.actor.as_ref().map(|actor| actor.program.clone()).unwrap_or_default();
        let sameness = Sameness { refusal: refusal.clone(), program, change: review_mark(&entry) };
        let since = self.workspace.schedule.now();
        let mut floods = self.floods.lock();
        if let Some(flood) = floods.get_mut(&sameness) {
            flood.repeats += 1;
            return self.remember(refusal);
        }
        if floods.len() < MOST_FLOODS {
            let flood = Flood { entry: entry.clone(), repeats: 0, since, window: FIRST_WINDOW };
            floods.insert(sameness.clone(), flood);
        }
        drop(floods);
        self.record_or_owe(&sameness, entry);
        self.workspace.schedule.add(Job::RecordRepeats, FIRST_WINDOW);
    }

    /// Records an entry. If the ledger cannot take it, it counts as a repeat.
    fn record_or_owe(&self, sameness: &Sameness, entry: Entry) {
        let refusal = &sameness.refusal;
        let count = entry.count.unwrap_or(1);
        let recorded = self.record_now(vec![(entry, refusal.clone())], refusal).map(drop);
        // While the ledger is broken, `status` says so already.
        let is_broken = self.workspace.ledger.known_context().fault.is_some();
        let is_recorded = if is_broken {
            recorded.is_ok()
        } else {
            self.workspace.health.check("record a refusal", recorded)
        };
        if let Some(flood) = self.floods.lock().get_mut(sameness).filter(|_| !is_recorded) {
            flood.repeats += count;
        }
    }

    /// Records the repeats whose time is up, or with `all` every one.
    pub fn record_repeats(&self, all: bool) {
        let now = self.workspace.schedule.now();
        let mut due = Vec::new();
        let mut floods = self.floods.lock();
        floods.retain(|sameness, flood| {
            let is_over = now >= flood.since + flood.window;
            let repeats = flood.repeats;
            if (is_over || all) && repeats > 0 {
                let count = Some(repeats).filter(|count| *count > 1);
                due.push((sameness.clone(), Entry { count, ..flood.entry.clone() }));
                flood.repeats = 0;
            }
            if is_over {
                flood.since = now;
                flood.window = LONGEST_WINDOW.min(flood.window * 2);
            }
            !is_over || repeats > 0
        });
        let next = floods.values().map(|flood| flood.since + flood.window).min();
        drop(floods);
        if let Some(next) = next {
            let delay = next.saturating_duration_since(now).max(FIRST_WINDOW / 4);
            self.workspace.schedule.add(Job::RecordRepeats, delay);
        }
        for (sameness, entry) in due {
            self.record_or_owe(&sameness, entry);
        }
    }
}
