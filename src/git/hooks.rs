//! Git's hooks, and the trailers that kaizafs's own add to a commit's message.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::changes::{head_or_nothing, of_index};
use super::{command, output, run, text};
use crate::types::Result;

pub const PLAN_TRAILER: &str = "Kaiza-Plan";
pub const LEDGER_TRAILER: &str = "Kaiza-Ledger";

/// Where git looks for hooks, which `core.hooksPath` can change.
pub fn directory(dir: &Path) -> Result<PathBuf> {
    let arguments = ["rev-parse", "--path-format=absolute", "--git-path", "hooks"];
    let mut git = Command::new("git");
    git.args(["-c", "safe.directory=*"]).args(arguments).current_dir(dir);
    Ok(text(run(git, &arguments)?).into())
}

/// The tree of the current commit, and that of the commit which a hook is called for.
pub fn trees(dir: &Path) -> Result<[String; 2]> {
    Ok([head_or_nothing(dir)?, text(of_index(dir, &["write-tree"])?)])
}

/// Adds the plans' and the ledger's trailers to a commit's message file. A message with nothing but
/// comments is left so, for git to abort the commit.
pub fn add_trailers(dir: &Path, message: &Path, plans: &[String], ledger: &str) -> Result<()> {
    let mut strip = command(dir, &["stripspace", "--strip-comments"]);
    strip.stdin(Stdio::from(std::fs::File::open(message)?));
    let said = text(run(strip, &["stripspace"])?);
    if said.is_empty() || said.starts_with("diff --git ") {
        return Ok(());
    }
    let mut git = command(dir, &["interpret-trailers", "--in-place", "--no-divider"]);
    git.args(["--if-exists", "addIfDifferent"]);
    git.args(plans.iter().map(|plan| format!("--trailer={PLAN_TRAILER}: {plan}")));
    git.args(["--if-exists", "replace", &format!("--trailer={LEDGER_TRAILER}: {ledger}")]);
    git.arg(message);
    run(git, &["interpret-trailers"]).map(drop)
}

/// The values of one of a commit's trailers.
pub fn trailers(dir: &Path, commit: &str, key: &str) -> Result<Vec<String>> {
    let format = format!("--format=%(trailers:key={key},valueonly,unfold)");
    let listed = text(output(dir, &["rev-list", "-1", &format, commit, "--"])?);
    Ok(listed.lines().skip(1).map(|value| value.trim().to_owned()).collect())
}
