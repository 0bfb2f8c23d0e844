//! Refused and waiting changes, and an approver's answer to each.

use std::collections::HashSet;

use serde::Serialize;

use crate::gate::{self, Permit};
use crate::history;
use crate::inspect::{self, Action, Change, Finding, Progress};
use crate::ledger::{Act, Entry, Filter, Outcome, Tool};
use crate::sign::Signer;
use crate::types::{
    Code, Content, Context, Digest, InputError, PlanId, Refusal, RelPath, Result, Scope,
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
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Accepted {
    Landed,
    /// It cannot land from what was kept. It passes when its writer tries again.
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

/// For each path, the latest refusal that an approver could do something about and has not.
pub fn pending(workspace: &Workspace) -> Result<Vec<Item>> {
    let law = workspace.law()?;
    let filter = Filter { result: Some(Outcome::Refused), last: Some(RECALL), ..Filter::default() };
    let lines: Vec<_> = workspace.find(&filter)?.collect::<Result<_, _>>()?;
    let (mut items, mut seen) = (Vec::new(), HashSet::new());
    for line in lines.iter().rev() {
        let Ok(entry) = line.entry() else { continue };
        let has_change = entry.mode.or(entry.before_mode).is_some();
        let acceptable = match entry.code {
            Some(Code::OutOfScope | Code::ProtectedPath) if entry.plan_hash.is_some() => false,
            Some(
                Code::StubDetected
                | Code::SecretDetected
                | Code::RuleViolation
                | Code::ReviewRequired
                | Code::WriteConflict,
            ) if has_change => true,
            _ => continue,
        };
        // Reading a notice is the costly part. Only a rename's can name another path.
        if entry.from.is_none() && entry.path.as_ref().is_some_and(|path| seen.contains(path)) {
            continue;
        }
        let Some(refusal) =
            workspace.refusal(&entry).filter(|_| entry.worktree == workspace.site.worktree_name())
        else {
            continue;
        };
        let Some(path) = if acceptable { &entry.path } else { &refusal.path }.clone() else {
            continue;
        };
        let (line, seq) = (Digest::of(&line.text), entry.seq);
        if !seen.insert(path.clone()) || law.state.reviewed.contains(&line) {
            continue;
        }
        let later = Filter {
            path: Some(path.clone()),
            result: Some(Outcome::Ok),
            after_seq: Some(seq),
            last: Some(5),
            ..Filter::default()
        };
        // The other side of a conflict may be recorded after it.
        let overtaken = entry.code != Some(Code::WriteConflict)
            && workspace.entries(&later)?.iter().any(|it| it.landed() && it.tool != Tool::Restore);
        let widened = || {
            let plan = entry.plan_hash.and_then(|plan| law.state.current(plan));
            plan.is_none_or(|plan| {
                let has_opened = entry.code == Some(Code::OutOfScope)
                    && plan.phases_left().next().is_some_and(|(_, open)| open.covers(&path))
                    && law.state.policy.levels.minimum(&path) <= plan.level;
                plan.ending.is_some()
                    || plan.approval.scope.covers(&path)
                        && (Some(plan.id()) != entry.plan_hash || has_opened)
            })
        };
        if !overtaken && (acceptable || !widened()) {
            items.push(Item { seq, path, refusal, acceptable, entry, line });
        }
    }
    items.reverse();
    Ok(items)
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
    let refused =
        items.iter().filter(|item| !item.acceptable && item.entry.plan_hash == Some(plan));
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
    pub fn reject(&self, workspace: &Workspace, signer: &Signer) -> Result<()> {
        workspace.sign(signer, None, |_, _| Ok(Some(Act::Reject { entry: self.line }))).map(drop)
    }

    /// What it would change.
    pub fn diff(&self, workspace: &Workspace) -> Result<Vec<u8>> {
        let (mut diff, mut entry) = (Vec::new(), Entry { from: None, ..self.entry.clone() });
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
        let mut findings = Vec::new();
        let stored = |digest: Option<Digest>| {
            digest.map(|digest| workspace.versions.get(&digest)).transpose()
        };
        let (old, nothing) = (stored(self.entry.before)?, Vec::new());
        if let Some(new) = stored(self.entry.after)? {
            let old = old.as_ref().map_or(&nothing as &dyn Content, |old| old);
            let change = Change { path: &self.path, old_path: &self.path, old, new: &new };
            findings = workspace.law()?.rules.judge(&change, &mut Progress::default())?;
        }
        findings.retain(|finding| finding.action == Action::Refuse);
        Ok(findings)
    }

    pub fn accept(&self, workspace: &Workspace, signer: &Signer) -> Result<Accepted> {
        let (entry, path, versions) = (&self.entry, &self.path, &workspace.versions);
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
            .map(|stored| stored.digest);
        let lands = !entry.partial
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

        let mut marks = vec![Permit::review_mark(entry)];
        let conceal = |mark| if entry.keyed { versions.keyed(&mark) } else { mark };
        marks.extend(self.findings(workspace)?.iter().map(gate::mark).map(conceal));
        let act = Act::Accept { entry: self.line, path: path.clone(), marks };
        let statement =
            workspace.sign(signer, None, |_, _| Ok(Some(act.clone())))?.unwrap_or_default();
        if !lands {
            return Ok(Accepted::PassesNextTime);
        }
        let landing = Entry {
            actor: Some(Caller::this_process().actor()),
            keyed: entry.keyed,
            ..Entry::new(entry.tool)
        };
        workspace.put(
            Permit::signed(path, entry.plan_hash, statement),
            landing,
            found.as_ref(),
            entry.new_version(),
        )?;
        workspace.seal()?;
        Ok(Accepted::Landed)
    }
}
