//! Failures that no program hears of. They go to the log, and `status` shows those that last.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::types::{Error, Result};

/// For a failure that the caller goes on after.
pub(in crate::workspace) trait OrLog<T> {
    /// As `Result::ok`, but logs the error at debug level as "cannot `doing`".
    fn or_log(self, doing: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, doing: impl Display) -> Option<T> {
        self.inspect_err(|error| log::debug!("cannot {doing}: {error}")).ok()
    }
}

/// What is failing in this process's background work.
#[derive(Default)]
pub struct Health {
    /// The latest error of each piece of work that is failing, by its description.
    failures: Mutex<BTreeMap<String, String>>,
    /// The name of the background thread that has panicked.
    panicked: OnceLock<&'static str>,
}

impl Health {
    /// Takes note of how a piece of work went, and returns whether it succeeded. A failure is
    /// logged once, and listed until the same work succeeds.
    pub fn check(&self, doing: impl Display, result: Result<()>) -> bool {
        let mut failures = self.failures.lock();
        let Err(error) = result else {
            if !failures.is_empty() {
                failures.remove(&doing.to_string());
            }
            return true;
        };
        let cause = error.to_string();
        if failures.insert(doing.to_string(), cause.clone()).as_ref() != Some(&cause) {
            log::error!("cannot {doing}: {cause}");
        }
        false
    }

    /// What is failing now, as sentences.
    pub fn failures(&self) -> Vec<String> {
        let failures = self.failures.lock();
        let failing = failures.iter().map(|(doing, cause)| format!("cannot {doing}: {cause}"));
        failing.chain(self.require_working().err().map(|error| error.to_string())).collect()
    }

    /// Fails once a background thread has panicked, since its work is no longer done.
    pub fn require_working(&self) -> Result<()> {
        let Some(thread) = self.panicked.get() else { return Ok(()) };
        Err(Error::Failed(format!(
            "the session's {thread} thread met an internal error, so writes are refused; start a new session"
        )))
    }

    /// Starts a background thread whose panic makes the session refuse all further writes.
    pub fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let health = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                health.panicked.get_or_init(|| name);
            }
        })
    }
}
