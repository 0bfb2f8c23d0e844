//! Running one of a plan's checks.
//!
//! A check runs code that an agent wrote, so it gets what an agent gets: a sandbox, and a session
//! of its own under the task's plan. A sandbox takes over its process's signals, and the one who
//! asks may be supervising another, so each check also gets a process of its own.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::ledger::CheckResult;
use crate::ops::Grant;
use crate::ops::invocation::{NAMED_KEY, tidy};
use crate::state::Standing;
use crate::types::{Context, Error, Result, Role, SessionId};
use crate::workspace::Workspace;

/// How much of the end of a check's output is stored.
const STORED_BYTES: usize = 1 << 20;
/// How much of the end of that is shown.
const SHOWN_BYTES: usize = 8 << 10;
/// How long a check that is told to end has to do so.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// What the check's process is to do. It replaces the file with its [`Outcome`].
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub parent: i32,
    pub grant: Grant,
    pub command: String,
}

/// What the check's process reports back.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub session: SessionId,
    /// Absent until the command has ended.
    pub status: Option<u8>,
}

/// A check's result, with its output in place of the output's hash.
#[derive(Serialize, Deserialize)]
pub struct CheckReport {
    pub command: String,
    pub passed: bool,
    /// None if it ran out of time.
    pub status: Option<u8>,
    pub millis: u64,
    /// The end of what it printed.
    pub output: String,
}

impl CheckReport {
    pub fn of(workspace: &Workspace, result: &CheckResult) -> Self {
        // The output of a check that ran on another device is not in this store.
        let output = workspace.versions.read(&result.output).unwrap_or_default();
        let end = output.get(output.len().saturating_sub(SHOWN_BYTES)..).unwrap_or_default();
        Self {
            command: result.command.clone(),
            passed: result.passed(),
            status: result.status,
            millis: result.millis,
            output: String::from_utf8_lossy(end).into_owned(),
        }
    }

    pub fn verdict(&self) -> String {
        match self.status {
            Some(0) => "passed".into(),
            Some(status) => format!("failed with status {status}"),
            None => "ran out of time".into(),
        }
    }
}

/// Runs one check in a process of its own. Returns its result, and the id of its session.
pub fn run(
    workspace: &std::sync::Arc<Workspace>,
    standing: &Standing,
    command: &str,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<(CheckResult, SessionId)> {
    let role = standing.plan().cited_by.unwrap_or(Role::Executor);
    let grant = Grant { role, plans: vec![standing.id()], ..Grant::default() };
    let parent = rustix::process::getpid().as_raw_pid();
    let file = tempfile::NamedTempFile::new_in(workspace.storage.scratch()?)?;
    let order = Order { parent, grant, command: command.into() };
    serde_json::to_writer(&file, &order).map_err(io::Error::from)?;

    // Not the program's path: an agent may have rebuilt what is there.
    let mut process = Command::new("/proc/self/exe");
    process.arg0("kaizafs").arg("-C").arg(&workspace.site.root).current_dir("/");
    process.args(NAMED_KEY.get().into_iter().flat_map(|key| ["--key".as_ref(), key.as_path()]));
    process.arg("run-check").arg(file.path()).env("KAIZA_HOME", workspace.store().home().path());
    let (reader, writer) = io::pipe()?;
    process.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let reading = thread::Builder::new().name("check".into()).spawn(|| read_tail(reader))?;
    let began = Instant::now();
    let mut child = process.spawn().context("cannot start a check")?;
    drop(process);

    let limit = Duration::from_secs(workspace.context()?.state.policy.check_timeout_seconds.into());
    let in_time = wait(&mut child, &|| is_cancelled() || began.elapsed() > limit)?;
    let millis = began.elapsed().as_millis() as u64;
    if !in_time {
        let told = Instant::now();
        rustix::process::kill_process(Pid::from_child(&child), Signal::TERM)?;
        if !wait(&mut child, &|| told.elapsed() > GRACE)? {
            child.kill().and_then(|()| child.wait())?;
        }
        // It may have left its mount behind.
        tidy(workspace)?;
    }
    let output =
        reading.join().map_err(|_| Error::Failed("cannot read a check's output".into()))?;
    let outcome = serde_json::from_slice::<Outcome>(&fs::read(&file)?).ok();
    let status = outcome.as_ref().and_then(|outcome| outcome.status).filter(|_| in_time);
    if is_cancelled() {
        return Err(Error::Failed("the checks were cancelled".into()));
    } else if in_time && status.is_none() {
        let said = crate::types::printable(output.trim_ascii());
        return Err(Error::Failed(format!("a check could not be run: {said}")));
    }
    let output = workspace.versions.put_keyed(&workspace.versions.put(&output)?)?;
    let session = outcome.map(|outcome| outcome.session).unwrap_or_default();
    Ok((CheckResult { command: command.into(), status, millis, output }, session))
}

/// Waits for the child to end. False if `gives_up` said so first.
fn wait(child: &mut Child, gives_up: &dyn Fn() -> bool) -> io::Result<bool> {
    while child.try_wait()?.is_none() {
        if gives_up() {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}

/// Reads to the end, and returns the last [`STORED_BYTES`].
fn read_tail(mut reader: impl Read) -> Vec<u8> {
    let mut tail = VecDeque::new();
    let mut block = vec![0; 1 << 16];
    while let Ok(length @ 1..) = reader.read(&mut block) {
        tail.extend(block.get(..length).unwrap_or_default());
        tail.drain(..tail.len().saturating_sub(STORED_BYTES));
    }
    tail.into()
}
