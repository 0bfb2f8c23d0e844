//! A private repository in which worktrees are compared and merged.
//!
//! It borrows the real repository's objects and none of its config, so it runs no filter or merge
//! driver, which could be a script that a run has rewritten. What it makes stays out of the real
//! repository, where runs could read it, until it is exported.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::git::locate::{entries, read_small};
use crate::git::range::Commit;
use crate::git::{command, output, run, text};
use crate::types::{Context, Error, RelPath, Result};

/// The real repository's settings that say how files become blobs, and that name no program.
const SETTINGS: &str =
    r"^(core\.(autocrlf|eol|filemode|symlinks|ignorecase|excludesfile)|filter\.lfs\.clean)$";
const LARGEST_FILE: u64 = 1 << 30;

pub struct Scratch {
    dir: TempDir,
    /// Each as `-c` takes it.
    settings: Vec<String>,
}

/// The result of a three-way merge. Its tree has markers in the files that conflict.
pub struct Merged {
    pub tree: String,
    pub conflicts: BTreeSet<RelPath>,
}

/// An index of the scratch repository's own, and the directory whose files it describes.
pub struct Index<'a> {
    scratch: &'a Scratch,
    dir: TempDir,
    root: PathBuf,
}

/// The lines that a change adds to a text file, and those that it removes.
pub type LineCounts = (u64, u64);

/// Gives a command these bytes to read.
pub(super) fn with_input(mut git: Command, input: &[u8]) -> Result<Command> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    git.stdin(file);
    Ok(git)
}

/// The fields of what git prints with `-z`.
pub(super) fn fields(printed: &[u8]) -> impl Iterator<Item = &[u8]> {
    printed.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

impl Scratch {
    /// Makes one below `parent`, for the repository whose shared git directory is `git_dir`.
    pub fn new(parent: &Path, git_dir: &Path) -> Result<Self> {
        let format = text(output(git_dir, &["--git-dir=.", "rev-parse", "--show-object-format"])?);
        // It fails if none of them is set.
        let listed = output(git_dir, &["--git-dir=.", "config", "-z", "--get-regexp", SETTINGS]);
        let listed = listed.unwrap_or_default();
        let setting = |field: &[u8]| match String::from_utf8_lossy(field).replacen('\n', "=", 1) {
            lfs if lfs.starts_with("filter.") => "filter.lfs.process=git-lfs filter-process".into(),
            setting => setting,
        };
        let settings = fields(&listed).map(setting).collect();
        let scratch = Self { dir: tempfile::tempdir_in(parent)?, settings };
        scratch.output(&["init", "-q", "--template=", &format!("--object-format={format}")])?;

        // A run could write a graph that gives a commit other parents, or another tree.
        scratch.output(&["config", "core.commitGraph", "false"])?;
        let own = scratch.path().join(".git");
        fs::write(
            own.join("objects/info/alternates"),
            git_dir.join("objects").as_os_str().as_bytes(),
        )?;
        fs::create_dir_all(own.join("info"))?;
        for name in ["shallow", "info/exclude"] {
            if let Some(bytes) = read_small(&git_dir.join(name), LARGEST_FILE) {
                fs::write(own.join(name), bytes)?;
            }
        }
        Ok(scratch)
    }

    /// The directory in which git finds this repository.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let fixed = ["core.safecrlf=false", "merge.directoryRenames=false", "core.quotePath=false"];
        let settings = self.settings.iter().map(String::as_str).chain(fixed);
        let settings: Vec<_> = settings.flat_map(|setting| ["-c", setting]).collect();
        let mut git = command(self.path(), &[&settings, arguments].concat());
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        git.env_remove("GIT_CONFIG_COUNT").env_remove("GIT_CONFIG_PARAMETERS");
        git.env("GIT_LFS_SKIP_SMUDGE", "1");
        git
    }

    fn output(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        run(self.command(arguments), arguments)
    }

    /// Makes a commit whose id depends on nothing but its tree and its parents.
    pub fn commit(&self, tree: &str, parents: &[&str]) -> Result<String> {
        let mut git = self.command(&["commit-tree", "-m", "Work", &format!("{tree}^{{tree}}")]);
        git.args(parents.iter().flat_map(|parent| ["-p", parent]));
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "kaizafs").env(format!("GIT_{role}_EMAIL"), "");
            // Git walks history by date, and expects a commit to be no older than its parents.
            git.env(format!("GIT_{role}_DATE"), "@4000000000 +0000");
        }
        run(git, &["commit-tree"]).map(text)
    }

    /// The commits that lead to `tip` and to none of `known`, the oldest first.
    pub fn commits(&self, tip: &str, known: &[String]) -> Result<Vec<Commit>> {
        let arguments = ["rev-list", "--parents", "--reverse", "--ignore-missing", tip, "--stdin"];
        let known: String = known.iter().map(|id| format!("^{id}\n")).collect();
        let listed = run(with_input(self.command(&arguments), known.as_bytes())?, &arguments)?;
        let commit = |line: &str| {
            let mut ids = line.split(' ').map(String::from);
            Some(Commit { id: ids.next()?, parents: ids.collect() })
        };
        Ok(text(listed).lines().filter_map(commit).collect())
    }

    /// Merges two commits, as `git merge` would.
    pub fn merge(&self, ours: &str, theirs: &str) -> Result<Merged> {
        let arguments = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"];
        let mut git = self.command(&arguments);
        let ended = git.args([ours, theirs]).output().context("running `git merge-tree`")?;
        let mut printed = fields(&ended.stdout);
        let Some(tree) = printed.next() else {
            let said = text(ended.stderr);
            let cause = format!("`git merge-tree`, which needs git 2.38 or later, failed: {said}");
            return Err(Error::Failed(cause));
        };
        let mut conflicts = printed.map(RelPath::new).collect::<Result<BTreeSet<_>, _>>()?;
        if !ended.status.success() && conflicts.is_empty() {
            conflicts.insert(RelPath::ROOT);
        }
        Ok(Merged { tree: text(tree.into()), conflicts })
    }

    /// For each text file that differs between two commits, how many lines do.
    pub fn line_counts(&self, old: &str, new: &str) -> Result<BTreeMap<RelPath, LineCounts>> {
        let listed = self.output(&["diff-tree", "-r", "-z", "--numstat", old, new])?;
        let row = |row: &[u8]| {
            let mut columns = row.splitn(3, |&byte| byte == b'\t');
            let mut number = || std::str::from_utf8(columns.next()?).ok()?.parse().ok();
            let counts = (number()?, number()?);
            Some((RelPath::new(columns.next()?).ok()?, counts))
        };
        Ok(fields(&listed).filter_map(row).collect())
    }

    /// The patch between two commits. Without `binary`, binary files are only named.
    pub fn patch(&self, old: &str, new: &str, binary: bool) -> Result<Vec<u8>> {
        self.output(&["diff-tree", "-r", if binary { "--binary" } else { "--patch" }, old, new])
    }

    /// Writes a pack of the objects that `tips` need, without those that `known` need too.
    pub fn pack(&self, tips: &[&str], known: &[&str], to: File) -> Result<()> {
        let tips = tips.iter().map(|id| format!("{id}\n"));
        let list: String = tips.chain(known.iter().map(|id| format!("^{id}\n"))).collect();
        let arguments = ["pack-objects", "-q", "--revs", "--stdout"];
        let mut git = with_input(self.command(&arguments), list.as_bytes())?;
        git.stdout(to);
        run(git, &arguments).map(drop)
    }

    fn empty_index(&self, root: &Path) -> Result<Index<'_>> {
        let dir = tempfile::tempdir_in(self.path().join(".git"))?;
        Ok(Index { scratch: self, dir, root: root.into() })
    }

    /// An index that has a commit's or a tree's files, and knows nothing of those at `root`.
    pub fn index_of(&self, tree: &str, root: &Path) -> Result<Index<'_>> {
        let index = self.empty_index(root)?;
        index.output(&["read-tree", tree], &[])?;
        Ok(index)
    }

    /// A copy of the index in `git_dir`, for the worktree at `root`.
    pub fn copy_index(&self, git_dir: &Path, root: &Path) -> Result<Index<'_>> {
        let index = self.empty_index(root)?;
        for entry in entries(git_dir) {
            let name = entry.file_name();
            if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
                copy_index_file(&entry.path(), &File::create(index.dir.path().join(name))?)?;
            }
        }
        Ok(index)
    }
}

