//! What is committed and what is not. These are for a person's own commands: git converts files
//! here as its config says, just as when they run it themselves.

pub mod head_log;
pub mod linked;
pub mod scratch;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::changes::resolve;
use super::range::merge_base;
use super::{output, plain_command, run, text};
use crate::types::{InputError, RelPath, Result};

pub fn head(dir: &Path) -> Result<String> {
    resolve(dir, "HEAD").map_err(|_| {
        InputError::new("this workspace has no git commit").hint("Commit and push first.").into()
    })
}

pub fn is_ancestor(dir: &Path, commit: &str, of: &str) -> bool {
    output(dir, &["merge-base", "--is-ancestor", "--end-of-options", commit, of]).is_ok()
}

/// Whether a remote's branch had the commit when it was last fetched.
pub fn is_pushed(dir: &Path, commit: &str) -> bool {
    let unpushed = output(dir, &["rev-list", "-1", commit, "--not", "--remotes", "--"]);
    unpushed.is_ok_and(|listed| listed.is_empty())
}

/// The ranges in which the current branch is likely to be reviewed: since it left the remote's main
/// branch, since its last push, and in that push.
pub fn own_commits(dir: &Path, remote: &str) -> BTreeSet<String> {
    let Ok(head) = head(dir) else { return BTreeSet::new() };
    let mains = ["HEAD", "main", "master"].map(|branch| format!("refs/remotes/{remote}/{branch}"));
    let main = mains.iter().find_map(|name| resolve(dir, name).ok());
    let pushes = ["@{upstream}", "@{upstream}@{1}"].map(|name| resolve(dir, name).ok());
    let bases = pushes.into_iter().chain([main]).filter_map(|it| merge_base(dir, &it?, &head));
    bases.filter(|base| *base != head).map(|base| format!("{base}..{head}")).collect()
}

/// The files below `dir` that are not as the current commit has them, and that git does not ignore.
pub fn uncommitted(dir: &Path) -> Result<BTreeSet<RelPath>> {
    let prefix = RelPath::new(output(dir, &["rev-parse", "--show-prefix"])?.trim_ascii_end())?;
    let arguments =
        ["status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules", "."];
    let mut git = plain_command(dir);
    git.args(arguments);
    let path = |entry: &[u8]| RelPath::new(entry.get(3..)?).ok()?.relative_to(&prefix);
    Ok(run(git, &arguments)?.split(|&byte| byte == 0).filter_map(path).collect())
}

/// The mode and the bytes that a checkout of the current commit gives a file.
pub fn checked_out(dir: &Path, path: &RelPath) -> Result<Option<(u32, Vec<u8>)>> {
    let mut list = plain_command(dir);
    list.args(["--literal-pathspecs", "ls-tree", "HEAD", "--"]).arg(path.as_path());
    let listed = text(run(list, &["ls-tree"])?);
    let Some((mode, _)) = listed.split_once(" blob ") else { return Ok(None) };
    let mut read = plain_command(dir);
    let mut name = OsString::from("HEAD:./");
    name.push(path.as_path());
    read.args(["cat-file", "--filters"]).arg(name);
    Ok(u32::from_str_radix(mode, 8).ok().zip(Some(run(read, &["cat-file"])?)))
}
