//! Refused and waiting changes, and an approver's answer to each.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::gate::{self, Warrant};
use crate::history;
use crate::inspect::{self, Action, Change, Finding, Progress};
use crate::ledger::{Act, ChangeFacts, Entry, Filter, Outcome, Tool};
use crate::sign::Signer;
use crate::state::State;
use crate::types::{
    AnyDigest, Code, Content, Context, Digest, InputError, KeyedDigest, PlanId, Refusal, RelPath,
    Result, Scope,
};
use crate::workspace::{Caller, Snapshot, Workspace};

/// How many of the newest refusals are looked through.
const RECALL: usize = 5000;

#[derive(Serialize)]
pub struct Item {
    pub seq: u64,
    pub path: RelPath,
    pub refusal: Refusal,
    /// Whether it can be accepted. A change outside the scope needs a wider plan instead.
    pub acceptable: bool,
    pub entry: Entry,
    #[serde(skip)]
    line: Digest,
    /// The further refusals of the same git step. In JSON they are their paths.
    #[serde(serialize_with = "paths_of", skip_serializing_if = "Vec::is_empty")]
    others: Vec<Item>,
}

fn paths_of<S: serde::Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(|item| &item.path))
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepted {
    Landed,
    /// It cannot land from the stored content. It passes when its writer tries again.
    PassesNextTime,
}

impl Accepted {
    pub fn in_words(&self) -> &'static str {
        match self {
            Self::Landed => "Accepted, and landed.",
            Self::PassesNextTime => "Accepted. It passes when its writer tries again.",
        }
    }
}

/// The refusals that an approver could do something about and has not, oldest first.
///
/// Only a path's latest refusal counts, but for the saves that wait until they are answered. All the
/// refusals of one git step make one item.
pub fn pending(workspace: &Workspace) -> Result<Vec<Item>> {
    let context = workspace.context()?;
    let recent = Filter { result: Some(Outcome::Refused), last: Some(RECALL), ..Filter::default() };
    let waiting = Filter { waits_until_answered: true, ..Filter::default() };
    let mut lines = BTreeMap::new();
    for line in workspace.query.find(&recent)?.chain(workspace.query.find(&waiting)?) {
        let line = line?;
        lines.insert(line.start, line);
    }

    let mut items: Vec<Item> = Vec::new();
    let mut seen = HashSet::new();
    let mut replaced = HashSet::new();
    let mut answered_steps = HashSet::new();
    for line in lines.values().rev() {
        let Ok(entry) = line.entry() else { continue };
        let Some(acceptable) = is_acceptable(&entry) else { continue };
        let line = Digest::of(&line.text);
        let waits = entry.waits_until_answered();
        replaced.extend(entry.replaces());
        // Of the saves that wait, only those that are the same are one item.
        let change = waits.then(|| gate::review_mark(&entry));
        let is_seen = |path: &RelPath| seen.contains(&(path.clone(), change));
        // Reading a notice is the costly part. Only a rename's can name another path.
        if entry.worktree != workspace.site.worktree_name()
            || entry.from.is_none() && entry.path.as_ref().is_some_and(is_seen)
        {
            continue;
        }
        let Some(refusal) = workspace.query.refusal(&entry) else { continue };
        let is_own_path = acceptable || entry.facts::<ChangeFacts>().git_step;
        let Some(path) = if is_own_path { &entry.path } else { &refusal.path }.clone() else {
            continue;
        };
        if context.state.reviewed.contains(&line) {
            answered_steps.extend(git_step(&entry));
        }
        if !seen.insert((path.clone(), change))
            || context.state.reviewed.contains(&line)
            || replaced.contains(&line)
        {
            continue;
        }
        let is_moot = !waits && is_overtaken(workspace, &entry, &path)?
            || !acceptable && is_covered_now(&context.state, &entry, &path);
        if is_moot {
            continue;
        }
        let mut item =
            Item { seq: entry.seq, path, refusal, acceptable, entry, line, others: Vec::new() };
        let step = git_step(&item.entry);
        if let Some(mut later) =
            items.pop_if(|later| step.is_some() && git_step(&later.entry) == step)
        {
            item.others = std::mem::take(&mut later.others);
            item.others.push(later);
        }
        items.push(item);
    }
    items.retain(|item| git_step(&item.entry).is_none_or(|step| !answered_steps.contains(&step)));
    items.iter_mut().for_each(|item| item.others.reverse());
    items.reverse();
    Ok(items)
}

