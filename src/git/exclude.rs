//! Keeps kaizafs's own files out of git, which cannot switch branches over a tracked file that it
//! may not delete. Proposals stay out too, or an agent's `git add -A` would commit them.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use super::{common_dir, toplevel};
use crate::types::{Context, Result};

/// Lists kaizafs's files in `info/exclude`, once.
pub fn exclude(root: &Path) -> Result<()> {
    rewrite(root, true)
}

/// Takes out what [`exclude`] put in.
pub fn unexclude(root: &Path) -> Result<()> {
    rewrite(root, false)
}

/// Adds kaizafs's lines to `info/exclude` if they are to be `listed`, and otherwise removes them.
fn rewrite(root: &Path, listed: bool) -> Result<()> {
    let Some(top) = toplevel(root) else { return Ok(()) };
    let Some(git_dir) = common_dir(&top) else { return Ok(()) };
    let root = root.canonicalize()?;
    let own = lines(root.strip_prefix(&top).unwrap_or(Path::new("")));

    let file = git_dir.join("info/exclude");
    let old = match fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.context(format_args!("reading {}", file.display()))?,
    };
    let old_lines = old.split_inclusive(|&byte| byte == b'\n');
    let is_line = |line: &[u8], own: &Vec<u8>| line.trim_ascii_end() == own.as_slice();
    if listed && own.iter().all(|own| old_lines.clone().any(|line| is_line(line, own))) {
        return Ok(());
    }
    let others = old_lines.filter(|line| !own.iter().any(|own| is_line(line, own)));
    let mut new: Vec<u8> = others.flatten().copied().collect();
    if listed {
        if !new.is_empty() && !new.ends_with(b"\n") {
            new.push(b'\n');
        }
        new.extend(own.join(&b'\n'));
        new.push(b'\n');
    }
    if new == old {
        return Ok(());
    }
    replace(&git_dir, &file, &new).context(format_args!("writing {}", file.display()))
}

/// The lines for a workspace at `prefix` in its worktree. Each holds the prefix, so that two
/// workspaces in one repository have no line in common.
fn lines(prefix: &Path) -> Vec<Vec<u8>> {
    let dir = pattern(prefix);
    let anywhere = if dir.is_empty() { Vec::new() } else { [&dir[..], b"/**/"].concat() };
    vec![
        [b"# kaizafs's own files in ", &dir[..], b"/"].concat(),
        [&dir[..], b"/.kaiza/"].concat(),
        [&dir[..], b"/docs/plans/", "[0-9a-f]".repeat(64).as_bytes(), b".md"].concat(),
        [&dir[..], b"/docs/planning/*.md"].concat(),
        [&dir[..], b"/docs/antigravity/*.md"].concat(),
        [&anywhere[..], b"*.kaiza-plan"].concat(),
        [&anywhere[..], b".kaiza-land-*"].concat(),
    ]
}

/// The pattern that matches only this path from the worktree's top.
pub(super) fn pattern(path: &Path) -> Vec<u8> {
    let mut pattern = Vec::new();
    for name in path {
        pattern.push(b'/');
        for &byte in name.as_bytes() {
            match byte {
                b'\n' => pattern.push(b'?'),
                b'*' | b'?' | b'[' | b'\\' => pattern.extend([b'\\', byte]),
                _ => pattern.push(byte),
            }
        }
    }
    pattern
}

/// Replaces the file in one step, so that a full disk cannot cost the user's own lines.
fn replace(git_dir: &Path, file: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let info = git_dir.join("info");
    fs::create_dir_all(&info)?;
    let mut new = tempfile::NamedTempFile::new_in(&info)?;
    new.write_all(bytes)?;
    let like = fs::metadata(file).or_else(|_| fs::metadata(git_dir.join("HEAD")))?;
    new.as_file().set_permissions(like.permissions())?;
    if rustix::process::geteuid().is_root() {
        fchown(new.as_file(), Some(like.uid()), Some(like.gid()))?;
    }
    new.persist(file)?;
    Ok(())
}
