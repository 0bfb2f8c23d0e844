//! What a caller asks of the sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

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
