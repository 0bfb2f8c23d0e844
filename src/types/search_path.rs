//! The PATH on which kaizafs finds the programs that it runs outside a sandbox.
//!
//! A person's PATH often leads into a project, as to `.venv/bin`, where a run could leave a `git`.

use std::env;
use std::ffi::OsString;
use std::path::Path;

/// Holds the PATH that the person gave, for the commands in a sandbox.
const AS_GIVEN: &str = "KAIZA_PATH_AS_GIVEN";

/// Whether a run could write to a directory: it is relative, or in a workspace or a linked worktree.
fn is_in_a_project(dir: &Path) -> bool {
    let real = dir.ancestors().find_map(|above| above.canonicalize().ok()).unwrap_or_default();
    let is_a_root = |dir: &Path| dir.join(".kaiza/ROOT").exists() || dir.join(".git").is_file();
    dir.is_relative() || dir.ancestors().chain(real.ancestors()).any(is_a_root)
}

/// Takes projects' directories out of this process's PATH. It must be called before any thread starts.
#[expect(unsafe_code, reason = "libraries start programs too, and read PATH from the environment")]
pub fn leave_out_projects() {
    let Some(given) = env::var_os("PATH") else { return };
    let kept: Vec<_> = env::split_paths(&given).filter(|dir| !is_in_a_project(dir)).collect();
    if kept.len() == env::split_paths(&given).count() {
        return;
    }
    // An empty PATH would mean the current directory.
    let kept = env::join_paths(kept).ok().filter(|kept| !kept.is_empty());
    // SAFETY: the process has one thread, so nothing reads the environment meanwhile.
    unsafe {
        env::set_var("PATH", kept.unwrap_or("/usr/bin:/bin".into()));
        env::set_var(AS_GIVEN, given);
    }
}

/// This process's variables, with PATH as the person gave it.
pub fn variables_as_given() -> impl Iterator<Item = (OsString, OsString)> {
    let given = env::var_os(AS_GIVEN);
    let variables = env::vars_os().filter(|(name, _)| name != AS_GIVEN);
    variables.map(move |(name, value)| {
        let value = given.clone().filter(|_| name == "PATH").unwrap_or(value);
        (name, value)
    })
}
