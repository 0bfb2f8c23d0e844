//! `worktree merge`: brings a worktree's commits and uncommitted work into this one.

use std::collections::BTreeSet;
use std::io::Seek;

use serde::Serialize;

use super::history::History;
use super::list::{Comparison, Listed};
use super::removal;
use super::steps::{self, Steps};
use super::vet::{Vetted, Vetter};
use super::work::{Outcome, Work};
use super::worktrees::{Worktree, Worktrees};
use crate::git::formats::index::{Staged, StagedChange};
use crate::git::formats::refs::{RefValue, short_id};
use crate::git::objects::Objects;
use crate::git::range::{self, Blob, Changes};
use crate::history::{Attested, Class};
use crate::ledger::Detail;
use crate::ledger::WorktreeEvent;
use crate::ops::Invocation;
use crate::policy::Zone;
use crate::types::{Code, Error, InputError, Refusal, RelPath, Result, SessionId};
use crate::workspace::git_state::{GitChange, GitFacts, RefMove};
use crate::workspace::{MergeFacts, SignedMerge, Workspace, base_tips};

/// How many paths a refusal names.
const MOST_NAMED: usize = 20;

#[derive(Default)]
pub struct MergeOptions {
    /// Only find out whether it would merge.
    pub dry_run: bool,
    /// The stamp of the work that the person was shown. Any other is refused.
    pub shown: Option<String>,
}

#[derive(Serialize)]
pub struct Merged {
    #[serde(flatten)]
    pub worktree: Listed,
    /// The commit that HEAD is at now. `None` after a dry run.
    pub head: Option<String>,
    /// How many files it had not committed. They are not committed here either.
    pub uncommitted: usize,
    pub removed: bool,
    /// What `undo --session` takes.
    pub session: Option<SessionId>,
}

/// One merge, from reading both worktrees until it has landed.
struct Merge<'a> {
    workspace: &'a Workspace,
    worktrees: &'a Worktrees<'a>,
    worktree: &'a Worktree,
    comparison: &'a Comparison<'a>,
    theirs: Work,
    outcome: Outcome,
    /// How this tree's files are to change.
    changes: Changes,
}

/// Merges a worktree into the one that the command was started in, and removes it if kaizafs made
/// it. Nothing changes unless all of it merges cleanly and the ledger explains all of it.
pub fn merge(invocation: &Invocation, name: &str, options: &MergeOptions) -> Result<Merged> {
    let workspace = invocation.workspace()?;
    let worktrees = &Worktrees::of(workspace)?;
    let _turn = worktrees.lock(name)?;
    let _alone = worktrees.lock_all()?;
    let worktree = &worktrees.named(name)?;
    worktrees.require_idle(invocation, worktree)?;
    let comparison = &Comparison::new(worktrees)?;
    require_mergeable(worktrees, worktree, comparison)?;

    let scratch = &comparison.scratch;
    let read = comparison.read(worktree)?;
    let listed = comparison.describe(worktree, Some(&read))?;
    listed.require_as_shown(options.shown.as_deref())?;
    let (theirs, fork) = read;
    let history = &History::of(workspace, worktree)?;
    let mut trusted = vec![comparison.ours.head.clone()];
    trusted.extend(history.origin.fork.clone());
    trusted.extend(base_tips(workspace, &worktree.name)?);
    let vetter = Vetter { workspace, scratch, history, objects: Objects::open(scratch.path())? };
    vetter.require_intact(&fork, &theirs.files)?;
    let vetted = vetter.vet(&theirs, &trusted)?;
    require_explained(worktree, &fork, &vetted)?;

    let outcome = comparison.ours.merge(scratch, &theirs)?;
    require_no_conflict(worktree, &outcome.conflicts)?;
    for (old, tree) in
        [(&outcome.ours, &outcome.files), (&comparison.ours.head, &outcome.committed)]
    {
        vetter.require_intact(old, &scratch.commit(tree, &[])?)?;
    }
    let changes = range::between(scratch.path(), &outcome.ours, &outcome.files)?;
    let uncommitted = range::between(scratch.path(), &theirs.head, &theirs.files)?.len();
    let merge = Merge { workspace, worktrees, worktree, comparison, theirs, outcome, changes };
    let steps = merge.steps(&vetted)?;
    let mut merged =
        Merged { worktree: listed, head: None, uncommitted, removed: false, session: None };
    if options.dry_run {
        return Ok(merged);
    }

    let head = merge.next_head(&merged.worktree)?;
    let facts = MergeFacts { merged: worktree.name.clone() };
    merge.land(SignedMerge::sign(workspace, &invocation.signer()?, &steps, facts)?, &head)?;
    if worktree.is_own {
        removal::remove(worktrees, worktree, WorktreeEvent::Merged)?;
    }
    workspace.signing.seal()?;
    merged.head = Some(head);
    merged.removed = worktree.is_own;
    merged.session = Some(workspace.id().clone());
    Ok(merged)
}

