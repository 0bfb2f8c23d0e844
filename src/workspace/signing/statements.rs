//! Signing statements, and sealing all that a process has recorded.

use std::io;
use std::sync::Arc;

use crate::gate::{self, GateContext};
use crate::ledger::{Act, Detail, Entry, Head, Statement};
use crate::sign::{Namespace, Signer};
use crate::state::State;
use crate::types::{Digest, Result, Scope};
use crate::workspace::managed::ManagedFiles;
use crate::workspace::peers::Mounted;
use crate::workspace::process::Caller;
use crate::workspace::recording::{Ledger, Locked};
use crate::workspace::ungated::{Drift, GitBackup};

/// Signs statements and seals, and updates the files that depend on them.
pub struct Signing {
    ledger: Arc<Ledger>,
    managed: Arc<ManagedFiles>,
    drift: Arc<Drift>,
    git_backup: Arc<GitBackup>,
}

impl Signing {
    pub(in crate::workspace) fn new(
        ledger: &Arc<Ledger>,
        managed: &Arc<ManagedFiles>,
        drift: &Arc<Drift>,
        git_backup: &Arc<GitBackup>,
    ) -> Self {
        Self {
            ledger: ledger.clone(),
            managed: managed.clone(),
            drift: drift.clone(),
            git_backup: git_backup.clone(),
        }
    }

    /// Records ungated changes, signs the newest entries, and puts them on the disk.
    pub fn seal(&self) -> Result<()> {
        // A failure of either must not prevent the seal.
        let noticed = self.git_backup.note_outcomes().and(self.drift.record_noticed());
        self.ledger.seal().and(noticed)
    }

    /// Records and seals all drift in a scope, or else in the whole tree.
    pub fn scan_for_drift(&self, scope: Option<&Scope>) -> Result<()> {
        if scope.is_none() {
            gate::open_for_writes(&*self.ledger.context()?)?;
        }
        self.drift.scan(scope)?;
        self.seal()
    }

    /// Signs and records the act that `decide` returns, if any, and returns the statement's id.
    /// `decide` is asked again if another statement got in first.
    pub fn sign(
        &self,
        signer: &Signer,
        detail: Option<Detail>,
        decide: impl FnMut(&GateContext, Head) -> Result<Option<Act>>,
    ) -> Result<Option<Digest>> {
        self.sign_if(signer, detail, decide, &|_| Ok(()))
    }

    /// As `sign`, but only if `precondition` succeeds under the lock that records the statement.
    pub fn sign_if(
        &self,
        signer: &Signer,
        detail: Option<Detail>,
        mut decide: impl FnMut(&GateContext, Head) -> Result<Option<Act>>,
        precondition: &dyn Fn(&Locked) -> Result<()>,
    ) -> Result<Option<Digest>> {
        loop {
            let (context, head) =
                self.ledger.lock().map(|locked| (locked.context(), locked.head()))?;
            if let Some(fault) = &context.fault {
                return Err(fault.clone().into());
            }
            let Some(act) = decide(&context, head)? else { return Ok(None) };
            // A passphrase or a touch takes time, so this is done without the lock.
            let (id, entry) = signed(signer, &context.state, act)?;
            let entry = Entry { detail: detail.clone(), ..entry };

            let mut locked = self.ledger.lock()?;
            if locked.context().state.newest == context.state.newest {
                precondition(&locked)?;
                self.managed.publishing(&mut locked, |locked| locked.append(&mut [entry]))?;
                drop(locked);
                return self.seal().map(|()| Some(id));
            }
        }
    }

    /// Records statements as one step. False if the chain's last statement is no longer `after`.
    pub fn import(&self, after: Option<Digest>, statements: &mut [Entry]) -> Result<bool> {
        let mut locked = self.ledger.lock()?;
        if locked.context().state.newest != after {
            return Ok(false);
        }
        if !statements.is_empty() {
            self.managed.publishing(&mut locked, |locked| locked.append(statements))?;
        }
        Ok(true)
    }

    /// Closes the plan that was approved for one session, or the one that has replaced it.
    pub fn close_own_plan(&self, mounted: &Mounted) -> Result<()> {
        let Some(plan) = mounted.own_plan.filter(|_| self.ledger.known_context().fault.is_none())
        else {
            return Ok(());
        };
        let close = |context: &GateContext, _| {
            let open = context
                .state
                .current(plan)
                .filter(|it| it.ending.is_none() && it.device_may_close());
            Ok(open.map(|standing| Act::Close { plan: standing.id() }))
        };
        self.sign(self.ledger.device_signer(), None, close).map(drop)
    }
}

/// Signs the statement that would follow `state`, without recording it. Returns its id and entry.
pub fn signed(signer: &Signer, state: &State, act: Act) -> Result<(Digest, Entry)> {
    let entry = Entry { plan_hash: act.plan(), ..Entry::new(act.tool()) };
    let workspace = state.trust.map(|trust| trust.workspace);
    let parents = state.graph.tips();
    let text = serde_json::to_string(&Statement { v: 1, workspace, act, parents })
        .map_err(io::Error::from)?;
    let id = Digest::of(&text);
    let signature = signer.sign(Namespace::Statement, text.as_bytes())?;
    let entry = Entry {
        statement: Some(text),
        signer: Some(signer.public().clone()),
        signature: Some(signature),
        actor: Some(Caller::this_process().actor()),
        ..entry
    };
    Ok((id, entry))
}