/// Whether a refusal can be accepted, or needs a wider plan. `None` if an approver can do neither.
fn is_acceptable(entry: &Entry) -> Option<bool> {
    let has_change = entry.mode.or(entry.before_mode).is_some();
    match entry.code? {
        _ if entry.waits_until_answered() => Some(true),
        Code::OutOfScope | Code::ProtectedPath => entry.plan_hash.map(|_| false),
        Code::StubDetected
        | Code::SecretDetected
        | Code::RuleViolation
        | Code::ReviewRequired
        | Code::WriteConflict => has_change.then_some(true),
        _ => None,
    }
}

/// What tells a dropped git step from others. Its entries share their notice and their time.
fn git_step(entry: &Entry) -> Option<(KeyedDigest, Timestamp)> {
    entry
        .notice
        .filter(|_| entry.facts::<ChangeFacts>().git_step)
        .map(|notice| (notice, entry.timestamp))
}

/// Whether another change has landed at a path since this one was refused.
fn is_overtaken(workspace: &Workspace, refused: &Entry, path: &RelPath) -> Result<bool> {
    let later = Filter {
        path: Some(path.clone()),
        result: Some(Outcome::Ok),
        after_seq: Some(refused.seq),
        last: Some(5),
        ..Filter::default()
    };
    Ok(workspace.query.entries(&later)?.iter().any(|it| it.landed() && it.tool != Tool::Restore))
}

/// Whether a path that was refused for its plan's scope needs no wider plan any more.
fn is_covered_now(state: &State, refused: &Entry, path: &RelPath) -> bool {
    let Some(plan) = refused.plan_hash.and_then(|plan| state.current(plan)) else { return true };
    let has_opened = refused.code == Some(Code::OutOfScope)
        && plan.phases_left().next().is_some_and(|(_, open)| open.covers(path))
        && state.policy.levels.minimum(path) <= plan.level;
    plan.ending.is_some()
        || plan.approval.scope.covers(path) && (Some(plan.id()) != refused.plan_hash || has_opened)
}

pub fn find(workspace: &Workspace, seq: u64) -> Result<Item> {
    let item = pending(workspace)?.into_iter().find(|item| item.seq == seq);
    Ok(item.ok_or_else(|| {
        InputError::new(format!("entry {seq} does not wait for review"))
            .hint("See `kaizafs review --list`.")
    })?)
}

/// The paths that were refused for the scope of this plan.
pub fn outside_scope(items: &[Item], plan: PlanId) -> Vec<String> {
    let refused = items
        .iter()
        .flat_map(Item::each)
        .filter(|item| !item.acceptable && item.entry.plan_hash == Some(plan));
    refused.map(|item| Scope::entry_for(&item.path)).collect()
}

/// A refused entry's diff. One with a secret anywhere in it loses its long words.
pub fn without_secrets(entry: &Entry, diff: Vec<u8>) -> Result<Vec<u8>> {
    if entry.code != Some(Code::SecretDetected) && inspect::find_secret(&diff).is_none() {
        return Ok(diff);
    }
    let hunks = memchr::memmem::find(&diff, b"\n@@").unwrap_or(diff.len());
    let (header, hunks) = diff.split_at(hunks);
    let long_words = regex::bytes::Regex::new(r"(?-u)([\w/=][\w+/=.-]{3})[\w+/=.-]{8,}")
        .context("bad pattern")?;
    Ok([header, &long_words.replace_all(hunks, b"$1...")].concat())
}

