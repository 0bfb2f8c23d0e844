//! The repository for which git has started a remote helper. This runs inside the sandbox, with the
//! environment that git gave the helper.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::id::{ObjectId, lines};
use super::link::{History, Listing, read_shallow};
use crate::git::locate::entries;
use crate::git::{run, text};
use crate::types::{Context, Result};

/// The most tips that a remote is told of.
const MOST_TIPS: &str = "--count=20000";

pub struct Client {
    pub git_dir: PathBuf,
    /// The git directory that has the objects.
    pub common_dir: PathBuf,
}

fn output(arguments: &[&str]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.args(arguments).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null());
    run(git, arguments)
}

fn locate(option: &str) -> Result<PathBuf> {
    let mut path = output(&["rev-parse", option])?;
    path.pop();
    Ok(Path::new(&OsString::from_vec(path)).canonicalize()?)
}

impl Client {
    pub fn find() -> Result<Self> {
        Ok(Self { git_dir: locate("--git-dir")?, common_dir: locate("--git-common-dir")? })
    }

    /// Whether git is fetching objects that a partial clone has found missing.
    pub fn is_filling_gaps(&self) -> bool {
        let settings = std::env::var("GIT_CONFIG_PARAMETERS").unwrap_or_default();
        settings.contains("'fetch.negotiationAlgorithm'='noop'")
    }

    pub fn shallow(&self) -> Result<BTreeSet<ObjectId>> {
        read_shallow(&self.common_dir.join("shallow"))
    }

    pub fn history(&self) -> Result<History> {
        // A remote would leave out the very objects that are missing, if it were told of tips.
        let tips = if self.is_filling_gaps() {
            Vec::new()
        } else {
            output(&["for-each-ref", MOST_TIPS, "--format=%(objectname)"])?
        };
        Ok(History { tips: ObjectId::in_lines(&text(tips)), shallow: self.shallow()? })
    }

    /// What a partial clone leaves out when it fetches from a remote.
    pub fn filter(&self, remote: &str) -> Option<String> {
        output(&["config", "--get", &format!("remote.{remote}.partialclonefilter")]).ok().map(text)
    }

    pub fn resolve(&self, revision: &str) -> Result<ObjectId> {
        Ok(text(output(&["rev-parse", "--verify", "--end-of-options", revision])?).parse()?)
    }

    pub fn is_ancestor(&self, commit: &ObjectId, of: &ObjectId) -> bool {
        output(&["merge-base", "--is-ancestor", commit.as_str(), of.as_str()]).is_ok()
    }

    /// The tips of the remote's branches that it follows, where those have moved since it fetched.
    pub fn behind(&self, remote: &str, listing: &Listing) -> Result<Vec<ObjectId>> {
        let prefix = format!("refs/remotes/{remote}/");
        let known = text(output(&["for-each-ref", "--format=%(objectname) %(refname)", &prefix])?);
        let moved = |line: &str| {
            let (id, name) = line.split_once(' ')?;
            let tip = listing.refs.get(&format!("refs/heads/{}", name.strip_prefix(&prefix)?))?;
            (tip.as_str() != id).then(|| tip.clone())
        };
        Ok(known.lines().filter_map(moved).collect())
    }

    /// Adds the objects of another store to its own.
    pub fn add_objects(&self, store: &Path) -> Result<()> {
        for dir in entries(store).iter().filter(|dir| dir.file_name() != "info") {
            let target = self.common_dir.join("objects").join(dir.file_name());
            let mut files: Vec<_> = entries(&dir.path()).iter().map(|file| file.path()).collect();
            // Git uses a pack as soon as it sees its index.
            files.sort_by_key(|file| file.extension().is_some_and(|end| end == "idx"));
            for file in files {
                add_file(&file, &target).context("cannot store what was fetched")?;
            }
        }
        Ok(())
    }

    /// Moves where its history is cut off, as a fetch that began with `before` has.
    pub fn move_shallow(
        &self,
        before: &BTreeSet<ObjectId>,
        after: &BTreeSet<ObjectId>,
    ) -> Result<()> {
        if before == after {
            return Ok(());
        }
        let file = self.common_dir.join("shallow");
        let mut lock = tempfile::Builder::new()
            .prefix("shallow.lock")
            .rand_bytes(0)
            .make_in(&self.common_dir, |path| File::create_new(path))
            .context("cannot lock the list of shallow commits")?;
        let now = &(&self.shallow()? - &(before - after)) | after;
        if now.is_empty() {
            return Ok(fs::remove_file(file)?);
        }
        lock.write_all(lines(now).as_bytes())?;
        lock.persist(file).map_err(io::Error::from)?;
        Ok(())
    }
}

/// Copies a file into a directory of an object store, unless that has it.
fn add_file(file: &Path, dir: &Path) -> io::Result<()> {
    let target = dir.join(file.file_name().unwrap_or_default());
    if target.exists() {
        return Ok(());
    }
    fs::create_dir_all(dir)?;
    let mut copy = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(dir)?;
    io::copy(&mut File::open(file)?, copy.as_file_mut())?;
    copy.as_file().set_permissions(file.metadata()?.permissions())?;
    if dir.ends_with("pack") {
        copy.as_file().sync_all()?;
    }
    copy.persist(target)?;
    Ok(())
}
