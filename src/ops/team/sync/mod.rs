//! Exchanging statements and ledgers with a git remote, which is trusted with nothing.

mod incoming;
mod layout;
mod outgoing;
mod race;

use std::fs::File;

use serde::Serialize;

use crate::git::remote::{self, Remote};
use crate::git::worktree;
use crate::ledger::{Act, Signed, open_private};
use crate::ops::Invocation;
use crate::sign::Signer;
use crate::state::{Ending, Signatures, Standing, State};
use crate::types::{Code, Digest, Error, InputError, PlanId, Refusal, Result};
use crate::workspace::{Workspace, signed};
use crate::{gate, history};
pub(crate) use layout::CONTENT;
use layout::Published;

/// Each round that fails is one that another device won.
const MOST_ROUNDS: usize = 30;

#[derive(Default, Serialize)]
pub struct Synced {
    pub remote: String,
    pub received: Counts,
    pub sent: Counts,
    /// The plans that arrived.
    pub plans: Vec<PlanId>,
    /// Whether this device may write.
    pub admitted: bool,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Counts {
    pub statements: usize,
    pub entries: u64,
}

/// A statement to make, and who signs it.
pub(crate) type Offer<'a> = Option<(&'a Signer, Act)>;

/// This process's turn to talk to a remote.
pub(crate) struct Link<'a> {
    invocation: &'a Invocation,
    workspace: &'a Workspace,
    trust: Digest,
    /// As it was named.
    given: String,
    remote: Remote,
    published: Published,
    /// Replace whatever the remote has that cannot be accepted.
    repair: bool,
    /// The commit that a push must find there.
    tip: Option<String>,
    pub done: Synced,
    _alone: File,
}

fn refusal(reason: impl Into<String>, hint: &str) -> Error {
    Refusal::new(Code::SyncRefused, reason, hint).into()
}

fn diverged(cause: &str) -> Error {
    refusal(
        format!("This device's ledger cannot be published, since {cause}."),
        "An approver runs `kaizafs recover` here. Anyone else can enrol afresh with `kaizafs join --new-device`.",
    )
}

pub fn sync(invocation: &Invocation, remote: Option<&str>, repair: bool) -> Result<Synced> {
    let mut link = Link { repair, ..Link::to(invocation, remote)? };
    link.receive()?;
    if link.done.admitted {
        for range in worktree::own_commits(&link.workspace.tree.via(), &link.given) {
            history::attest(link.workspace, &range)?;
        }
    }
    link.send(&mut |_| Ok(None))?;
    Ok(link.done)
}

pub(crate) fn usual_remote(workspace: &Workspace) -> Result<String> {
    let names = remote::names(&workspace.tree.via())?;
    let remembered = workspace.usual_remote().filter(|it| names.contains(it) || remote::is_url(it));
    let origin = names.iter().find(|name| *name == "origin" || names.len() == 1).cloned();
    remembered.or(origin).ok_or_else(|| {
        let hint = "Name a remote or a URL, or add one with `git remote add origin URL`.";
        InputError::new("this repository has no remote called origin").hint(hint).into()
    })
}

impl<'a> Link<'a> {
    pub fn to(invocation: &'a Invocation, remote: Option<&str>) -> Result<Self> {
        let law = invocation.workspace()?.law()?;
        gate::open_for_writes(&law)?;
        Self::trusting(
            invocation,
            remote,
            law.state.trust.map(|it| it.workspace).unwrap_or_default(),
        )
    }

