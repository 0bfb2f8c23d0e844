//! What sessions did in git, for people to read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::facts::{GitFacts, RefMove, StashChange};
use super::moves::Moves;
use crate::git::formats::commit::Commit;
use crate::git::formats::refs::short_id;
use crate::ledger::Entry;
use crate::types::{RelPath, printable};

/// The commits that some entries made, and their net changes to refs and stashes.
#[derive(Default, Serialize)]
pub struct GitWork {
    pub commits: Vec<InRepository<MadeCommit>>,
    pub refs: Vec<InRepository<RefMove>>,
    pub stashes: Vec<InRepository<StashChange>>,
}

#[derive(Serialize)]
pub struct MadeCommit {
    #[serde(flatten)]
    pub commit: Commit,
    /// The option or the variable by which it was made without hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks_skipped: Option<String>,
}

#[derive(Serialize)]
pub struct InRepository<T> {
    pub git_dir: RelPath,
    #[serde(flatten)]
    pub what: T,
}

impl<T> InRepository<T> {
    fn line(&self, text: String) -> String {
        text + &in_git_dir(&self.git_dir)
    }
}

/// The words that say where something is, unless that is the workspace's own `.git`.
pub fn in_git_dir(git_dir: &RelPath) -> String {
    if git_dir.as_bytes() == b".git" { String::new() } else { format!(" (in {git_dir})") }
}

impl GitWork {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut work = Self::default();
        let mut refs = BTreeMap::<_, Moves<_>>::new();
        for GitFacts { git_dir, refs: moves, stash, commits, hooks_skipped, .. } in
            entries.into_iter().filter_map(GitFacts::of)
        {
            let made = |commit| MadeCommit { commit, hooks_skipped: hooks_skipped.clone() };
            let commits = commits.into_iter().map(made);
            work.commits
                .extend(commits.map(|what| InRepository { git_dir: git_dir.clone(), what }));
            for RefMove { name, old, new } in moves {
                refs.entry((git_dir.clone(), name)).or_default().push(old, new);
            }
            for what in stash {
                let is_same = |it: &InRepository<StashChange>| it.what.entry.id == what.entry.id;
                match work.stashes.iter().position(is_same) {
                    Some(at) => drop(work.stashes.remove(at)),
                    None => work.stashes.push(InRepository { git_dir: git_dir.clone(), what }),
                }
            }
        }
        for ((git_dir, name), moves) in refs {
            work.refs.extend(moves.as_slice().iter().cloned().map(|(old, new)| {
                let what = RefMove { name: name.clone(), old, new };
                InRepository { git_dir: git_dir.clone(), what }
            }));
        }
        work
    }

    /// The same, without remote-tracking refs and git's own bookkeeping.
    pub fn without_tracking(mut self) -> Self {
        self.refs.retain(|InRepository { what: RefMove { name, old, new }, .. }| {
            let is_switch = name.as_bytes() == b"HEAD" && old.is_some() && new.is_some();
            is_switch || name.is_within("refs") && !name.is_within("refs/remotes")
        });
        self
    }

    /// A line for each thing that was done. What was dropped or skipped comes first.
    pub fn lines(&self) -> Vec<String> {
        let refs = self.refs.iter().map(|it| {
            let subject = it.what.subject();
            let text = match (&it.what.old, &it.what.new) {
                (Some(old), Some(new)) => format!("moved {subject} from {old} to {new}"),
                (None, Some(new)) => format!("made {subject} at {new}"),
                (Some(old), None) => format!("deleted {subject}, which was at {old}"),
                (None, None) => subject,
            };
            (it.what.new.is_some(), it.line(text))
        });
        let stashes = self.stashes.iter().map(|it| {
            let verb = if it.what.dropped { "dropped" } else { "made" };
            (!it.what.dropped, it.line(format!("{verb} {}", it.what.subject())))
        });
        let commits = self.commits.iter().map(|it| {
            let Commit { id, subject, .. } = &it.what.commit;
            let skipped = it.what.hooks_skipped.as_ref();
            let skipped = skipped.map(|how| format!(", skipping hooks ({})", printable(how)));
            let text = format!("committed {} {}", short_id(id), printable(subject));
            (skipped.is_none(), it.line(text + &skipped.unwrap_or_default()))
        });
        let mut lines: Vec<_> = refs.chain(stashes).chain(commits).collect();
        lines.sort_by_key(|(stays, _)| *stays);
        lines.into_iter().map(|(_, line)| line).collect()
    }
}
