//! What a push may carry: changes that the ledger explains, and no secret.

use crate::git::changes::{self, Blobs};
use crate::git::range::{self, Commit};
use crate::git::transport::Outgoing;
use crate::history;
use crate::inspect::{Action, Change, Progress, Rules};
use crate::ops::content_check::blob;
use crate::types::{Code, Context, RelPath, Result};
use crate::workspace::{Body, Workspace};

const UNEXPLAINED: &str = "Take that change out of the commit, or ask the operator to adopt it \
                           (`kaizafs adopt`) or to push it from outside the run.";
const SECRET: &str = "Rewrite the commit without it: removing it in a later one is not enough.";

pub struct Objection {
    pub why: String,
    pub hint: &'static str,
}

/// The first reason not to publish these commits. `root` is where their worktree is in the
/// workspace.
pub fn objection(
    workspace: &Workspace,
    outgoing: &Outgoing,
    root: &RelPath,
) -> Result<Option<Objection>> {
    outgoing.copy_changes()?;
    let rules = &workspace.context()?.rules;
    let secret = |why| Ok(Some(Objection { why, hint: SECRET }));
    for (id, text) in &outgoing.texts {
        let path = &RelPath::ROOT.join("COMMIT_EDITMSG");
        let new = &Body::from(text.as_bytes().to_vec());
        let change = Change { path, old_path: path, old: &Body::default(), new };
        if let Some((rule, _)) = secrets(rules, &change)?.first() {
            return secret(format!("The message of {id:.12} has a secret ({rule})."));
        }
    }
    let mut blobs = Blobs::open(outgoing.dir())?;
    for commit in &outgoing.commits {
        if let Some(place) = added_secret(rules, (outgoing, &mut blobs), commit, root)? {
            return secret(format!("Commit {:.12} adds a secret at {place}.", commit.id));
        }
    }
    let found = history::first_unexplained(workspace, outgoing.dir(), root, &outgoing.commits)?;
    Ok(found.map(|(commit, path)| Objection {
        why: format!("Commit {commit:.12} changes {path}, and no recorded change explains that."),
        hint: UNEXPLAINED,
    }))
}

/// The rule and the line of each secret that a change adds.
fn secrets(rules: &Rules, change: &Change) -> Result<Vec<(String, u64)>> {
    let findings = rules.judge(change, &mut Progress::default());
    let findings = findings.context(format_args!("checking {}", change.path))?.into_iter();
    let found =
        findings.filter(|it| it.code == Code::SecretDetected && it.action == Action::Refuse);
    Ok(found.map(|finding| (finding.rule, finding.line)).collect())
}

/// Where a commit has a secret that none of its parents has.
fn added_secret(
    rules: &Rules,
    (outgoing, blobs): (&Outgoing, &mut Blobs),
    commit: &Commit,
    root: &RelPath,
) -> Result<Option<String>> {
    let Some((first, others)) = commit.parents.split_first() else { return Ok(None) };
    let others = others.iter().map(|parent| range::between(outgoing.dir(), parent, &commit.id));
    let others = others.collect::<Result<Vec<_>>>()?;
    for file in changes::between(outgoing.dir(), first, &commit.id)? {
        let mut olds = vec![file.old];
        let in_others = others.iter().filter_map(|changes| changes.get(&file.path));
        olds.extend(in_others.map(|[old, _]| old.as_ref().map(|blob| blob.id.clone())));
        // A parent that lists no change has this very file.
        if olds.len() < commit.parents.len() {
            continue;
        }
        let path = &root.join(file.path.as_bytes());
        let old_path = &root.join(file.old_path.as_bytes());
        let new = &blob(blobs, &file.new)?;
        let mut added: Option<Vec<_>> = None;
        for old in olds {
            let old = &old.map(|id| blob(blobs, &id)).transpose()?.unwrap_or_default();
            let mut found = secrets(rules, &Change { path, old_path, old, new })?;
            found.retain(|it| added.as_ref().is_none_or(|added| added.contains(it)));
            added = Some(found);
        }
        if let Some((rule, line)) = added.unwrap_or_default().first() {
            return Ok(Some(format!("{path}:{line} ({rule})")));
        }
    }
    Ok(None)
}