    pub fn trusting(
        invocation: &'a Invocation,
        remote: Option<&str>,
        trust: Digest,
    ) -> Result<Self> {
        let workspace = invocation.workspace()?;
        let (store, given) = (
            workspace.store(),
            remote.map_or_else(|| usual_remote(workspace), |it| Ok(it.into()))?,
        );
        let alone = open_private(&store.path("sync.lock"))?;
        alone.lock()?;
        let reference = format!("refs/kaiza/{trust}");
        let pushes = workspace.law()?.state.term.is_device(workspace.device());
        let remote = Remote::open(
            &workspace.tree.via(),
            &store.path("sync.git"),
            (&given, pushes),
            reference,
        )?;
        let done = Synced { remote: remote.name.clone(), ..Synced::default() };
        let published = Published::default();
        Ok(Self {
            invocation,
            workspace,
            trust,
            given,
            remote,
            published,
            repair: false,
            tip: None,
            done,
            _alone: alone,
        })
    }

    /// Takes in all that the remote has, or nothing.
    pub fn receive(&mut self) -> Result<()> {
        self.tip = self.remote.tip()?;
        let taken = self.remote.fetch(self.tip.clone()).and_then(|tip| {
            self.tip = tip;
            self.take(self.tip.clone())
        });
        let Err(Error::Input(fault)) = taken else { return taken };
        if self.repair {
            self.done.notes.push(format!("The remote's copy was replaced, since {}.", fault.cause));
            self.published = Published::default();
            return Ok(());
        }
        self.remote.discard()?;
        let reason = format!("Nothing was taken from {}: {}.", self.remote.name, fault.cause);
        Err(refusal(
            reason,
            "Find out who pushed that. `kaizafs sync --repair`, on a device that is up to date, puts it right.",
        ))
    }

    fn take(&mut self, commit: Option<String>) -> Result<()> {
        let (workspace, store) = (self.workspace, self.workspace.store());
        let now = Published::read(&self.remote, commit)?;
        let seen = Published::read(&self.remote, self.remote.seen().filter(|_| !self.repair))?;
        let reader = incoming::Reader { workspace, trust: self.trust, now: &now, seen: &seen };
        loop {
            let before = workspace.law()?;
            let mut new = reader.read(&self.remote, before.state.clone())?;
            let (received, race) = (new.statements.len(), race::find(&new.state, &now)?);
            // That an approver did not sign is no fault of the remote's.
            let notes = race
                .map(|race| race::settle(self.invocation, &mut new, race))
                .transpose()
                .map_err(|error| match error {
                    Error::Input(fault) => refusal(
                        format!("This device lost a race, and must sign again: {}.", fault.cause),
                        "Run `kaizafs sync` again, with --key if need be.",
                    ),
                    other => other,
                })?;
            new.documents.values().try_for_each(|bytes| store.put_document(bytes).map(drop))?;
            if !workspace.import(before.state.newest, &mut new.statements)? {
                continue;
            }
            for (name, mut lines, head) in new.chains {
                let mut mirror = workspace.mirror(&name)?;
                self.done.received.entries += head.seq - mirror.head.seq;
                mirror.extend(&mut lines, head)?;
            }
            self.done.received.statements += received;
            self.done.notes.extend(notes.into_iter().flatten());
            self.note_plans(&before.state, &new.state);
            break;
        }
        now.commit.iter().try_for_each(|commit| self.remote.mark_seen(commit))?;
        self.published = now;
        workspace.seal()
    }

