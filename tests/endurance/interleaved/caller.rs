//! The thread that makes every system call on a mount.
//!
//! It has descriptors of its own, because a program that the test starts would otherwise inherit
//! and close them, which asks for a verdict. It also lets the test outlive a call that hangs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::rig;

/// A call that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// Each actor's open file.
pub type Files = BTreeMap<usize, File>;
type Job = Box<dyn FnOnce(&mut Files) -> io::Result<()> + Send>;

pub struct Caller {
    jobs: Sender<Job>,
    results: Receiver<io::Result<()>>,
}

impl Caller {
    pub fn start() -> Self {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (outbox, results) = mpsc::channel();
        std::thread::spawn(move || {
            rig::isolate();
            let mut files = Files::new();
            inbox.iter().try_for_each(|job| outbox.send(job(&mut files)))
        });
        let caller = Self { jobs, results };
        // Once it has answered, it no longer shares the test's descriptors.
        caller.call(|_| Ok(())).unwrap().unwrap();
        caller
    }

    /// Returns the job's result, or nothing if it hangs.
    pub fn call(
        &self,
        job: impl FnOnce(&mut Files) -> io::Result<()> + Send + 'static,
    ) -> Option<io::Result<()>> {
        self.jobs.send(Box::new(job)).unwrap();
        self.results.recv_timeout(PATIENCE).ok()
    }
}