impl Item {
    /// This refusal, and the others of its git step.
    fn each(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.others)
    }

    pub fn reject(&self, workspace: &Workspace, signer: &Signer) -> Result<()> {
        workspace
            .signing
            .sign(signer, None, |_, _| Ok(Some(Act::Reject { entry: self.line })))
            .map(drop)
    }

    /// What it would change.
    pub fn diff(&self, workspace: &Workspace) -> Result<Vec<u8>> {
        let diffs = self.each().map(|item| item.own_diff(workspace));
        Ok(diffs.collect::<Result<Vec<_>>>()?.concat())
    }

    fn own_diff(&self, workspace: &Workspace) -> Result<Vec<u8>> {
        let mut diff = Vec::new();
        let mut entry = Entry { from: None, ..self.entry.clone() };
        if entry.code == Some(Code::WriteConflict) {
            // Accepting it replaces the other side, so that is what it is shown against.
            let now = Snapshot::take(&workspace.tree, &self.path)?;
            let now = now.map(|now| now.store(&workspace.versions)).transpose()?;
            entry = entry.between(now, self.entry.new_version());
        }
        history::write_diff(&workspace.versions, &[entry], &mut diff)?;
        without_secrets(&self.entry, diff)
    }

    /// The findings that accepting it sets aside.
    pub fn findings(&self, workspace: &Workspace) -> Result<Vec<Finding>> {
        let findings = self.each().map(|item| item.own_findings(workspace));
        Ok(findings.collect::<Result<Vec<_>>>()?.concat())
    }

    fn own_findings(&self, workspace: &Workspace) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let stored = |digest: Option<AnyDigest>| {
            digest.map(|digest| workspace.versions.get(&digest)).transpose()
        };
        let old = stored(self.entry.before)?;
        let nothing = Vec::new();
        if let Some(new) = stored(self.entry.after)? {
            let old = old.as_ref().map_or(&nothing as &dyn Content, |old| old);
            let change = Change { path: &self.path, old_path: &self.path, old, new: &new };
            findings = workspace.context()?.rules.judge(&change, &mut Progress::default())?;
        }
        findings.retain(|finding| finding.action == Action::Refuse);
        Ok(findings)
    }

    /// Signs for the change, and lands it if all of it is stored. A git step has to be run again.
    pub fn accept(&self, workspace: &Workspace, signer: &Signer) -> Result<Accepted> {
        let accepted = self.accept_own(workspace, signer)?;
        for other in self.others.iter().filter(|other| other.acceptable) {
            other.accept_own(workspace, signer)?;
        }
        Ok(accepted)
    }

    fn accept_own(&self, workspace: &Workspace, signer: &Signer) -> Result<Accepted> {
        let entry = &self.entry;
        let path = &self.path;
        let versions = &workspace.versions;
        if !self.acceptable {
            return Err(InputError::new(format!("{path} was refused for its plan's scope"))
                .hint(&self.refusal.hint)
                .into());
        }
        let found = Snapshot::take(&workspace.tree, path)?;
        let now = found
            .as_ref()
            .map(|found| found.store(versions))
            .transpose()?
            .and_then(|version| version.content);
        let then = entry
            .before
            .map(|digest| versions.get(&digest))
            .transpose()?
            .map(|stored| stored.digest.into());
        let lands = !entry.partial
            && !entry.facts::<ChangeFacts>().git_step
            && entry.from.is_none()
            && matches!(entry.tool, Tool::Write | Tool::Symlink | Tool::Delete | Tool::Chmod);
        // Accepting one side of a conflict is choosing it over the other, which the store keeps.
        if lands && now != then && entry.code != Some(Code::WriteConflict) {
            let reason = "The file has changed since this was refused.";
            return Err(Refusal::new(
                Code::WriteConflict,
                reason,
                "Reject it, and have the change made again.",
            )
            .at(path)
            .into());
        }

        let dir = path.parent();
        if lands && entry.mode.is_some() && workspace.tree.find(&dir)?.is_none() {
            let reason = format!("Its directory, {dir}, is not there.");
            let hint = "Make that directory, and accept the change again.";
            return Err(Refusal::new(Code::WriteConflict, reason, hint).at(path).into());
        }

        let mut marks = vec![AnyDigest::from(gate::review_mark(entry))];
        let conceal =
            |mark| if entry.keyed { versions.keyed(&mark).into() } else { AnyDigest::from(mark) };
        marks.extend(self.own_findings(workspace)?.iter().map(gate::mark).map(conceal));
        let act = Act::Accept { entry: self.line, path: path.clone(), marks };
        let statement =
            workspace.signing.sign(signer, None, |_, _| Ok(Some(act.clone())))?.unwrap_or_default();
        if !lands {
            return Ok(Accepted::PassesNextTime);
        }
        let landing = Entry {
            actor: Some(Caller::this_process().actor()),
            keyed: entry.keyed,
            ..Entry::new(entry.tool)
        };
        workspace.committer.put(
            &Warrant::of_accept(&*workspace.context()?, statement, entry.plan_hash)?
                .permit(path)?,
            landing,
            found.as_ref(),
            entry.new_version(),
        )?;
        workspace.signing.seal()?;
        Ok(Accepted::Landed)
    }
}