impl Merge<'_> {
    /// The steps in the real tree, each with the authority that its change had in the worktree.
    fn steps(&self, vetted: &Vetted) -> Result<Steps> {
        let Self { workspace, worktree, outcome, changes, .. } = self;
        let scratch = &self.comparison.scratch;
        let policy = &workspace.context()?.state.policy;
        if let Some(path) = changes.keys().find(|it| policy.zone(it, false) == Zone::Sealed) {
            let reason =
                format!("Worktree {} has a commit with one of kaizafs's own files.", worktree.name);
            return Err(Refusal::new(Code::Immutable, reason, "Take it out there.")
                .at(path)
                .into());
        }
        let mut steps =
            steps::of_files(workspace, scratch, &outcome.files, changes, &worktree.root)?;
        // The steps start from what is on the disk now, which must be what was merged.
        if self.comparison.ours.reread(scratch, &outcome.ours, changes)? != outcome.ours {
            return Err(changed_meanwhile());
        }
        let mixed = range::between(scratch.path(), &self.theirs.files, &outcome.files)?;
        for (path, step) in &mut steps {
            let least = if mixed.contains_key(path) { Class::CleanMerge } else { Class::Planned };
            let label =
                |it: &Attested| Attested { class: it.class.max(least), plans: it.plans.clone() };
            step.detail = vetted.explained.get(path).map(label).map(Detail::of);
            step.keyed = vetted.keyed.contains(path);
        }
        require_no_conflict(worktree, &steps::add_directories(workspace, &mut steps)?)?;
        Ok(steps)
    }

    /// The commit that HEAD is to move to. The repository gets the objects that it and the index need.
    fn next_head(&self, listed: &Listed) -> Result<String> {
        let Comparison { scratch, ours, .. } = self.comparison;
        let heads = [ours.head.as_str(), &self.theirs.head];
        let fork = self.theirs.fork(scratch, &ours.head)?;
        if fork == self.theirs.head {
            return Ok(ours.head.clone());
        }
        let mut pack = tempfile::tempfile()?;
        let known = heads.map(|head| format!("{head}^{{tree}}"));
        let trees = [self.outcome.committed.as_str(), &self.outcome.staged];
        scratch.pack(&trees, &known.each_ref().map(String::as_str), pack.try_clone()?)?;
        pack.rewind()?;
        let here = self.worktrees.here();
        here.unpack(pack)?;
        if fork == ours.head {
            return Ok(self.theirs.head.clone());
        }
        let purposes: Vec<_> = listed.plans.values().map(String::as_str).collect();
        let message = format!("Merge worktree {}\n\n{}", listed.name, purposes.join("\n"));
        here.commit(&self.outcome.committed, heads, message.trim_end())
    }

    /// Lands the files, and then moves HEAD and the index. If it is killed in between, the work is
    /// in the tree uncommitted, and merging again finishes it.
    fn land(&self, signed: SignedMerge, head: &str) -> Result<()> {
        let Comparison { scratch, ours, .. } = self.comparison;
        if head == ours.head {
            return signed.land();
        }
        let here = self.worktrees.here();
        let index = here.lock_index()?;
        let staged = scratch.copy_index(&here.0, &self.workspace.site.root)?.write_tree()?;
        let is_as_read = here.commit_of("HEAD").as_ref() == Some(&ours.head)
            && Some(scratch.commit(&staged, &[&ours.head])?) == ours.staged;
        if !is_as_read {
            return Err(changed_meanwhile());
        }
        index.stage(&self.outcome.staging)?;
        signed.land()?;
        let why = format!("kaizafs: merge worktree {}", self.worktree.name);
        here.move_ref("HEAD", Some(&ours.head), Some(head), &why).map_err(|cause| {
            Error::Failed(format!("the files have landed, but {cause}\n  Merge again to finish."))
        })?;
        index.commit()?;
        self.record_git_changes(head)
    }

    /// Records what was done to the branch and the index, for an undo.
    fn record_git_changes(&self, head: &str) -> Result<()> {
        let here = self.worktrees.here();
        let old_head = &self.comparison.ours.head;
        let within = here.0.strip_prefix(&self.worktrees.main_root).unwrap_or(&here.0);
        let own_dir = RelPath::new(within.as_os_str().as_encoded_bytes())?;
        let (git_dir, name) = match here.branch() {
            Some(branch) => (RelPath::new(".git")?, RelPath::new(branch)?),
            None => (own_dir.clone(), RelPath::new("HEAD")?),
        };
        let id = |id: &str| Some(RefValue::Id(id.into()));
        let refs = vec![RefMove { name, old: id(old_head), new: id(head) }];
        let moved = GitFacts { git_dir, refs, ..GitFacts::default() };

        let staged = |blob: &Option<Blob>| {
            Vec::from_iter(blob.clone().map(|Blob { mode, id }| Staged { mode, id, flags: 0 }))
        };
        let change = |(path, [old, new]): (&RelPath, &[Option<Blob>; 2])| StagedChange {
            path: path.clone(),
            old: staged(old),
            new: staged(new),
        };
        let facts = GitFacts {
            git_dir: own_dir,
            head_before: Some(old_head.clone()),
            ..GitFacts::default()
        };
        let changes = vec![
            GitChange { facts, staged: self.outcome.staging.iter().map(change).collect() },
            GitChange { facts: moved, staged: Vec::new() },
        ];
        MergeFacts { merged: self.worktree.name.clone() }
            .record_git_changes(self.workspace, changes)
    }
}

