//! Changing refs and settings by git's own commands, which take the locks that other gits respect.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::formats::refs::{RefName, RefValue, STASH, Stash};
use super::{command, run};
use crate::types::{RelPath, Result};

/// What a reflog says of these changes.
const REASON: &str = "kaizafs undo";

/// One git directory below a root.
pub struct GitCommands<'a> {
    pub root: PathBuf,
    pub git_dir: &'a RelPath,
}

impl GitCommands<'_> {
    fn git(&self, arguments: &[&str]) -> Command {
        let waits = ["-c", "core.filesRefLockTimeout=3000", "-c", "reftable.lockTimeout=3000"];
        let mut git = command(&self.root, &waits);
        git.arg("--git-dir").arg(self.git_dir.as_path()).arg("--work-tree=.").args(arguments);
        git
    }

    fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        let mut git = self.git(arguments);
        git.stdin(file);
        run(git, arguments)
    }

    /// Takes each ref from its first value to its second, all or none. Git checks the first, unless
    /// it is symbolic.
    pub fn swap_refs(&self, swaps: &[(&RefName, Option<&RefValue>, Option<&str>)]) -> Result<()> {
        let mut input = Vec::new();
        for &(name, old, new) in swaps {
            let (verb, ids) = match (old, new) {
                (None, new) => ("create ", vec![new]),
                (Some(old), None) => ("delete ", vec![old.id()]),
                (Some(old), new) => ("update ", vec![new, old.id()]),
            };
            input.extend([verb.as_bytes(), name.as_bytes(), b"\0"].concat());
            input.extend(ids.iter().flat_map(|id| id.unwrap_or_default().bytes().chain([0])));
        }
        let arguments = ["update-ref", "-m", REASON, "--no-deref", "--stdin", "-z"];
        self.run_with_input(&arguments, &input).map(drop)
    }

    pub fn set_symbolic(&self, name: &RefName, to: &RefName) -> Result<()> {
        let mut git = self.git(&["symbolic-ref", "-m", REASON, "--"]);
        git.arg(name.as_path()).arg(to.as_path());
        run(git, &["symbolic-ref"]).map(drop)
    }

    /// Puts an entry on top of the stash.
    pub fn push_stash(&self, Stash { id, message }: &Stash) -> Result<()> {
        let message = Some(message.as_str()).filter(|it| !it.is_empty()).unwrap_or(REASON);
        let git = self.git(&["update-ref", "--create-reflog", "-m", message, STASH, id]);
        run(git, &["update-ref", STASH]).map(drop)
    }

    /// Drops the stash's entry that has `depth` newer ones.
    pub fn drop_stash(&self, depth: usize) -> Result<()> {
        let arguments = ["stash", "drop", "--quiet", &format!("stash@{{{depth}}}")];
        run(self.git(&arguments), &arguments).map(drop)
    }

    /// Whether the repository has each of these objects.
    pub fn has_objects(&self, ids: &[&str]) -> Result<Vec<bool>> {
        let input: Vec<_> = ids.iter().flat_map(|id| id.bytes().chain([b'\n'])).collect();
        let answers = self.run_with_input(&["cat-file", "--batch-check"], &input)?;
        Ok(String::from_utf8_lossy(&answers).lines().map(|it| !it.ends_with("missing")).collect())
    }

    /// Each path that differs between two commits, with what they have there.
    pub fn between(&self, old: &str, new: &str) -> Result<super::range::Changes> {
        let options =
            ["diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none"];
        let git = self.git(&[&options[..], &[old, new, "--"]].concat());
        super::range::parse_changes(&run(git, &options)?)
    }
}

/// The values of each key of a config file.
pub type Settings = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

/// A private copy of a config file.
pub struct ConfigCopy(tempfile::TempDir);

impl ConfigCopy {
    pub fn new(text: &[u8]) -> Result<Self> {
        let copy = Self(tempfile::tempdir()?);
        std::fs::write(copy.path(), text)?;
        Ok(copy)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("config")
    }

    fn config(&self, arguments: &[&[u8]]) -> Result<Vec<u8>> {
        let mut git = command(Path::new("/"), &["config", "--file"]);
        git.arg(self.path()).args(arguments.iter().map(|it| OsStr::from_bytes(it)));
        run(git, &["config"])
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::new();
        let listed = self.config(&[b"--list", b"-z"])?;
        for setting in listed.split(|&byte| byte == 0).filter(|it| !it.is_empty()) {
            let mut parts = setting.splitn(2, |&byte| byte == b'\n');
            let key = parts.next().unwrap_or_default();
            settings.entry(key.into()).or_default().push(parts.next().unwrap_or(b"true").into());
        }
        Ok(settings)
    }

    /// Gives a key that has the values `old` the values `new`.
    pub fn set(&self, key: &[u8], old: &[Vec<u8>], new: &[Vec<u8>]) -> Result<()> {
        if !old.is_empty() {
            self.config(&[b"--unset-all", b"--", key])?;
        }
        new.iter().try_for_each(|value| self.config(&[b"--add", b"--", key, value]).map(drop))
    }

    pub fn text(&self) -> Result<Vec<u8>> {
        Ok(std::fs::read(self.path())?)
    }
}
