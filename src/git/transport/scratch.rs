//! Short-lived repositories of kaizafs's own, and running git in them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};
use tempfile::TempDir;

use super::id::{ObjectId, lines};
use super::url::without_credentials;
use crate::git::plain_command;
use crate::types::{Context, Error, Result, printable};

/// The most that is read of what git and the host have said.
const MOST_SAID: u64 = 64 << 10;

/// Where scratch repositories are made, and how git is started in them.
#[derive(Clone)]
pub struct Launcher {
    pub dir: PathBuf,
    /// Git's whole environment.
    pub env: Vec<(OsString, OsString)>,
    /// Whether nobody waits for the result any more, so that git is to be ended.
    pub is_abandoned: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// A git command that has ended.
pub(super) struct Ended {
    pub status: ExitStatus,
    pub printed: File,
    /// Its standard error, safe to show and without credentials.
    pub said: String,
}

impl Ended {
    pub fn or_fail(self) -> Result<File> {
        if self.status.success() { Ok(self.printed) } else { Err(Error::Failed(self.said)) }
    }
}

pub(super) fn read_text(mut file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A repository with an empty worktree, which is removed when it is dropped.
pub(super) struct Scratch {
    dir: TempDir,
    pub launcher: Launcher,
}

impl Scratch {
    /// Makes an empty one, for objects of this format.
    pub fn new(launcher: &Launcher, format: &str) -> Result<Self> {
        let scratch = Self { dir: TempDir::new_in(&launcher.dir)?, launcher: launcher.clone() };
        for dir in ["refs", "objects/info", "objects/pack"] {
            fs::create_dir_all(scratch.file(dir))?;
        }
        fs::write(scratch.file("HEAD"), "ref: refs/heads/none\n")?;
        // The cached views of a borrowed store are not covered by any hash, and its refs are its
        // owner's business.
        let config = format!(
            "[core]\nrepositoryformatversion = 1\ncommitGraph = false\nmultiPackIndex = false\n\
             alternateRefsCommand = true\nfsync = none\n[extensions]\nobjectformat = {format}\n\
             [pack]\nuseBitmaps = false\n[fetch]\nwriteCommitGraph = false\n\
             [gc]\nauto = 0\n[maintenance]\nauto = false\n"
        );
        fs::write(scratch.file("config"), config)?;
        Ok(scratch)
    }

    /// Makes one that reads the objects of another repository, without copying them.
    pub fn borrowing(launcher: &Launcher, format: &str, objects: &Path) -> Result<Self> {
        let path = objects.as_os_str().as_encoded_bytes();
        if path.contains(&b'\n') {
            return Err(Error::input("the repository's path has a line break"));
        }
        let scratch = Self::new(launcher, format)?;
        fs::write(scratch.file("objects/info/alternates"), path)?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// The path of a file in its git directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(".git").join(name)
    }

    /// Cuts its history off at these commits.
    pub fn set_shallow<'a>(&self, commits: impl IntoIterator<Item = &'a ObjectId>) -> Result<()> {
        let text = lines(commits);
        if !text.is_empty() {
            fs::write(self.file("shallow"), text)?;
        }
        Ok(())
    }

    /// A git command in it, which never asks at a terminal.
    pub fn command(&self) -> Command {
        let plain = plain_command(self.path());
        let mut git = Command::new(plain.get_program());
        git.args(plain.get_args()).current_dir(self.path()).env_clear();
        // A trace would show credentials, and the others belong to some other repository.
        let unwanted = ["TRACE", "CURL", "OBJECT", "ALTERNATE", "SHALLOW", "NAMESPACE", "PREFIX"];
        let is_wanted = |(name, _): &&(OsString, OsString)| {
            let name = name.to_str().and_then(|name| name.strip_prefix("GIT_"));
            !name.is_some_and(|name| unwanted.iter().any(|start| name.starts_with(start)))
        };
        git.envs(self.launcher.env.iter().filter(is_wanted).cloned());
        for (name, value) in plain.get_envs() {
            match value {
                Some(value) => git.env(name, value),
                None => git.env_remove(name),
            };
        }
        git.env("GIT_DIR", self.file("")).env("GIT_TERMINAL_PROMPT", "0");
        git
    }

    /// A file to give a command as its input.
    pub fn input(&self, text: &str) -> Result<File> {
        let mut file = tempfile::tempfile_in(self.path())?;
        file.write_all(text.as_bytes())?;
        file.rewind()?;
        Ok(file)
    }

    /// Runs a command to its end. It writes to files, since SSH may leave a process behind that
    /// would keep a pipe open.
    pub fn run(&self, mut git: Command, input: File) -> Result<Ended> {
        let mut printed = self.input("")?;
        let mut said = self.input("")?;
        git.stdin(input).stdout(printed.try_clone()?).stderr(said.try_clone()?);
        detach(&mut git);
        let mut git = git.spawn().context("running git")?;
        let start = Instant::now();
        let status = loop {
            if let Some(status) = git.try_wait()? {
                break status;
            }
            if (self.launcher.is_abandoned)() {
                process::kill_process_group(Pid::from_child(&git), Signal::KILL)?;
                git.wait()?;
                return Err(Error::Failed("git was interrupted".into()));
            }
            let pause = start.elapsed() / 8;
            std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
        };
        printed.rewind()?;
        said.rewind()?;
        let said = without_credentials(&read_text(said.take(MOST_SAID))?);
        let said: Vec<_> = said.lines().map(|line| printable(line.trim_end())).collect();
        Ok(Ended { status, printed, said: said.join("\n") })
    }

    /// Runs a command that reaches no remote.
    fn run_locally(&self, arguments: &[&str], input: File) -> Result<File> {
        let mut git = self.command();
        git.args(["-c", "protocol.allow=never"]).args(arguments);
        self.run(git, input)?.or_fail()
    }

    /// What a command that reaches no remote prints.
    pub fn query(&self, arguments: &[&str], input: &str) -> Result<String> {
        read_text(self.run_locally(arguments, self.input(input)?)?)
    }

    /// Those of the objects that it has, and that are of this type.
    pub fn present(&self, kind: &str, ids: &BTreeSet<ObjectId>) -> Result<BTreeSet<ObjectId>> {
        let format = "--batch-check=%(objectname) %(objecttype)";
        let found = self.query(&["cat-file", format], &lines(ids))?;
        Ok(ObjectId::in_lines(&lines(found.lines().filter(|line| line.ends_with(kind)))))
    }

    /// Copies objects from another repository. Each is stored under the hash of its content, so one
    /// that was swapped there is missing here.
    pub fn copy(&self, from: &Self, ids: &BTreeSet<ObjectId>) -> Result<()> {
        let arguments = ["pack-objects", "--quiet", "--stdout", "--window=0"];
        let pack = from.run_locally(&arguments, from.input(&lines(ids))?)?;
        self.run_locally(&["index-pack", "--stdin"], pack).map(drop)
    }
}

/// Has a command start without a terminal, and end with the thread that starts it. A sandbox shares
/// the terminal, and could read a passphrase that was typed there.
#[allow(unsafe_code)]
fn detach(command: &mut Command) {
    let prepare = || -> io::Result<()> {
        process::setsid()?;
        Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)
    };
    // SAFETY: the closure makes two system calls. It takes no lock, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
