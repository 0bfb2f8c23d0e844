//! Verifies the ledger in the background, so that no page waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use crate::history::{self, Verification};
use crate::ops::Invocation;
use crate::types::Result;

/// After a pass it rests this many times as long, so a long ledger costs a small share of a core.
const REST: u32 = 50;
const LEAST_REST: Duration = Duration::from_secs(5);
/// A ledger that is altered need not grow.
const MOST_REST: Duration = Duration::from_secs(600);
const NICENESS: i32 = 10;

pub struct Pass {
    pub time: Timestamp,
    pub found: Result<Verification>,
}

#[derive(Clone, Default)]
pub struct Progress {
    pub last: Option<Arc<Pass>>,
    /// Of the pass that is under way.
    pub percent: Option<u64>,
    asked: bool,
}

#[derive(Default)]
pub struct Verifier {
    progress: Mutex<Progress>,
    wake: Condvar,
}

impl Verifier {
    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    pub fn ask(&self) {
        self.progress.lock().asked = true;
        self.wake.notify_one();
    }

    pub fn keep_verifying(&self, invocation: &Invocation) {
        // On Linux this holds for the thread and those that it starts. It is only a courtesy.
        let _ = rustix::process::nice(NICENESS);
        let length = || invocation.workspace().and_then(|workspace| workspace.ledger_end()).ok();
        loop {
            let (began, verified) = (Instant::now(), length());
            self.progress.lock().percent = Some(0);
            let found = self.verify(invocation);
            let mut progress = self.progress.lock();
            progress.last = Some(Arc::new(Pass { time: Timestamp::now(), found }));
            progress.percent = None;
            drop(progress);

            let rest = (began.elapsed() * REST).clamp(LEAST_REST, MOST_REST);
            while !self.is_asked_within(rest) && length() == verified && began.elapsed() < MOST_REST
            {
            }
        }
    }

    fn verify(&self, invocation: &Invocation) -> Result<Verification> {
        let report = |done, all: u64| self.progress.lock().percent = Some(done * 100 / all.max(1));
        history::verify_with(invocation.afresh()?.workspace()?, false, &report)
    }

    fn is_asked_within(&self, time: Duration) -> bool {
        let mut progress = self.progress.lock();
        self.wake.wait_while_for(&mut progress, |progress| !progress.asked, time);
        std::mem::take(&mut progress.asked)
    }
}
