//! Giving refs, the stash and the index earlier values, each by compare-and-swap. Every step can be
//! taken twice.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, RenameFlags};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::facts::{GitFacts, RefMove, StashChange};
use super::place::STASH_LOG;
use super::recorder::{GitChange, GitRecorder};
use super::repository::Repository;
use crate::git::formats::index::StagedChange;
use crate::git::formats::refs::{RefValue, STASH, Stash};
use crate::git::update::GitCommands;
use crate::tree::{Attributes, Dir, Tree, absent_as_none};
use crate::types::{Error, RelPath, Result, SessionId};
use crate::workspace::process::Caller;

/// How long another git may keep the index locked.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const SUBMODULE: u32 = 0o160000;

/// What an undo is to do in one git directory. Each `old` is what must be there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GitSteps {
    pub git_dir: RelPath,
    /// The directory's files come back from backups first, so there is no `old` to check.
    pub is_rebuilt: bool,
    pub refs: Vec<RefMove>,
    pub stash: Vec<StashChange>,
    /// In the order of their paths.
    pub staged: Vec<StagedChange>,
    /// The commit that HEAD must lead to before the index is changed.
    pub head: Option<String>,
}

impl GitSteps {
    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.stash.is_empty() && self.staged.is_empty()
    }
}

/// Takes the steps in one git directory, and records them.
pub(in crate::workspace) struct Restorer<'a> {
    recorder: &'a GitRecorder,
    tree: &'a Tree,
    session: &'a SessionId,
    steps: &'a GitSteps,
    git: GitCommands<'a>,
    /// What could not be put back, and why.
    left: Vec<String>,
}

impl<'a> Restorer<'a> {
    /// Takes the steps as `session`. Returns what could not be put back, and why.
    pub fn run(
        recorder: &'a GitRecorder,
        tree: &'a Tree,
        session: &'a SessionId,
        steps: &'a GitSteps,
    ) -> Result<Vec<String>> {
        let git = GitCommands { root: tree.via(), git_dir: &steps.git_dir };
        let mut this = Self { recorder, tree, session, steps, git, left: Vec::new() };
        this.refs()?;
        if let Err(error) = this.index() {
            this.left.push(format!("the index: {error}"));
        }
        let is_whole = this.left.is_empty();
        for change in &steps.stash {
            if change.dropped && !is_whole {
                this.left.push(format!("{}: it may hold what was not put back", change.subject()));
            } else if let Err(error) = this.stash(change) {
                this.left.push(format!("{}: {error}", change.subject()));
            }
        }
        this.hand_back()?;
        Ok(this.left)
    }