fn require_mergeable(
    worktrees: &Worktrees,
    worktree: &Worktree,
    comparison: &Comparison,
) -> Result<()> {
    let name = &worktree.name;
    if comparison.is_here(worktree) {
        let hint = format!(
            "Run it in the tree that is to get the work, such as {}.",
            worktrees.main_root.display()
        );
        return Err(InputError::new(format!("this is worktree {name} itself")).hint(hint).into());
    }
    let places = [
        ("this tree".into(), worktrees.here()),
        (format!("worktree {name}"), worktree.git_dir.clone()),
    ];
    for (place, git_dir) in places {
        if let Some(operation) = git_dir.operation() {
            let cause = format!("{place} is in the middle of {operation}");
            return Err(InputError::new(cause).hint("Finish or abort that first.").into());
        }
    }
    Ok(())
}

/// The first few items, as a list in a sentence.
fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().checked_sub(MOST_NAMED + 1).map(|more| format!("and {} more", more + 1));
    items.take(MOST_NAMED).chain(more).collect::<Vec<_>>().join(", ")
}

fn require_explained(worktree: &Worktree, fork: &str, vetted: &Vetted) -> Result<()> {
    let unexplained = &vetted.unexplained;
    let Some((first, commit)) = unexplained.first_key_value() else { return Ok(()) };
    let item = |(path, commit): (&RelPath, &Option<String>)| match commit {
        Some(commit) => format!("{path} (commit {})", short_id(commit)),
        None => format!("{path} (uncommitted)"),
    };
    let reason = format!(
        "Worktree {} has unexplained changes, which never passed the gates: {}. Nothing was merged.",
        worktree.name,
        some_of(unexplained.iter().map(item))
    );
    let root = worktree.root.to_string_lossy();
    let adopt = format!("kaizafs -C {} adopt", shlex::try_quote(&root).unwrap_or_default());
    let commits = commit.as_ref().map(|_| format!(" --git {}..HEAD", short_id(fork)));
    let hint = format!(
        "Take them out there. If they are your own: {adopt}{}",
        commits.unwrap_or_default()
    );
    Err(Refusal::new(Code::PlanCitationMissing, reason, hint).at(first).into())
}

fn require_no_conflict(worktree: &Worktree, conflicts: &BTreeSet<RelPath>) -> Result<()> {
    let Some(first) = conflicts.first() else { return Ok(()) };
    let name = &worktree.name;
    let paths = some_of(conflicts.iter().map(RelPath::to_string));
    let reason =
        format!("Worktree {name} conflicts with this tree in {paths}. Nothing was merged.");
    let hint = format!(
        "Commit or put aside your own work there. Then have the worktree rebased on this branch, \
         in `kaizafs run --worktree {name}`, and merge again."
    );
    Err(Refusal::new(Code::WriteConflict, reason, hint).at(first).into())
}

fn changed_meanwhile() -> Error {
    let reason = "This tree changed while the merge was worked out. Nothing was merged.";
    Refusal::new(Code::WriteConflict, reason, "Merge again.").into()
}
