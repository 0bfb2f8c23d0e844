//! Verifies the ledger in the background, so that no page waits for it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use crate::history::{self, Verification};
use crate::ops::Invocation;
use crate::types::Result;

/// After a pass the thread rests this many times as long as it took, so that a long ledger costs a
/// small share of a core.
const REST_FACTOR: u32 = 50;
const LEAST_REST: Duration = Duration::from_secs(5);
/// The longest rest. Other things than the ledger's file can be tampered with.
const MOST_REST: Duration = Duration::from_secs(600);
/// How often the ledger's file is looked at during a rest.
const LOOK: Duration = Duration::from_millis(250);
const NICENESS: i32 = 10;

/// What the ledger's file looks like from outside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    length: u64,
    ctime: (i64, i64),
}

impl Stamp {
    /// A file that is gone has the default stamp.
    fn of(path: &Path) -> Self {
        path.metadata().map_or(Self::default(), |file| Self {
            inode: file.ino(),
            length: file.len(),
            ctime: (file.ctime(), file.ctime_nsec()),
        })
    }

    /// Whether the file is as it was, or has grown.
    fn follows(self, earlier: Self) -> bool {
        self == earlier || self.inode == earlier.inode && self.length > earlier.length
    }
}

/// One verification that has ended.
pub struct Pass {
    pub time: Timestamp,
    pub result: Result<Verification>,
}

#[derive(Clone, Default)]
pub struct Status {
    pub last: Option<Arc<Pass>>,
    /// How far the running pass has got, if one runs.
    pub percent: Option<u64>,
    asked: bool,
}

#[derive(Default)]
pub struct Verifier {
    status: Mutex<Status>,
    wake: Condvar,
}

impl Verifier {
    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    /// Asks for a pass now.
    pub fn ask(&self) {
        self.status.lock().asked = true;
        self.wake.notify_one();
    }

    /// Verifies now, and again when asked, when the ledger has changed, or after the longest rest.
    /// Never returns.
    pub fn keep_verifying(&self, invocation: &Invocation) {
        // On Linux this applies to this thread alone, and to those that it starts.
        if let Err(cause) = rustix::process::nice(NICENESS) {
            log::debug!("cannot lower the verifier's priority: {cause}");
        }
        let stamp =
            || invocation.workspace().map_or(Stamp::default(), |it| Stamp::of(&it.ledger.path()));
        loop {
            let began = Instant::now();
            let verified = stamp();
            self.status.lock().percent = Some(0);
            let result = self.verify(invocation);
            let mut status = self.status.lock();
            status.last = Some(Arc::new(Pass { time: Timestamp::now(), result }));
            status.percent = None;
            drop(status);

            let rest = (began.elapsed() * REST_FACTOR).clamp(LEAST_REST, MOST_REST);
            let ended = Instant::now();
            let mut seen = verified;
            while !self.is_asked_within(LOOK) {
                let earlier = std::mem::replace(&mut seen, stamp());
                if !seen.follows(earlier) {
                    // The last pass says nothing of this file.
                    self.status.lock().last = None;
                    break;
                }
                if ended.elapsed() >= if seen == verified { MOST_REST } else { rest } {
                    break;
                }
            }
        }
    }

    fn verify(&self, invocation: &Invocation) -> Result<Verification> {
        let report = |done, all: u64| self.status.lock().percent = Some(done * 100 / all.max(1));
        history::verify_with(invocation.afresh()?.workspace()?, false, &report)
    }

    fn is_asked_within(&self, time: Duration) -> bool {
        let mut status = self.status.lock();
        self.wake.wait_while_for(&mut status, |status| !status.asked, time);
        std::mem::take(&mut status.asked)
    }
}
