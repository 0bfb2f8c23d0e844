//! What follows from a refusal: it is recorded, and the rest of its save is undone.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Session;
use super::draft::Author;
use super::overlay::Entered;
use crate::gate::Act;
use crate::ledger::{Entry, Tool};
use crate::types::{Code, Digest, Error, Refusal, RelPath, Result};
use crate::workspace::Caller;
use crate::workspace::journal::Slot;
use crate::workspace::land::is_outdated;

const REMEMBERED: usize = 256;
/// Identical refusals within this time share an entry. It doubles while they keep coming.
const FIRST_WINDOW: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(600);
/// Bounds the memory that refusals take while the ledger cannot be written.
const MOST_FLOODS: usize = 10_000;

#[derive(Default)]
pub(super) struct Refusals {
    latest: VecDeque<Refusal>,
    floods: HashMap<Sameness, Flood>,
    /// Refusals made while a path was locked, whose saves are still to be undone.
    unheard: Vec<Unheard>,
}

struct Unheard {
    author: Author,
    entry: Entry,
    refusal: Refusal,
    /// Until the ledger names the content of an accepted save, only its journal does.
    _journal: Option<Slot>,
}

type Sameness = (Refusal, Tool, String, Option<Digest>);

struct Flood {
    entry: Entry,
    repeats: u64,
    since: Instant,
    window: Duration,
}

impl Session {
    /// Runs an operation, again if the state changed under it, and deals with its refusal.
    /// The operation adds to the entry what only it knows.
    pub(super) fn attempt<T>(
        &self,
        caller: &Caller,
        tool: Tool,
        mut operation: impl FnMut(&mut Entry) -> Result<T>,
    ) -> Result<T> {
        let result = loop {
            let mut entry = Entry::new(tool);
            match operation(&mut entry) {
                Err(error) if is_outdated(&error) => {}
                // Recorded when its draft ends, with all of the content.
                Err(Error::Refused(refusal))
                    if refusal.code == Code::ReviewRequired
                        && entry.mode.or(entry.before_mode).is_none() =>
                {
                    break Err(Error::Refused(refusal));
                }
                Err(Error::Refused(refusal)) => {
                    let author = self.author(caller).unwrap_or_default();
                    break Err(self.refuse(&author, entry, *refusal).into());
                }
                result => break result,
            }
        };
        self.after_refusals();
        result
    }

    /// The refusal of a change to something under `.kaiza/`, which need not be in the real tree.
    pub fn refuse_sealed(&self, caller: &Caller, tool: Tool, path: &RelPath) -> Error {
        let refused =
            self.attempt(caller, tool, |_| self.admit(path, FileType::RegularFile, Act::Write));
        refused.err().unwrap_or(Errno::ACCESS.into())
    }

    /// No path may be locked.
    fn refuse(&self, author: &Author, mut entry: Entry, refusal: Refusal) -> Refusal {
        entry.path = entry.path.or_else(|| refusal.path.clone());
        entry.actor = Some(author.actor());
        // Git goes on past files that it may not delete, and harms nothing by that.
        let harmless =
            refusal.code == Code::Immutable && matches!(entry.tool, Tool::Delete | Tool::Rmdir);
        let git_command = author.git_command.filter(|_| !harmless);
        let refusal = match git_command {
            Some(_) => super::git_command::as_told_to_git(refusal),
            None => refusal,
        };
        self.record(entry.clone(), &refusal);
        if let Some(command) = git_command {
            self.spoil(command, author);
        } else {
            self.undo_span(author, &entry, &refusal);
        }
        entry.path.iter().for_each(|path| self.changed(path));
        refusal
    }

    /// Refuses a draft whose writer is no longer there to be told.
    pub(super) fn refuse_unheard(&self, file: &mut Entered, author: &Author, refusal: Refusal) {
        let mut entry = Entry::at(Tool::Write, &file.path);
        let accepted = file.draft.as_mut().filter(|_| refusal.code == Code::WriteConflict);
        let _journal = accepted.and_then(|draft| draft.slot.take());
        self.void(file, &mut entry, author.process.pid);
        let unheard = Unheard { author: author.clone(), entry, refusal, _journal };
        self.refusals.lock().unheard.push(unheard);
    }

    /// No path may be locked.
    pub(super) fn after_refusals(&self) {
        let _recording = self.keeper.recording.read();
        let unheard = std::mem::take(&mut self.refusals.lock().unheard);
        for Unheard { author, entry, refusal, _journal } in unheard {
            self.refuse(&author, entry, refusal);
        }
    }

    /// A refusal stands even if it cannot be recorded.
    pub(super) fn record(&self, entry: Entry, refusal: &Refusal) {
        let program = entry.actor.as_ref().map(|actor| actor.program.clone()).unwrap_or_default();
        let sameness = (refusal.clone(), entry.tool, program, entry.after);
        let mut refusals = self.refusals.lock();
        if refusals.latest.len() == REMEMBERED {
            refusals.latest.pop_front();
        }
        refusals.latest.push_back(refusal.clone());
        if let Some(flood) = refusals.floods.get_mut(&sameness) {
            flood.repeats += 1;
            return;
        }
        let flood =
            Flood { entry: entry.clone(), repeats: 0, since: Instant::now(), window: FIRST_WINDOW };
        if refusals.floods.len() < MOST_FLOODS {
            refusals.floods.insert(sameness.clone(), flood);
        }
        drop(refusals);
        self.record_or_owe(&sameness, entry);
        self.keeper.retry.ring();
    }

    /// What the ledger cannot take now counts among the repeats, and is recorded with them.
    fn record_or_owe(&self, sameness: &Sameness, entry: Entry) {
        let count = entry.count.unwrap_or(1);
        if self.workspace.record_refusal(entry, &sameness.0).is_err()
            && let Some(flood) = self.refusals.lock().floods.get_mut(sameness)
        {
            flood.repeats += count;
        }
    }

    /// Records the repeats whose time is up, or all. True if it is still watching for some.
    pub(super) fn record_repeats(&self, all: bool) -> bool {
        let mut due = Vec::new();
        let mut refusals = self.refusals.lock();
        refusals.floods.retain(|sameness, flood| {
            let (over, repeats) = (flood.since.elapsed() >= flood.window, flood.repeats);
            if (over || all) && repeats > 0 {
                let count = Some(repeats).filter(|count| *count > 1);
                due.push((sameness.clone(), Entry { count, ..flood.entry.clone() }));
                flood.repeats = 0;
            }
            if over {
                (flood.since, flood.window) =
                    (Instant::now(), LONGEST_WINDOW.min(flood.window * 2));
            }
            !over || repeats > 0
        });
        let watching = !refusals.floods.is_empty();
        drop(refusals);
        for (sameness, entry) in due {
            self.record_or_owe(&sameness, entry);
        }
        watching
    }

    /// The latest refusal at or below a path.
    pub(super) fn why(&self, path: &RelPath) -> Result<Refusal> {
        let concerns =
            |refusal: &&Refusal| refusal.path.as_ref().is_some_and(|at| at.is_within(path));
        Ok(self.refusals.lock().latest.iter().rfind(concerns).ok_or(Errno::NODATA)?.clone())
    }
}
