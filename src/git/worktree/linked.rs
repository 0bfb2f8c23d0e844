//! Making linked worktrees, and changing a worktree's HEAD and index, in the real repository.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::scratch::{copy_index_file, fields, with_input};
use crate::git::range::Changes;
use crate::git::{command, output, run, text};
use crate::types::{Context, InputError, RelPath, Result};

/// The files that show that git is in the middle of something, each with its name.
const OPERATIONS: [(&str, &str); 6] = [
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("BISECT_LOG", "a bisection"),
    ("rebase-merge", "a rebase"),
    ("rebase-apply", "a rebase"),
];

/// Checks out `branch` in a new worktree at `at`. With `start`, the branch is made there.
///
/// The worktree is locked: a sandbox does not show it, so `git gc` in one would prune it.
pub fn add(main: &Path, at: &Path, branch: &str, start: Option<&str>) -> Result<()> {
    let arguments = ["worktree", "add", "-q", "--lock", "--reason", "made by kaizafs"];
    let mut git = command(main, &arguments);
    match start {
        Some(start) => git.args(["--no-track", "-b", branch]).arg(at).arg(start),
        None => git.arg(at).arg(branch),
    };
    run(git, &["worktree", "add"]).map(drop)
}

/// Checks out, in the worktree at `to`, each submodule that the tree at `from` has checked out. They
/// are cloned from there, so no remote is asked. Returns those for which that failed.
pub fn add_submodules(from: &Path, to: &Path, git_dir: &Path) -> Result<Vec<RelPath>> {
    let mut failed = Vec::new();
    if !to.join(".gitmodules").exists() {
        return Ok(failed);
    }
    for entry in fields(&output(to, &["ls-files", "-z", "--stage"])?) {
        let Some(entry) = entry.strip_prefix(b"160000 ") else { continue };
        let commit = entry.split(|&byte| byte == b' ').next().unwrap_or_default();
        let path = RelPath::new(entry.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default())?;
        let [source, target, own_dir] =
            [from, to, &git_dir.join("modules")].map(|it| it.join(path.as_path()));
        if !source.join(".git").exists() {
            continue;
        }
        let cloned = clone(&source, &target, &own_dir, &text(commit.into()));
        match cloned.and_then(|()| add_submodules(&source, &target, &own_dir)) {
            Ok(inner) => failed.extend(inner.into_iter().map(|inner| path.join(inner))),
            Err(cause) => {
                log::debug!("cannot check out {path}: {cause}");
                failed.push(path);
            }
        }
    }
    Ok(failed)
}

/// Clones a repository on this disk, with the same origin, and checks out a commit.
fn clone(source: &Path, target: &Path, git_dir: &Path, commit: &str) -> Result<()> {
    fs::create_dir_all(git_dir.parent().unwrap_or(git_dir))?;
    let mut git =
        command(target, &["-c", "protocol.file.allow=always", "clone", "-qn", "--template="]);
    git.arg("--separate-git-dir").args([git_dir, source, target]);
    run(git, &["clone"])?;
    if let Ok(url) = output(source, &["config", "remote.origin.url"]) {
        output(target, &["config", "--", "remote.origin.url", &text(url)])?;
    }
    output(target, &["checkout", "-q", "--detach", commit]).map(drop)
}

/// The outermost paths below `root` that git does not track: those that it ignores, or the others.
pub fn untracked(root: &Path, ignored: bool) -> Result<BTreeSet<RelPath>> {
    let mut arguments = vec!["ls-files", "-z", "--others", "--directory", "--exclude-standard"];
    arguments.extend(ignored.then_some("--ignored"));
    Ok(fields(&output(root, &arguments)?).map(RelPath::new).collect::<Result<_, _>>()?)
}

/// One worktree's own git directory, with its HEAD and its index.
#[derive(Clone)]
pub struct GitDir(pub PathBuf);

impl GitDir {
    fn command(&self, arguments: &[&str]) -> std::process::Command {
        command(&self.0, &[&["--git-dir=."], arguments].concat())
    }

    fn output(&self, arguments: &[&str]) -> Result<String> {
        run(self.command(arguments), arguments).map(text)
    }