/// Copies an index with its time, by which git tells which entries it must not trust.
pub(super) fn copy_index_file(from: &Path, mut to: &File) -> Result<()> {
    let modified = fs::metadata(from)?.modified()?;
    let unreadable = || Error::Failed(format!("cannot read {}", from.display()));
    to.write_all(&read_small(from, LARGEST_FILE).ok_or_else(unreadable)?)?;
    Ok(to.set_modified(modified)?)
}

impl Index<'_> {
    fn output(&self, arguments: &[&str], paths: &[RelPath]) -> Result<Vec<u8>> {
        let mut git = self.scratch.command(arguments);
        git.current_dir(&self.root).env("GIT_WORK_TREE", ".");
        git.env("GIT_DIR", self.scratch.path().join(".git"));
        git.env("GIT_INDEX_FILE", self.dir.path().join("index"));
        let input = paths.iter().flat_map(|path| [path.as_bytes(), b"\0"]).collect::<Vec<_>>();
        run(with_input(git, &input.concat())?, arguments)
    }

    fn list(&self, arguments: &[&str]) -> Result<Vec<RelPath>> {
        let listed = self.output(arguments, &[])?;
        // A name that ends in a slash is a repository of its own.
        let files = fields(&listed).filter(|name| !name.ends_with(b"/"));
        Ok(files.map(RelPath::new).collect::<Result<_, _>>()?)
    }

    /// The tracked files that may differ from the index. Submodules are not looked into.
    pub fn modified(&self) -> Result<Vec<RelPath>> {
        self.list(&["diff-files", "-z", "--name-only", "--ignore-submodules=all"])
    }

    /// The files that git neither tracks nor ignores.
    pub fn untracked(&self) -> Result<Vec<RelPath>> {
        self.list(&["ls-files", "-z", "--others", "--exclude-standard"])
    }

    /// Takes `removed` out, and puts in what the files of `present` hold now.
    pub fn update(&self, removed: &[RelPath], present: &[RelPath]) -> Result<()> {
        for (how, paths) in [("--force-remove", removed), ("--add", present)] {
            if !paths.is_empty() {
                self.output(
                    &["update-index", how, "--replace", "--remove", "-z", "--stdin"],
                    paths,
                )?;
            }
        }
        Ok(())
    }

    /// Writes these files below the root, with their line ends as a checkout has them.
    pub fn check_out(&self, paths: &[RelPath]) -> Result<()> {
        self.output(&["checkout-index", "-z", "--stdin"], paths).map(drop)
    }

    pub fn write_tree(&self) -> Result<String> {
        self.output(&["write-tree"], &[]).map(text)
    }
}
