//! Runs the policy's `prerequisites`, the commands that must succeed before a run starts.
//!
//! They run with no sandbox, so nothing may lead them to the workspace, where an agent's code lies:
//! not their directory, their arguments, `PATH`, nor any other variable.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::policy::Prerequisite;
use crate::types::{Code, Refusal, Result};
use crate::workspace::{Body, Site};

const TIMEOUT_SECONDS: u32 = 30;

/// Runs each in turn, and refuses at the first that fails.
pub fn require(site: &Site, prerequisites: &[Prerequisite]) -> Result<()> {
    let main = site.worktree.as_ref().map(|(_, root)| root.as_path());
    let roots = Roots([site.root.as_path()].into_iter().chain(main).collect());
    for prerequisite in prerequisites {
        if let Some(fault) = fault(prerequisite, &roots)? {
            let reason = format!("The prerequisite `{}` {fault}.", prerequisite.run.text);
            let hint = "See to it, or change `prerequisites` with `kaizafs policy edit`.";
            let hint = prerequisite.message.as_deref().unwrap_or(hint);
            return Err(Refusal::new(Code::PrerequisiteFailed, reason, hint).into());
        }
    }
    Ok(())
}

/// The roots of the worktrees that agents write to.
struct Roots<'a>(Vec<&'a Path>);

impl Roots<'_> {
    /// Whether the path leads into one of them. A symlink that lies in one counts wherever it
    /// points, since an agent can point it elsewhere.
    fn contain(&self, path: &Path) -> bool {
        let Ok(mut path) = std::path::absolute(Path::new("/").join(path)) else { return false };
        for _ in 0..40 {
            let mut real = path.ancestors().filter_map(|part| part.canonicalize().ok());
            if real.any(|real| self.0.iter().any(|root| real.starts_with(root))) {
                return true;
            }
            match (path.parent(), path.read_link()) {
                (Some(dir), Ok(target)) => path = dir.join(target),
                _ => break,
            }
        }
        false
    }

    /// Whether the text names a place in the workspace, alone, in a list or after an option.
    fn are_named_in(&self, text: &OsStr) -> bool {
        let words = text.to_string_lossy();
        let words = words.split([':', '=', ',', ';', ' ', '"', '\'']);
        let mut paths = words.filter_map(|word| word.get(word.find('/')?..));
        env::split_paths(text).any(|path| self.contain(&path))
            || paths.any(|it| self.contain(it.as_ref()))
    }
}

/// Runs one prerequisite. If it fails, returns how, as the end of a sentence.
fn fault(prerequisite: &Prerequisite, roots: &Roots) -> Result<Option<String>> {
    let line = &prerequisite.run;
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs: Vec<_> =
        env::split_paths(&path).filter(|dir| dir.is_absolute() && !roots.contain(dir)).collect();
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let program = if line.program.contains('/') {
        Some(Path::new("/").join(&line.program)).filter(is_program)
    } else {
        dirs.iter().map(|dir| dir.join(&line.program)).find(is_program)
    };
    let Some(program) = program else {
        return Ok(Some("names no program outside the workspace".into()));
    };
    if roots.contain(&program)
        || line.arguments.iter().any(|word| roots.are_named_in(word.as_ref()))
    {
        return Ok(Some("would use the workspace, which agents write to, with no sandbox".into()));
    }

    let variables = env::vars_os().filter(|(_, value)| !roots.are_named_in(value));
    // An empty PATH would mean the current directory, which is `/`.
    let path: OsString = env::join_paths(dirs).unwrap_or_default();
    // The output goes to a file: a pipe could be held open by something that the command leaves
    // running.
    let output = tempfile::tempfile()?;
    let mut command = Command::new(program);
    command.args(&line.arguments).current_dir("/").env_clear().envs(variables).env("PATH", path);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(cause) => return Ok(Some(format!("cannot start: {cause}"))),
    };
    let seconds = prerequisite.timeout_seconds.unwrap_or(TIMEOUT_SECONDS);
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(None),
            Some(status) => return Ok(Some(format!("failed ({status}){}", last_line(output)?))),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
    child.kill()?;
    child.wait()?;
    Ok(Some(format!("did not end within {seconds} s")))
}

/// The output's last line after a colon, or nothing if there is none.
fn last_line(output: File) -> Result<String> {
    use crate::types::Content;
    const MOST: u64 = 400;
    let size = output.metadata()?.len();
    let output = Body::Borrowed(output.into(), size);
    let end = output.read(size.saturating_sub(MOST), MOST as usize)?;
    let end = String::from_utf8_lossy(&end);
    let line = end.trim_end().trim_end_matches('.').lines().next_back();
    Ok(line.map(|line| format!(": {line}")).unwrap_or_default())
}
