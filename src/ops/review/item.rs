//! One thing that waits for an answer.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::ledger::{ChangeFacts, Entry, ReachFacts, Tool};
use crate::plan::Wanted;
use crate::types::reach::{Reach, Target};
use crate::types::{Code, Digest, InputError, KeyedDigest, Refusal, RelPath, Scope, SessionId};
use crate::workspace::Site;

/// What was refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Path(RelPath),
    Target(Target),
}

/// A refusal that an approver can answer.
pub struct Item {
    pub subject: Subject,
    pub refusal: Refusal,
    pub entry: Entry,
    /// The hash of the entry's line, by which an answer names it.
    pub(super) line: Digest,
    /// The numbers under which the same refusal waited before its writer tried again.
    pub(super) former_seqs: Vec<u64>,
    /// The worktree that it was made in.
    pub(super) site: Arc<Site>,
    /// Whether a wider plan would let it pass.
    pub needs_wider_plan: bool,
    /// The further refusals of the same batch.
    pub(super) others: Vec<Item>,
}

/// Refusals that are answered together.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Batch {
    /// A dropped git step, whose entries share their notice and their time.
    GitStep(KeyedDigest, Timestamp),
    /// The files that one process could not remove, for one reason.
    Removals(SessionId, u32, Code),
}

impl Subject {
    /// What an entry is about. A rename is refused at either end, and only its notice says which.
    pub(super) fn of(entry: &Entry, refusal: impl FnOnce() -> Option<Refusal>) -> Option<Self> {
        if entry.tool == Tool::Reach {
            return entry.facts::<ReachFacts>().target.map(Self::Target);
        }
        let by_notice = entry.from.is_some() && is_for_its_plan(entry) && !is_of_a_git_step(entry);
        if by_notice { refusal()?.path } else { entry.path.clone() }.map(Self::Path)
    }

    pub fn path(&self) -> Option<&RelPath> {
        match self {
            Self::Path(path) => Some(path),
            Self::Target(_) => None,
        }
    }

    /// What a plan needs in order to allow it, and nothing else.
    pub(super) fn wanted(&self) -> Result<Wanted, InputError> {
        match self {
            Self::Path(path) => Ok(Wanted::paths(&[Scope::entry_for(path)])),
            Self::Target(target) => Ok(Wanted { scope: Vec::new(), reach: Reach::of(target)? }),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Target(target) => target.fmt(f),
        }
    }
}

/// Whether it was refused because its plan does not allow it, whatever its content.
pub(super) fn is_for_its_plan(entry: &Entry) -> bool {
    entry.tool == Tool::Reach || matches!(entry.code, Some(Code::OutOfScope | Code::ProtectedPath))
}

pub(super) fn is_of_a_git_step(entry: &Entry) -> bool {
    entry.facts::<ChangeFacts>().git_step
}

/// Whether the entry says enough of its change for an approver to accept it.
pub(super) fn is_acceptable(entry: &Entry) -> bool {
    if is_for_its_plan(entry) {
        !is_of_a_git_step(entry) && (entry.after.is_some() || entry.tool == Tool::Delete)
    } else {
        entry.mode.or(entry.before_mode).is_some()
    }
}

pub(super) fn batch_of(entry: &Entry) -> Option<Batch> {
    if is_of_a_git_step(entry) {
        return Some(Batch::GitStep(entry.notice?, entry.timestamp));
    }
    let actor = entry.actor.as_ref().filter(|_| entry.tool == Tool::Delete)?;
    Some(Batch::Removals(entry.session.clone(), actor.pid, entry.code?))
}

impl Item {
    pub fn seq(&self) -> u64 {
        self.entry.seq
    }

    /// Whether this is its number, or was when a person may have read it.
    pub(super) fn has_seq(&self, seq: u64) -> bool {
        self.seq() == seq || self.former_seqs.contains(&seq)
    }

    pub fn is_acceptable(&self) -> bool {
        is_acceptable(&self.entry)
    }

    /// This refusal, and the others of its batch.
    pub fn each(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    /// Its subject as a scope counts it: from the root of the worktree that it is in.
    pub(super) fn subject_in_worktree(&self) -> Subject {
        let path = self.subject.path().map(|path| self.entry.in_worktree(path));
        path.map_or_else(|| self.subject.clone(), Subject::Path)
    }

    /// Whether an extension takes it in only if it is named: a protected path, or a secret.
    pub fn must_be_named(&self) -> bool {
        matches!(self.entry.code, Some(Code::ProtectedPath | Code::SecretHidden))
    }

    /// `change`, `host`, `secret` or `branch`.
    pub fn kind(&self) -> &'static str {
        match &self.subject {
            Subject::Path(_) => "change",
            Subject::Target(target) => target.kind(),
        }
    }

    /// What was tried, in a word: `write`, `delete`, `host` and so on.
    pub fn action(&self) -> String {
        match &self.subject {
            Subject::Path(_) => self.entry.tool.to_string(),
            Subject::Target(target) => target.kind().into(),
        }
    }

    /// Its subject, and how many more its batch has.
    pub fn title(&self) -> String {
        match self.others.len() {
            0 => self.subject.to_string(),
            more => format!("{} and {more} more", self.subject),
        }
    }
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("kind", self.kind())?;
        map.serialize_entry("seq", &self.seq())?;
        match &self.subject {
            Subject::Path(path) => map.serialize_entry("path", path)?,
            Subject::Target(target) => map.serialize_entry("target", &target.to_string())?,
        }
        map.serialize_entry("worktree", &self.entry.worktree)?;
        map.serialize_entry("refusal", &self.refusal)?;
        map.serialize_entry("acceptable", &self.is_acceptable())?;
        map.serialize_entry("extendable", &self.needs_wider_plan)?;
        map.serialize_entry("entry", &self.entry)?;
        if !self.others.is_empty() {
            let paths: Vec<_> = self.others.iter().map(|other| other.subject.path()).collect();
            map.serialize_entry("others", &paths)?;
        }
        map.end()
    }
}
