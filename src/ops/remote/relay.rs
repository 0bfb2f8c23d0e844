//! Takes a sandbox's requests to fetch and push, and runs each on a thread of its own.
//!
//! A transfer takes long, and a request that waited for it could not be interrupted. So one request
//! starts it, and its sender then polls for the answer.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Repository;
use super::known::Address;
use super::submodules;
use super::transfer::{Action, Answer, Transfers};
use crate::git::remote;
use crate::git::transport::{Launcher, routing};
use crate::ops::{Asked, Request};
use crate::sandbox::Spec;
use crate::types::{Context, Error, Result};
use crate::workspace::{ExitWatch, Session};

const MOST_JOBS: usize = 64;
/// How long one poll waits for the answer.
const POLL: Duration = Duration::from_millis(100);
/// How long the end of a run waits for a push that is under way.
const GRACE: Duration = Duration::from_secs(30);

/// The relay of this process's sandbox. There is one sandbox at a time.
static CURRENT: Mutex<Weak<Shared>> = Mutex::new(Weak::new());

struct Job {
    thread: JoinHandle<()>,
    answer: Receiver<Result<Answer>>,
    /// Set when its sender has begun another, or the run has ended.
    is_over: Arc<AtomicBool>,
    /// Whether that is so, or its sender has gone.
    is_abandoned: Arc<dyn Fn() -> bool + Send + Sync>,
}

struct Shared {
    transfers: Arc<Transfers>,
    /// Where scratch repositories are made.
    work: PathBuf,
    /// By the process that asked.
    jobs: Mutex<HashMap<u32, Job>>,
}

/// Answers a sandbox until it is dropped.
pub struct Relay(Arc<Shared>);

impl Relay {
    /// Has git in the sandbox turn to this process. A workspace that is in no repository gets none.
    pub fn start(session: &Arc<Session>, spec: &mut Spec) -> Result<Option<Self>> {
        let workspace = &session.workspace;
        let Some(repository) = Repository::of(workspace)? else { return Ok(None) };
        let dir = workspace.store().session_dir(workspace.id());
        let [shown, work] = ["git-shown", "git-work"].map(|name| dir.join(name));
        fs::create_dir(&shown)?;
        fs::create_dir(&work)?;

        // Git says why, when it is used, if the repository is unreadable.
        let remotes =
            remote::names_quickly(&repository.toplevel, &repository.common_dir).unwrap_or_default();
        let remotes: Vec<_> = remotes.iter().map(String::as_str).collect();
        let root = workspace.site.root.to_string_lossy();
        let helper = shlex::try_join([Spec::PROGRAM, "-C", &root, "git-remote", "--"]);
        let helper = helper.context("cannot quote the workspace's path")?;
        let place = (shown.as_path(), Path::new(Spec::GIT_DIR));
        spec.env.extend(routing::write(place, &repository.common_dir, &remotes, &helper)?);
        session.masks.untracked.list_in(place);
        spec.for_git = Some(shown.clone());
        match submodules::on_disk(&repository) {
            Ok(found) => spec.read_only.extend(found),
            Err(cause) => log::debug!("cannot list the submodules: {cause}"),
        }

        let session = session.clone();
        let transfers = Transfers { session, repository, shown, listings: Mutex::default() };
        let shared = Shared { transfers: Arc::new(transfers), work, jobs: Mutex::default() };
        let shared = Arc::new(shared);
        *CURRENT.lock() = Arc::downgrade(&shared);
        Ok(Some(Self(shared)))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        *CURRENT.lock() = Weak::new();
        let jobs = std::mem::take(&mut *self.0.jobs.lock());
        jobs.values().for_each(Job::end);
        let deadline = Instant::now() + GRACE;
        while !jobs.values().all(|job| job.thread.is_finished()) {
            if Instant::now() > deadline {
                log::warn!("the run has ended, and a remote has not answered its push");
                return;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Job {
    fn end(&self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
    }
}

fn current() -> Result<Arc<Shared>> {
    CURRENT.lock().upgrade().ok_or_else(|| Error::input("only a run connects through kaizafs"))
}

/// Starts a transfer. A process has one at a time.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub(super) address: Address,
    pub(super) action: Action,
}

impl Request for Start {
    const NAME: &'static str = "start transfer";
    type Answer = ();

    fn answer(self, asked: &Asked) -> Result<()> {
        let shared = current()?;
        let process = asked.caller.process();
        let mut jobs = shared.jobs.lock();
        jobs.retain(|_, job| !job.thread.is_finished() || !(job.is_abandoned)());
        if let Some(earlier) = jobs.get(&process.pid) {
            earlier.end();
        } else if jobs.values().filter(|job| !job.thread.is_finished()).count() >= MOST_JOBS {
            return Err(Error::Failed(format!("{MOST_JOBS} transfers are under way already")));
        }

        let is_over = Arc::new(AtomicBool::new(false));
        let sender = process.watch_exit();
        let flag = is_over.clone();
        let is_abandoned = move || {
            flag.load(Ordering::Relaxed) || sender.as_ref().is_some_and(ExitWatch::has_ended)
        };
        let transfers = shared.transfers.clone();
        let launcher = Launcher {
            dir: shared.work.clone(),
            env: transfers.repository.environment(),
            is_abandoned: Arc::new(is_abandoned),
        };
        let is_abandoned = launcher.is_abandoned.clone();
        let (reply, answer) = crossbeam_channel::bounded(1);
        let work = move || {
            let (answer, objects) = match transfers.perform(&launcher, &self.address, self.action) {
                Ok((answer, objects)) => (Ok(answer), objects),
                Err(error) => (Err(error), None),
            };
            if reply.send(answer).is_err() {
                log::debug!("nobody waits for a transfer that has ended");
            }
            // The objects stay for as long as the sender may be copying them.
            while objects.is_some() && !(launcher.is_abandoned)() {
                thread::park_timeout(POLL);
            }
        };
        let thread = thread::Builder::new().name("transfer".into()).spawn(work)?;
        jobs.insert(process.pid, Job { thread, answer, is_over, is_abandoned });
        Ok(())
    }
}

/// Asks for the answer to the sender's transfer, of which there is none while it goes on.
#[derive(Serialize, Deserialize)]
pub struct Poll {}

impl Request for Poll {
    const NAME: &'static str = "poll transfer";
    type Answer = Option<Answer>;

    fn answer(self, asked: &Asked) -> Result<Self::Answer> {
        let pid = asked.caller.process().pid;
        let answer = current()?.jobs.lock().get(&pid).map(|job| job.answer.clone());
        match answer.map(|answer| answer.recv_timeout(POLL)) {
            Some(Ok(answer)) => answer.map(Some),
            Some(Err(RecvTimeoutError::Timeout)) => Ok(None),
            _ => Err(Error::Failed("no transfer is under way".into())),
        }
    }
}
