//! Git's own files, kept before a session first changes them, so that an undo can bring back the
//! repository. They are in a free zone, so the ledger has nothing of them: each session has a list
//! in the store instead.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ledger::Version;
use crate::policy::Zone;
use crate::types::{RelPath, Result, SessionId, WorktreeName};
use crate::workspace::ungated::drift::millis;
use crate::workspace::{Snapshot, Workspace};

/// A change comes after its announcement, but not this long after.
const UNDER_WAY: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(in crate::workspace) struct Keeping(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// The session whose list is written, where that is not this process's own.
    session: Option<SessionId>,
    list: Option<File>,
    kept: HashSet<RelPath>,
    /// When each was last about to change, for those whose outcome is still to be noted.
    changing: HashMap<RelPath, Instant>,
}

impl Keeping {
    /// For finishing the work of a process that was killed.
    pub fn act_for(&self, session: &SessionId) {
        *self.0.lock() = Seen { session: Some(session.clone()), ..Seen::default() };
    }
}

#[derive(Serialize, Deserialize)]
struct Note {
    worktree: Option<WorktreeName>,
    path: RelPath,
    version: Option<Version>,
    /// The version is what the session left, not what it found.
    left: bool,
}

/// What a session did to one of git's files.
pub struct Kept {
    pub worktree: Option<WorktreeName>,
    pub before: Option<Version>,
    /// Unknown if the session was killed just after the change.
    pub after: Option<Option<Version>>,
}

/// Whether the path is in git's object store, if it is in a git directory at all.
fn is_object(path: &RelPath) -> Option<bool> {
    let is_transient = || path.name().ends_with(b".lock") || path.name().starts_with(b"tmp_");
    let is_gits = path.is_in_git_dir() && !is_transient();
    is_gits.then(|| crate::git::range::is_object(path))
}

impl Workspace {
    /// Comes before each change in a free zone. A directory that moves takes all below it along.
    pub(in crate::workspace) fn keep_gits_file(&self, path: &RelPath) -> Result<()> {
        let Some(is_object) = is_object(path) else { return Ok(()) };
        let mut seen = self.gits_files.0.lock();
        let stat = self.tree.find(path)?;
        // A new object does no harm, so an undo leaves it.
        if is_object && stat.is_none() {
            return Ok(());
        }
        if !seen.kept.contains(path) {
            if self.presence.is_session() {
                self.require_room(path, stat.map_or(0, |stat| stat.size))?;
            }
            self.note(&mut seen, path, false)?;
            seen.kept.insert(path.clone());
        }
        if !is_object {
            seen.changing.insert(path.clone(), Instant::now());
        }
        self.seal_soon();
        drop(seen);
        if stat.is_some_and(|stat| stat.is_dir()) {
            for name in self.tree.list(path)? {
                self.keep_gits_file(&path.join(name))?;
            }
        }
        Ok(())
    }

    fn note(&self, seen: &mut Seen, path: &RelPath, left: bool) -> io::Result<()> {
        let found = Snapshot::take(&self.tree, path)?;
        let is_dir = found.as_ref().is_some_and(|found| found.stat.is_dir());
        if self.law.read().state.policy.zone(path, is_dir) != Zone::Free {
            // The ledger has it.
            return Ok(());
        }
        let version = found.map(|found| found.store(&self.versions)).transpose()?;
        let note = Note { worktree: self.site.worktree_name(), path: path.clone(), version, left };
        let file = self.store().git_changes_file(seen.session.as_ref().unwrap_or(&self.id));
        let list = match &mut seen.list {
            Some(list) => list,
            none => none.insert(File::options().append(true).create(true).mode(0o600).open(file)?),
        };
        list.write_all(&[serde_json::to_vec(&note)?, b"\n".into()].concat())
    }

    /// Notes what this session has left in the files, by which later work is told from its own.
    pub(in crate::workspace) fn note_gits_files(&self) -> Result<()> {
        let mut seen = self.gits_files.0.lock();
        for (path, since) in seen.changing.clone() {
            match self.note(&mut seen, &path, true) {
                // With no note, an undo asks before it touches the file.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                noted => noted?,
            }
            match since.elapsed() < UNDER_WAY {
                true => self.seal_soon(),
                false => drop(seen.changing.remove(&path)),
            }
        }
        // An idle mount holds no descriptor for it.
        seen.list = None;
        Ok(())
    }

    pub fn kept_by(&self, session: &SessionId) -> Result<BTreeMap<RelPath, Kept>> {
        let text = match fs::read(self.store().git_changes_file(session)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let mut kept = BTreeMap::new();
        // A crash can tear the last line, whose change then never happened.
        let notes = text.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Note>);
        for Note { worktree, path, version, left } in notes {
            let after = (is_object(&path) == Some(true)).then_some(version);
            let file = kept.entry(path).or_insert(Kept { worktree, before: version, after });
            if left {
                file.after = Some(version);
            }
        }
        Ok(kept)
    }

    /// The sessions that have changed git's files, and when each last did, the newest first.
    pub fn git_sessions(&self) -> Result<Vec<(Timestamp, SessionId)>> {
        let mut sessions = Vec::new();
        for list in fs::read_dir(self.store().git_changes_dir())? {
            let list = list?;
            let id = list.file_name().to_string_lossy().trim_end_matches(".jsonl").to_owned();
            let time = Timestamp::from_millisecond(millis(list.metadata()?.modified()?.into()));
            sessions.push((time.unwrap_or_default(), SessionId::new(id)));
        }
        sessions.sort_by(|a, b| b.cmp(a));
        Ok(sessions)
    }

    pub fn forget_gits_files(&self, session: &SessionId) -> io::Result<()> {
        fs::remove_file(self.store().git_changes_file(session))
    }
}
