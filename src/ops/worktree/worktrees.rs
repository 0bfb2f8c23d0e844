//! Finding a repository's linked worktrees, and the locks that keep commands on them apart.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::git::worktree::linked::GitDir;
use crate::git::worktree::scratch::Scratch;
use crate::ledger::{lock_file, open_private};
use crate::ops::{Invocation, status};
use crate::types::{Code, Digest, InputError, Refusal, Result, SessionId, WorktreeName};
use crate::workspace::{Site, Workspace};

const LONGEST_NAME: usize = 64;

/// A linked worktree.
#[derive(Clone)]
pub struct Worktree {
    pub name: WorktreeName,
    pub root: PathBuf,
    /// Found by the name. The worktree's own `.git` file is not asked, since a run can change it.
    pub git_dir: GitDir,
    /// `run --worktree` made it, so kaizafs may remove it.
    pub is_own: bool,
}

impl Worktree {
    /// The full name of the branch that kaizafs makes for it.
    pub fn own_branch(&self) -> String {
        format!("refs/heads/kaizafs/{}", self.name)
    }
}

/// A site's name and its main worktree's root, if `run --worktree` made it.
pub fn as_own(site: &Site) -> Option<&(WorktreeName, PathBuf)> {
    let own_dir = || site.store.worktrees_dir().canonicalize().ok();
    site.worktree.as_ref().filter(|_| own_dir().is_some_and(|dir| site.root.parent() == Some(&dir)))
}

/// The linked worktrees of one workspace's repository.
pub struct Worktrees<'a> {
    pub workspace: &'a Workspace,
    pub main_root: PathBuf,
    /// The git directory that they all share.
    pub shared: GitDir,
    /// Holds those that `run --worktree` made.
    pub dir: PathBuf,
}

impl<'a> Worktrees<'a> {
    pub fn of(workspace: &'a Workspace) -> Result<Self> {
        let site = &workspace.site;
        let main_root = site.worktree.as_ref().map_or(&site.root, |(_, root)| root).clone();
        let shared = main_root.join(".git");
        if !shared.is_dir() {
            let cause = format!("{} is not the root of a git repository", main_root.display());
            let hint = "Worktrees need a workspace that has the `.git` directory at its root.";
            return Err(InputError::new(cause).hint(hint).into());
        }
        let dir = workspace.store().worktrees_dir();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        Ok(Self { workspace, main_root, shared: GitDir(shared), dir: dir.canonicalize()? })
    }

    /// The worktree that `run --worktree` makes under this name, whether or not it exists.
    pub fn own(&self, name: &str) -> Result<Worktree> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_valid = name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_plain)
            && !(name.contains("..") || name.ends_with('.') || name.ends_with(".lock"))
            && name != "main";
        if !is_valid {
            let hint = "Use up to 64 letters, digits, `-`, `_` and `.`, as in a branch's name. \
                        `main` stands for the main worktree.";
            return Err(InputError::new(format!("`{name}` cannot name a worktree"))
                .hint(hint)
                .into());
        }
        Ok(self.at(WorktreeName::new(name), self.dir.join(name)))
    }

    fn at(&self, name: WorktreeName, root: PathBuf) -> Worktree {
        let git_dir = GitDir(self.shared.0.join("worktrees").join(name.as_str()));
        Worktree { is_own: root.parent() == Some(&self.dir), name, root, git_dir }
    }

    /// All of them, by name. Kaizafs's own are there even if git has lost track of them.
    pub fn all(&self) -> Result<Vec<Worktree>> {
        let mut all = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            all.extend(self.own(&entry?.file_name().to_string_lossy()).ok());
        }
        for Site { worktree, root, .. } in self.workspace.site.worktrees()? {
            all.extend(worktree.map(|(name, _)| self.at(name, root)));
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all.dedup_by(|a, b| a.name == b.name);
        Ok(all)
    }

    pub fn named(&self, name: &str) -> Result<Worktree> {
        let found = self.all()?.into_iter().find(|it| it.name.as_str() == name);
        found.ok_or_else(|| {
            let cause = format!("there is no worktree `{name}`");
            InputError::new(cause).hint("See `kaizafs worktree list`.").into()
        })
    }

    /// The git directory of the worktree that the command was started in.
    pub fn here(&self) -> GitDir {
        let site = &self.workspace.site;
        let linked = site.worktree_name().map(|name| self.at(name, site.root.clone()).git_dir);
        linked.unwrap_or_else(|| self.shared.clone())
    }

    /// Whether any worktree has this branch checked out.
    pub fn is_checked_out(&self, branch: &str) -> Result<bool> {
        let mut git_dirs =
            self.all()?.into_iter().map(|it| it.git_dir).chain([self.shared.clone()]);
        Ok(git_dirs.any(|dir| dir.branch().as_deref() == Some(branch)))
    }

    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new(self.workspace.storage.scratch()?, &self.shared.0)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let name = format!("worktree-{}", Digest::of(name));
        Ok(open_private(&self.workspace.store().locks_dir().join(name))?)
    }

    /// Waits until no other command is adding a worktree to git, merging one or removing one. Take
    /// it after [`Self::lock`].
    pub fn lock_all(&self) -> Result<File> {
        let file = self.lock_file("")?;
        lock_file(&file, "the list of worktrees")?;
        Ok(file)
    }

    /// Waits until no other command is making, merging or removing this worktree.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = self.lock_file(&format!("turn {name}"))?;
        lock_file(&file, "the worktree")?;
        Ok(file)
    }

    /// Keeps a worktree from being merged or removed until the file is dropped. It covers the time
    /// before a run's session is known to others. The caller holds [`Self::lock`].
    pub fn occupy(&self, worktree: &Worktree) -> Result<File> {
        let file = self.lock_file(&format!("use {}", worktree.name))?;
        file.lock_shared()?;
        Ok(file)
    }

    /// The sessions that are running in a worktree.
    pub fn sessions_in(&self, worktree: &Worktree) -> Result<Vec<SessionId>> {
        let running = status::running(self.workspace)?.into_iter();
        Ok(running
            .filter(|it| it.worktree.as_ref() == Some(&worktree.name))
            .map(|it| it.id)
            .collect())
    }

    /// Refuses if a session is running in a worktree, or is about to. It finishes the work of those
    /// that were killed there.
    pub fn require_idle(&self, invocation: &Invocation, worktree: &Worktree) -> Result<()> {
        if let Err(cause) = invocation.at(&worktree.root).and_then(|it| it.workspace().map(drop)) {
            log::debug!("cannot open worktree {}: {cause}", worktree.name);
        }
        let is_occupied = self.lock_file(&format!("use {}", worktree.name))?.try_lock().is_err();
        let who = match self.sessions_in(worktree)?.first() {
            Some(session) => format!("Session {session}"),
            None if is_occupied => "A run".into(),
            None => return Ok(()),
        };
        let reason =
            format!("{who} is still at work in worktree {}. Nothing was changed.", worktree.name);
        Err(Refusal::new(Code::SessionLocked, reason, "Wait for it, or end it first.").into())
    }
}