    /// The commit that a ref leads to, if any.
    pub fn commit_of(&self, name: &str) -> Option<String> {
        self.output(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")])
            .ok()
    }

    /// The full name of the branch that is checked out.
    pub fn branch(&self) -> Option<String> {
        self.output(&["symbolic-ref", "HEAD"]).ok()
    }

    /// What git is in the middle of here, in words.
    pub fn operation(&self) -> Option<&'static str> {
        OPERATIONS.iter().find(|(file, _)| self.0.join(file).exists()).map(|(_, words)| *words)
    }

    /// Moves a ref if it still has `old`. `None` is a ref that does not exist.
    pub fn move_ref(
        &self,
        name: &str,
        old: Option<&str>,
        new: Option<&str>,
        why: &str,
    ) -> Result<()> {
        let old = old.unwrap_or_default();
        match new {
            Some(new) => self.output(&["update-ref", "-m", why, name, new, old]),
            None => self.output(&["update-ref", "--no-deref", "-d", name, old]),
        }
        .map(drop)
    }

    /// Adds a pack's objects to the repository.
    pub fn unpack(&self, pack: File) -> Result<()> {
        let mut git = self.command(&["unpack-objects", "-q"]);
        git.stdin(pack);
        run(git, &["unpack-objects"]).map(drop)
    }

    /// Makes a commit in the person's name.
    pub fn commit(&self, tree: &str, [ours, theirs]: [&str; 2], message: &str) -> Result<String> {
        self.output(&[
            "commit-tree",
            "--no-gpg-sign",
            "-p",
            ours,
            "-p",
            theirs,
            "-m",
            message,
            tree,
        ])
    }

    /// Takes git's lock on the index, which keeps out every commit and checkout.
    pub fn lock_index(&self) -> Result<IndexLock<'_>> {
        let path = self.0.join("index.lock");
        let file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let cause = format!("git is at work here: {} exists", path.display());
                return Err(InputError::new(cause).hint("Try again when it is done.").into());
            }
            made => made.context(format_args!("cannot make {}", path.display()))?,
        };
        Ok(IndexLock { git_dir: self, path, file: Some(file) })
    }
}

/// A locked index. Dropping it leaves the index as it was.
pub struct IndexLock<'a> {
    git_dir: &'a GitDir,
    path: PathBuf,
    /// `None` once the lock has become the index.
    file: Option<File>,
}

impl IndexLock<'_> {
    /// Writes the next index: the present one, with these changes staged.
    pub fn stage(&self, changes: &Changes) -> Result<()> {
        let index = self.git_dir.0.join("index");
        if let Some(file) = self.file.as_ref() {
            copy_index_file(&index, file)?;
        }
        let mut lines = Vec::new();
        for (path, [old, new]) in changes {
            let Some(blob) = new.as_ref().or(old.as_ref()) else { continue };
            let mode = new.as_ref().map_or(0, |blob| blob.mode);
            lines.extend(
                [format!("{mode:o} {}\t", blob.id).as_bytes(), path.as_bytes(), b"\0"].concat(),
            );
        }
        let arguments = ["update-index", "--replace", "-z", "--index-info"];
        let mut git = with_input(self.git_dir.command(&arguments), &lines)?;
        // Git rereads files that are as new as the index, through their filters. It finds none here.
        let nowhere = tempfile::tempdir()?;
        git.env("GIT_INDEX_FILE", &self.path).env("GIT_WORK_TREE", nowhere.path());
        run(git, &arguments)?;
        // With its old time, the index leaves git as wary of those files as it was.
        Ok(File::open(&self.path)?.set_modified(fs::metadata(index)?.modified()?)?)
    }

    /// Puts the next index in place.
    pub fn commit(mut self) -> Result<()> {
        fs::rename(&self.path, self.git_dir.0.join("index"))?;
        self.file = None;
        Ok(())
    }
}

impl Drop for IndexLock<'_> {
    fn drop(&mut self) {
        if self.file.is_some()
            && let Err(error) = fs::remove_file(&self.path)
        {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