    /// Why some of the steps could not be taken now, if there is a reason. `is_removed` says that a
    /// lock file will be gone by then.
    pub fn obstacle(
        recorder: &GitRecorder,
        tree: &Tree,
        steps: &GitSteps,
        is_removed: impl Fn(&RelPath) -> bool,
    ) -> Result<Option<String>> {
        if steps.is_rebuilt || steps.is_empty() {
            return Ok(None);
        }
        let repository = recorder.repositories.open(&steps.git_dir)?;
        let mut written = Vec::<&[u8]>::new();
        for step in steps.refs.iter().filter(|step| step.old != step.new) {
            let now = repository.value(&step.name)?;
            if now != step.old && now != step.new {
                return Ok(Some(format!("{} has just changed", step.subject())));
            }
            written.push(step.name.as_bytes());
            written.extend(step.new.is_none().then_some(b"packed-refs".as_slice()));
        }
        written.extend((!steps.stash.is_empty()).then_some(STASH.as_bytes()));
        written.extend((!steps.staged.is_empty()).then_some(b"index".as_slice()));
        let began = Instant::now();
        for lock in written.into_iter().map(|name| steps.git_dir.join([name, b".lock"].concat())) {
            while !is_removed(&lock) && tree.find(&lock)?.is_some() {
                if began.elapsed() > LONGEST_WAIT {
                    return Ok(Some(format!("{lock} exists; if no git is running, remove it")));
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(None)
    }

    /// Gives the refs and logs that root's git has written to the owner of the git directory.
    fn hand_back(&self) -> io::Result<()> {
        let git_dir = &self.steps.git_dir;
        let owner = self.tree.find(git_dir)?.map(|dir| dir.owner);
        let Some(owner) = owner.filter(|it| it.uid != 0 && geteuid().is_root()) else {
            return Ok(());
        };
        let chown =
            Attributes { uid: Some(owner.uid), gid: Some(owner.gid), ..Attributes::default() };
        let names = ["HEAD", "packed-refs", "refs", "logs", "reftable"];
        let mut paths = Vec::from(names.map(|name| git_dir.join(name)));
        while let Some(path) = paths.pop() {
            let Some(inode) = absent_as_none(self.tree.inode(&path))? else { continue };
            let stat = inode.stat()?;
            if stat.owner.uid == 0 && (stat.is_dir() || stat.links == 1) {
                inode.set(&chown)?;
            }
            if stat.is_dir() {
                paths.extend(self.tree.list(&path)?.iter().map(|name| path.join(name)));
            }
        }
        Ok(())
    }

    fn open(&self) -> io::Result<Repository<'a>> {
        self.recorder.repositories.open(&self.steps.git_dir)
    }

    fn record(&self, facts: GitFacts, staged: Vec<StagedChange>) -> Result<()> {
        let facts = GitFacts { git_dir: self.steps.git_dir.clone(), ..facts };
        let caller = Caller::this_process();
        let change = GitChange { facts, staged };
        self.recorder.append(self.recorder.entries(vec![change], self.session, &caller)?)
    }

    /// Removes a file, unless it has just come to be in use.
    fn remove_stray(&self, name: &[u8], is_in_use: impl Fn(&[u8]) -> bool) -> io::Result<()> {
        let path = self.steps.git_dir.join(name);
        if self.recorder.read(&path)?.is_some_and(|text| !is_in_use(&text)) {
            self.tree.parent(&path)?.remove(path.name(), false)?;
        }
        Ok(())
    }

    fn refs(&mut self) -> Result<()> {
        let repository = self.open()?;
        let mut moves = Vec::new();
        for step in &self.steps.refs {
            let now = repository.value(&step.name)?;
            if now == step.new {
                continue;
            }
            if now != step.old && !self.steps.is_rebuilt {
                self.left.push(format!("{}: it has just changed", step.subject()));
                continue;
            }
            if now.is_none() && step.name.is_within("refs") {
                // Git does not replace a broken ref.
                self.remove_stray(step.name.as_bytes(), |text| RefValue::parse(text).is_some())?;
            }
            moves.push(RefMove { old: self.open()?.value(&step.name)?, ..step.clone() });
        }
        // Deletions make room for other names. HEAD cannot move in one step with its branch.
        let turn = |it: &RefMove| match &it.new {
            _ if !it.name.is_within("refs") => 3,
            Some(RefValue::Symbolic { .. }) => 2,
            Some(RefValue::Id(_)) => 1,
            None => 0,
        };
        moves.sort_by_key(turn);
        let head_before = repository.head()?;
        let mut made = Vec::new();
        for group in moves.chunk_by(|a, b| turn(a) == turn(b) && turn(a) < 2) {
            if group.len() > 1 && self.move_refs(group).is_ok() {
                made.extend_from_slice(group);
                continue;
            }
            for moved in group {
                match self.move_refs(std::slice::from_ref(moved)) {
                    Ok(()) => made.push(moved.clone()),
                    Err(error) => self.left.push(format!("{}: {error}", moved.subject())),
                }
            }
        }
        made.sort_by(|a, b| a.name.cmp(&b.name));
        let head_after = self.open()?.head()?;
        self.record(GitFacts { refs: made, head_before, head_after, ..GitFacts::default() }, vec![])
    }

    fn move_refs(&self, moves: &[RefMove]) -> Result<()> {
        if let [RefMove { name, new: Some(RefValue::Symbolic { to }), .. }] = moves {
            return self.git.set_symbolic(name, to);
        }
        let swaps = moves.iter().filter(|it| it.old != it.new);
        let swaps =
            swaps.map(|it| (&it.name, it.old.as_ref(), it.new.as_ref().and_then(RefValue::id)));
        self.git.swap_refs(&swaps.collect::<Vec<_>>())
    }

    /// Drops the oldest entry with this id, if there is one.
    fn drop_stash(&self, entry: &Stash) -> Result<()> {
        let depth = self.open()?.stash()?.iter().rev().rposition(|it| it.id == entry.id);
        depth.map_or(Ok(()), |depth| self.git.drop_stash(depth))
    }

    fn stash(&self, change: &StashChange) -> Result<()> {
        let now = self.open()?.stash()?;
        // Backups of different moments can leave the ref and its log at odds.
        let top = self.open()?.value(&RelPath::ROOT.join(STASH))?;
        if let Some(newest) =
            now.last().filter(|it| top.as_ref().and_then(RefValue::id) != Some(&it.id))
        {
            self.git.push_stash(newest)?;
            self.drop_stash(newest)?;
        }
        if now.iter().any(|it| it.id == change.entry.id) != change.dropped {
            return Ok(());
        }
        if change.dropped {
            self.drop_stash(&change.entry)?;
        } else {
            if now.is_empty() {
                // A log that has lost its ref would come back with it.
                let has_ref =
                    |_: &[u8]| !self.open().and_then(|it| it.stash()).is_ok_and(|it| it.is_empty());
                self.remove_stray(STASH_LOG.as_bytes(), has_ref)?;
            }
            self.git.push_stash(&change.entry)?;
            // Git only adds on top, so each newer entry is added again before its first copy goes.
            for newer in now.iter().skip(change.position) {
                self.git.push_stash(newer)?;
                self.drop_stash(newer)?;
            }
        }
        self.record(GitFacts { stash: vec![change.clone()], ..GitFacts::default() }, Vec::new())
    }

    fn index(&mut self) -> Result<()> {
        if self.steps.staged.is_empty() {
            return Ok(());
        }
        let entries = self.steps.staged.iter().flat_map(|change| &change.new);
        let ids: Vec<_> = entries.filter(|it| it.mode != SUBMODULE).map(|it| &*it.id).collect();
        if !self.steps.is_rebuilt && self.git.has_objects(&ids)?.contains(&false) {
            return Err(Error::Failed("git has pruned content that it staged".into()));
        }
        let dir = self.tree.dir(&self.steps.git_dir)?;
        let lock = lock_index(&dir)?;
        let written = self.write_index(&dir, lock);
        if !written.as_ref().is_ok_and(|changes| !changes.is_empty()) {
            dir.remove(b"index.lock", false)?;
        }
        let head_before = self.steps.head.clone();
        self.record(GitFacts { head_before, ..GitFacts::default() }, written?)
    }

    /// Writes the new index into its lock, and renames that. Returns the changes that it made.
    fn write_index(&mut self, dir: &Dir, mut lock: std::fs::File) -> Result<Vec<StagedChange>> {
        let repository = self.open()?;
        if repository.head()? != self.steps.head {
            return Err(Error::Failed("HEAD is not where it was to be".into()));
        }
        let mut changes = Vec::new();
        let file = repository.with_index(|index| {
            for step in &self.steps.staged {
                let old = index.at(&step.path);
                if old != step.new && (old == step.old || self.steps.is_rebuilt) {
                    changes.push(StagedChange { old, ..step.clone() });
                } else if old != step.new {
                    self.left.push(format!("staged {}: it has just changed", step.path));
                }
            }
            index.write_with(&changes)
        })?;
        if changes.is_empty() {
            return Ok(changes);
        }
        lock.write_all(&file)?;
        // Git looks again at the files that are no older than the index, so its time must not grow.
        let old = self.tree.open_file(&self.steps.git_dir.join("index"), OFlags::RDONLY);
        if let Some(old) = absent_as_none(old)?.map(|old| old.metadata()).transpose()? {
            lock.set_modified(old.modified()?)?;
            lock.set_permissions(old.permissions())?;
        }
        lock.sync_all()?;
        dir.rename(b"index.lock", dir, b"index", RenameFlags::empty())?;
        Ok(changes)
    }
}

fn lock_index(dir: &Dir) -> Result<std::fs::File> {
    let began = Instant::now();
    let owner = dir.stat(b"")?.owner;
    loop {
        match dir.create(b"index.lock", OFlags::WRONLY | OFlags::EXCL, 0o644, owner) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return Ok(created?),
        }
        if began.elapsed() > LONGEST_WAIT {
            let cause = "index.lock exists; if no git is running, remove it and undo again";
            return Err(Error::Failed(cause.into()));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
