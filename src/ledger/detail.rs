//! An entry's `detail`: the facts that only some kinds of entry have.
//!
//! Each kind is a struct that implements [`Facts`]. Those that several modules use are here, and
//! the others are beside the code that writes them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::types::reach::Target;
use crate::types::{Digest, KeyedDigest, PlanId, Protection, Role, SessionId};

/// A struct whose fields are keys of an entry's `detail`.
pub trait Facts: Serialize {}

impl<F: Facts> Facts for &F {}

/// The facts of one entry, which are read and written only as [`Facts`].
///
/// Its keys are written in sorted order, and those that this release does not know are preserved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Detail(Value);

impl Detail {
    pub fn of(facts: impl Facts) -> Self {
        Self(serde_json::json!(facts))
    }

    /// Reads one kind of facts. `None` if a field that the kind needs is missing or malformed.
    pub(super) fn read<F: Facts + DeserializeOwned>(&self) -> Option<F> {
        F::deserialize(self.0.as_object()?).ok()
    }

    /// Adds the facts of `more`, which replace any of the same name.
    pub(super) fn extend(&mut self, more: Self) {
        if let (Value::Object(facts), Value::Object(more)) = (&mut self.0, more.0) {
            facts.extend(more);
        }
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads a malformed field as if it were missing, so that it does not hide the fields beside it.
fn or_default<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Default + DeserializeOwned,
    D: Deserializer<'de>,
{
    Ok(T::deserialize(Value::deserialize(deserializer)?).unwrap_or_default())
}

/// The facts of a change to the tree, whether it landed or was refused.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangeFacts {
    /// Git made it while it checked out a worktree.
    pub checkout: bool,
    /// The path was ignored output, so no scope and no content rule applied.
    pub output: bool,
    /// It was refused as part of a git step.
    pub git_step: bool,
    /// That step met someone's uncommitted edit at this path, which is outside the scope.
    pub uncommitted: bool,
    /// It was refused after its `close` had returned 0.
    pub acknowledged: bool,
    /// It waits for review, and builds on the waiting change whose line has this hash.
    pub replaces: Option<Digest>,
    /// A keyed hash of the owner and xattrs that it sets, where it needs review.
    pub attributes: Option<KeyedDigest>,
}

impl Facts for ChangeFacts {}

/// The facts of a change that came around every mount.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriftFacts {
    /// The `seq` of the later change that brought it to light.
    pub found_by: Option<u64>,
    /// The ledger never saw what the path had before, if anything.
    pub first_seen: bool,
    /// A pull, merge or checkout outside the mounts made it, so there is nothing to adopt.
    pub by_git: bool,
}

impl Facts for DriftFacts {}

/// The facts of a statement that came from a remote.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncFacts {
    pub synced: bool,
    /// When the first device recorded it, by that device's clock.
    pub signed: Option<Timestamp>,
}

impl Facts for SyncFacts {}

/// What a run reached, or was refused.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReachFacts {
    /// `None` stands for all that came after the most that a session records by name.
    pub target: Option<Target>,
    /// It was refused, and a person is asked about it.
    pub waits: bool,
}

impl Facts for ReachFacts {}

/// How a session was started.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionStartFacts {
    pub role: Role,
    pub protection: Option<Protection>,
    pub plans: Vec<PlanId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
}

impl Facts for SessionStartFacts {}

/// What a sandbox's session was started for. A mount has none, and 0.1.0 recorded none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    /// A run of the program with this name. Its arguments may hold secrets, and are left out.
    Run(String),
    /// One of a plan's checks.
    Check,
    /// Guarding the main worktree's `.git` for this session, which is in a linked worktree.
    Guard(SessionId),
}

/// How a session ended.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionEndFacts {
    /// Its process died, and another one recorded the end.
    pub crashed: bool,
    /// The exit status of a run's command.
    pub status: Option<u8>,
}

impl Facts for SessionEndFacts {}

/// What an undo was of.
#[derive(Serialize)]
pub struct UndoFacts {
    /// What is undone, in words.
    pub of: String,
    /// How many paths it puts back.
    pub paths: usize,
}

impl Facts for UndoFacts {}

/// What a `gc` dropped.
#[derive(Default, Serialize, Deserialize)]
pub struct GcFacts {
    /// The plans whose versions may be missing from here on.
    pub plans: BTreeSet<PlanId>,
}

impl Facts for GcFacts {}

/// What `recover` found.
#[serde_with::apply(_ => #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")])]
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecoverFacts {
    /// What was wrong with the file at the entry's path.
    pub found: Option<String>,
    /// Versions that earlier entries name are missing from the store.
    pub versions_lost: bool,
    /// How many entries name such versions.
    pub entries: u64,
}

impl Facts for RecoverFacts {}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(detail: &Detail) -> String {
        serde_json::to_string(detail).unwrap()
    }

    #[test]
    fn keys_are_written_in_sorted_order() {
        let protection = Some(Protection::Sandbox);
        let start = SessionStartFacts { role: Role::Agent, protection, ..Default::default() };
        let expected = r#"{"plans":[],"protection":"sandbox","role":"agent"}"#;
        assert_eq!(text(&Detail::of(start)), expected);
        assert_eq!(text(&Detail::of(SessionEndFacts::default())), "{}");
    }

    #[test]
    fn unknown_and_malformed_facts_are_preserved_and_hide_no_others() {
        let written = r#"{"checkout":true,"later":[1.5,null],"replaces":7}"#;
        let mut detail: Detail = serde_json::from_str(written).unwrap();
        assert_eq!(text(&detail), written);
        let change: ChangeFacts = detail.read().unwrap();
        assert!(change.checkout && change.replaces.is_none());

        detail.extend(Detail::of(ChangeFacts { git_step: true, ..ChangeFacts::default() }));
        let expected = r#"{"checkout":true,"git_step":true,"later":[1.5,null],"replaces":7}"#;
        assert_eq!(text(&detail), expected);
    }
}