    fn note_plans(&mut self, before: &State, state: &State) {
        self.done.admitted = gate::require_admitted(state).is_ok();
        for (id, plan) in &state.plans {
            let old = before.plans.get(id);
            self.done.plans.extend(old.is_none().then_some(*id));
            let id = id.short();
            let successor = |it: &Standing| match it.ending {
                Some(Ending::SupersededBy(next)) => state.plans.get(&next),
                _ => None,
            };
            let rival = successor(plan).filter(|next| next.plan().supersedes != Some(plan.id()));
            let holder =
                |state: &State| state.term.locks.get(&plan.id()).and_then(|it| it.holder.clone());
            let ours = Some(state.device.clone());
            if holder(before) == ours
                && holder(state) != ours
                && state.term.locks.get(&plan.id()).is_some_and(|it| {
                    state.graph.signer(&it.statement) != Some(self.workspace.device())
                })
            {
                self.done.notes.push(format!(
                    "This device no longer holds task {id}: an approver broke its lock."
                ));
            }
            if let Some(rival) = rival.filter(|_| old.is_some_and(|old| old.ending.is_none())) {
                self.done.notes.push(format!(
                    "Plan {id}'s task was extended on two devices at once, and plan {} stands for it. Extend that one if it lacks something.",
                    rival.id().short()
                ));
            } else if plan.late && old.is_none_or(|old| !old.late) {
                self.done.notes.push(format!(
                    "Plan {id} is late: it was approved with a key that had been removed."
                ));
            } else if old.is_none()
                && plan.is_task()
                && plan.ending.is_none()
                && !state.policy.auto_register_plans
            {
                self.done.notes.push(format!("Plan {id} cannot be cited until it is approved on this device: auto_register_plans is off."));
            }
        }
    }

    /// Stores a file of a handoff, if it has that hash.
    pub fn receive_content(&self, digests: impl IntoIterator<Item = Digest>) -> Result<()> {
        let (mut blobs, versions) = (self.remote.blobs()?, &self.workspace.versions);
        for digest in digests {
            let bytes =
                self.published.content.get(&digest).map(|it| blobs.read(&it.id)).transpose()?;
            match bytes.filter(|bytes| Digest::of(bytes) == digest) {
                Some(bytes) => drop(versions.put(&bytes)?),
                None if versions.get(&digest).is_ok_and(|it| it.digest == digest) => {}
                None => {
                    let reason = format!(
                        "{} lacks the handoff's file {}, or has other bytes under its name.",
                        self.remote.name,
                        digest.short()
                    );
                    return Err(refusal(
                        reason,
                        "Run `kaizafs sync --repair` on the device that handed the task off.",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Publishes what the remote lacks, with the statement that `offer` asks for. That counts only
    /// once the remote has taken it, so of two devices that race, one is asked again.
    pub fn send<'s>(&mut self, offer: &mut dyn FnMut(&Self) -> Result<Offer<'s>>) -> Result<()> {
        let workspace = self.workspace;
        for _ in 0..MOST_ROUNDS {
            let offered = offer(self)?;
            workspace.seal()?;
            let (sealed, mut state) = (workspace.pinned()?, workspace.law()?.state.clone());
            let entry = offered
                .map(|(signer, act)| signed(signer, &state, act))
                .transpose()?
                .map(|(_, entry)| entry);
            if let Some(entry) = &entry {
                let documents = |digest: &Digest| workspace.store().document(digest);
                state.apply(entry, Signatures::Checked, &documents).map_err(Error::input)?;
            }
            let now = jiff::Timestamp::now();
            let offered = entry.as_ref().and_then(Signed::of).map(|it| Signed { time: now, ..it });
            let outgoing =
                outgoing::Outgoing::new(workspace, &self.published, (sealed, &state), offered)?;
            if outgoing.is_empty() {
                return self.remember();
            }
            let commit = self
                .remote
                .commit(self.published.commit.as_deref(), |commit| outgoing.write(commit))?;
            if self.remote.push(&commit, self.tip.as_deref())? {
                self.done.sent.statements += outgoing.statements.len();
                self.done.sent.entries += outgoing.lines;
                if entry.is_some() {
                    self.tip = Some(commit.clone());
                    self.take(Some(commit))?;
                    self.done.received.statements -= 1;
                }
                return self.remember();
            }
            self.receive()?;
        }
        Err(Error::Failed(format!(
            "other devices kept pushing to {} first; try again",
            self.remote.name
        )))
    }

    /// The first remote that a workspace is synced with stays its usual one.
    pub fn remember(&self) -> Result<()> {
        if self.workspace.is_shared() {
            Ok(())
        } else {
            self.workspace.set_usual_remote(&self.given)
        }
    }
}
