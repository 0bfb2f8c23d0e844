//! A session's background jobs, each with its deadline, and the clock that times them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Close the real files that landings have replaced.
    CloseFiles,
    /// End the transactions whose program has died, or whose time is up.
    EndTransactions,
    /// Sign the newest entries, and put them on the disk.
    Seal,
    /// Try again to land the accepted saves that met an error.
    RetryLandings,
    /// Record how often each refusal has been repeated.
    RecordRepeats,
    /// Stop showing the waiting changes that an approver has answered.
    CheckReviews,
    /// Land the temporary files that nobody has renamed or removed.
    LandLeftovers,
}

#[derive(Default)]
pub struct Schedule {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    deadlines: BTreeMap<Job, Instant>,
    /// How far a test has put the clock forward.
    skipped: Duration,
    is_stopped: bool,
}

impl State {
    fn now(&self) -> Instant {
        Instant::now() + self.skipped
    }

    fn earliest(&self) -> Option<(Job, Instant)> {
        self.deadlines.iter().map(|(job, at)| (*job, *at)).min_by_key(|(_, at)| *at)
    }

    fn take_due(&mut self) -> Option<Job> {
        let (job, _) = self.earliest().filter(|(_, at)| *at <= self.now())?;
        self.deadlines.remove(&job);
        Some(job)
    }
}

impl Schedule {
    /// The time by the session's clock, which tests can put forward.
    pub fn now(&self) -> Instant {
        self.state.lock().now()
    }

    /// Has a job run after `delay`, unless it is due earlier already.
    pub fn add(&self, job: Job, delay: Duration) {
        let mut state = self.state.lock();
        let at = state.now() + delay;
        if state.deadlines.get(&job).is_none_or(|earlier| at < *earlier) {
            state.deadlines.insert(job, at);
            self.wake.notify_one();
        }
    }

    /// Sleeps until a job is due, and returns it. Returns `None` once the schedule is stopped.
    pub fn next(&self) -> Option<Job> {
        let mut state = self.state.lock();
        while !state.is_stopped {
            if let Some(job) = state.take_due() {
                return Some(job);
            }
            match state.earliest() {
                Some((_, at)) => {
                    let left = at.saturating_duration_since(state.now());
                    self.wake.wait_for(&mut state, left);
                }
                None => self.wake.wait(&mut state),
            }
        }
        None
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.wake.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    /// Puts the clock forward, and returns the jobs that are then due.
    #[cfg(test)]
    pub fn skip(&self, time: Duration) -> Vec<Job> {
        let mut state = self.state.lock();
        state.skipped += time;
        std::iter::from_fn(|| state.take_due()).collect()
    }
}
