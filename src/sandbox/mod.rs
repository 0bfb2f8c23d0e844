//! Starts a command under rootless bubblewrap. `docs/sandbox.md` says what it can see and do.
//!
//! kaizafs starts bubblewrap, which builds the [`layout`] and starts kaizafs again as the first
//! process inside, the [`stage()`]. Only the command's parent can see it stop, so the stage tells
//! the [`job`] outside, which stands in for the command before the user's shell.

mod broker;
mod bwrap;
mod cargo;
mod catalog;
mod channel;
mod checks;
mod environment;
mod filter;
mod graft;
mod job;
mod launch;
mod layout;
mod login;
mod mounts;
mod paths;
mod private;
mod scopes;
mod scratch;
mod signals;
mod stage;
mod stdio;
mod view;

use std::ffi::OsString;
use std::path::PathBuf;

pub use checks::{Check, checks};
pub use stage::stage;

use crate::types::{Context, Error, Result};

/// A directory that is shown, writable, in place of another.
#[derive(Clone, Debug)]
pub struct Bind {
    pub source: PathBuf,
    /// The real tree, which is then reachable by no path.
    pub at: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// The first is the workspace.
    pub binds: Vec<Bind>,
    /// Visible even below `/tmp` or a hidden path.
    pub read_only: Vec<PathBuf>,
    /// Out of sight, whatever else is set.
    pub secret: Vec<PathBuf>,
    /// From the policy. Naming a socket, or a path that is hidden by default, reveals it.
    pub writable: Vec<String>,
    /// From the policy.
    pub hidden: Vec<String>,
    pub network: bool,
    /// Holds caches and agents' history between runs. Runs that share it can influence each other.
    pub state: PathBuf,
    /// Set on top of this process's environment.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    pub command: Vec<OsString>,
}

/// Calls what stops this process, at a moment when no other process needs a lock that it holds.
pub type Suspend<'a> = &'a dyn Fn(&dyn Fn());

/// Runs the command until it ends, and gives its exit status, or 128 plus the signal that ended it.
/// By then nothing inside is alive.
///
/// It handles this process's signals meanwhile, so only one call may run at a time. When the command
/// is suspended on a terminal this process stops after it, since a shell waits for nothing less.
pub fn run(spec: &Spec, suspend: Suspend) -> Result<u8> {
    if spec.command.is_empty() {
        return Err(Error::input("there is no command to run"));
    }
    let input = stdio::Input::prepare()?;
    let signals = signals::Signals::catch(job::CAUGHT).context("cannot handle signals")?;
    let mut sandbox = launch::start(spec, &input)?;
    job::supervise(&mut sandbox, &signals, suspend).context("lost control of the sandbox")
}
