//! Approving a plan: completing it, checking it, showing what it covers, and signing those bytes.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::extension::{self, Extension};
use crate::gate::{self, GateContext};
use crate::inspect;
use crate::ledger::{Act, Entry, Filter, Outcome};
use crate::ops::{Invocation, read_input};
use crate::plan::{self, Completed, Kind, Plan, Wanted};
use crate::policy::Zone;
use crate::sign::{PublicKey, Signer};
use crate::state::{Ending, Standing, State};
use crate::types::{
    Code, Digest, Domains, Error, InputError, PlanId, Protection, Refusal, RelPath, Result, Scope,
    SessionId,
};
use crate::workspace::{Peer, ProposalFile, Workspace};

/// A plan that is complete and checked, and ready to be signed.
pub struct Prepared {
    pub bytes: Vec<u8>,
    pub plan: Plan,
    /// What it adds, if it is nothing but an extension of the plan that it supersedes.
    pub adds: Option<Wanted>,
    /// For the approver: what was filled in, and what deserves a second look.
    pub notes: Vec<String>,
    /// The hash of the proposal, before it was completed.
    pub proposal: Digest,
    /// The session that proposed it.
    pub proposer: Option<SessionId>,
}

/// The files that a scope covers today.
#[derive(Default, Serialize)]
pub struct Coverage {
    pub files: Vec<RelPath>,
    /// There are more, but the search stopped.
    pub more: bool,
    /// The entries that name protected paths.
    pub protected: Vec<String>,
}

fn lint_refusal(name: &str, faults: &[InputError]) -> Refusal {
    let lines: Vec<_> = faults
        .iter()
        .take(5)
        .map(|fault| InputError { hint: None, ..fault.clone() }.in_file(name).to_string())
        .collect();
    let hint = faults
        .iter()
        .find_map(|fault| fault.hint.clone())
        .unwrap_or("Correct the plan and try again.".into());
    Refusal::new(Code::PlanLintFailed, lines.join("; "), hint)
}

/// Completes a proposal and checks it. One that cannot be parsed is bad input; one that is
/// unfinished is refused.
pub fn lint(name: &str, bytes: &[u8], domains: &Domains) -> Result<Completed> {
    let now = Timestamp::now();
    let completed = plan::complete(bytes, now).map_err(|fault| fault.in_file(name))?;
    let mut faults = plan::lint(bytes, domains, now);
    if let Err(bad) = Scope::compile(&completed.plan.scope, domains) {
        // Lint's own report of it has the line.
        let located = faults.into_iter().find(|fault| fault.cause.contains(&bad.cause));
        return Err(located.unwrap_or(bad).in_file(name).into());
    }
    faults.extend(inspect::find_secret(bytes).map(|secret| {
        let hint =
            "A plan can never be changed or withdrawn from history. Take the credential out.";
        InputError::new(format!("it holds a credential ({})", secret.rule))
            .at_line(secret.line as usize)
            .hint(hint)
    }));
    if faults.is_empty() { Ok(completed) } else { Err(lint_refusal(name, &faults).into()) }
}

/// The plan that gives all that a proposal asks for: its own, or a later extension of the same one.
pub fn granted_by(workspace: &Workspace, bytes: &[u8]) -> Result<Option<PlanId>> {
    if let Some(id) = workspace.context()?.state.approved_as(Digest::of(bytes)) {
        return Ok(Some(id));
    }
    Ok(Extension::read(workspace, bytes)?.filter(|it| it.adds.is_empty()).map(|it| it.current.id()))
}

/// Whether an approval with this key would add anything to those that the plan has.
fn wants_approval(state: &State, standing: &Standing, key: &PublicKey) -> bool {
    let is_new = state.approvers_of(standing).all(|approver| approver != key);
    let unregistered = !standing.registered && !state.policy.auto_register_plans;
    standing.ending.is_none()
        && (standing.late || unregistered || is_new && state.policy.approvers.are_restricted())
}

/// Checks that the rules which the plan waives exist, and that the plan it supersedes can be
/// superseded.
fn check_against(context: &GateContext, name: &str, plan: &Plan) -> Result<()> {
    if let Some(unknown) = plan.allow.iter().find(|rule| !context.rules.knows(rule)) {
        return Err(InputError::new(format!("ALLOW names `{unknown}`, which is not a rule"))
            .in_file(name)
            .into());
    }
    let is_new = !context.state.plans.contains_key(&plan.id);
    let Some(earlier) = plan.supersedes.filter(|_| is_new) else { return Ok(()) };
    let Some(earlier) = context.state.plans.get(&earlier) else {
        let reason = format!("It supersedes {}, which is not an approved plan.", earlier.short());
        return Err(Refusal::new(Code::PlanNotFound, reason, "See `kaizafs plan list`.").into());
    };
    // An expired plan can be renewed. One that was ended stays ended.
    if earlier.ending.is_some() {
        earlier.require_active(Timestamp::now())?;
    }
    Ok(())
}

/// Completes and checks a proposal. Errors call it `name`. It must be of this `kind`, or of the
/// same kind as the plan that it supersedes. An extension of a plan that has been extended since
/// becomes one of the newer plan, and that of a plan that has closed becomes a new plan.
pub fn prepare(workspace: &Workspace, name: &str, bytes: &[u8], kind: Kind) -> Result<Prepared> {
    let context = workspace.context()?;
    gate::open_for_writes(&context)?;
    let domains = &context.state.policy.domains;
    let mut completed = lint(name, bytes, domains)?;
    let mut extension = Extension::read(workspace, bytes)?;
    if let Some(late) = extension.take_if(|it| it.current.ending == Some(Ending::Closed)) {
        completed = lint(name, late.as_new_plan().as_bytes(), domains)?;
        completed.notes.push(format!(
            "Plan {} has closed since this asked to extend it, so this is a new plan. Start the \
             next run with --plan {}.",
            late.current.id().short(),
            completed.plan.id.short()
        ));
    } else if let Some(Extension { current, adds }) = &extension
        && completed.plan.supersedes != Some(current.id())
    {
        completed =
            lint(name, &extension::text(workspace, current, adds, Timestamp::now())?, domains)?;
    }
    let Completed { bytes: complete, plan, mut notes, .. } = completed;
    check_against(&context, name, &plan)?;
    let earlier = plan.supersedes.and_then(|earlier| context.state.plans.get(&earlier));
    if plan.kind != kind && earlier.is_none_or(|earlier| earlier.plan().kind != plan.kind) {
        let hint = "Remove the key. `kaizafs run --observe` and `--role operator` make such plans.";
        return Err(InputError::new("a proposal cannot set KIND").in_file(name).hint(hint).into());
    }
    notes.extend(earlier.map(|earlier| {
        format!("It replaces plan {}: {}", earlier.id().short(), earlier.plan().purpose)
    }));
    if !plan.allow.is_empty() {
        notes.push(format!("It waives these content rules: {}.", plan.allow.join(", ")));
    }
    let asked = plan.level.unwrap_or_default();
    let scope = Scope::compile(&plan.scope, &context.state.policy.domains)?;
    let level = context.state.policy.levels.effective(asked, &scope);
    if level > asked && plan.kind == Kind::Ordinary {
        notes.push(format!("Its level is {level}, which the policy demands for this scope."));
    }
    let proposal = Digest::of(bytes);
    if let Some(rejection) = context.state.rejections.get(&proposal) {
        let reason = rejection.reason.as_ref().map_or(".".into(), |reason| format!(": {reason}"));
        notes.push(format!("It was rejected before{reason}"));
    }
    let adds = extension.map(|extension| extension.adds);
    Ok(Prepared { bytes: complete, plan, adds, notes, proposal, proposer: None })
}

/// What there is to approve in a file.
pub enum Approvable {
    /// Nothing: it was approved before, and this person's signature would add nothing.
    Done(Box<Standing>),
    Ready(Box<Prepared>),
}

/// Reads the proposal or the plan in `file`, which counts from the invocation's directory. Errors
/// call it `name`.
pub fn from_file(invocation: &Invocation, file: &Path, name: &Path) -> Result<Approvable> {
    let workspace = invocation.workspace()?;
    let mut bytes = read_input(name, plan::MAX_BYTES)?;
    let state = &workspace.context()?.state;
    if let Some(standing) = granted_by(workspace, &bytes)?.and_then(|id| state.plans.get(&id)) {
        if !invocation.signer().is_ok_and(|it| wants_approval(state, standing, it.public())) {
            return Ok(Approvable::Done(Box::new(standing.clone())));
        }
        // A further approver signs what the first one did, not the proposal completed anew.
        bytes = workspace.store().document(&standing.id().0)?;
    }
    let mut prepared = prepare(workspace, &name.display().to_string(), &bytes, Kind::Ordinary)?;
    if let Some(file) = proposal_named(invocation, file)? {
        prepared = prepared.written_as(workspace, &file)?;
    }
    Ok(Approvable::Ready(Box::new(prepared)))
}

/// The proposal that a path from the invocation's directory leads to, in any worktree.
pub fn proposal_named(invocation: &Invocation, file: &Path) -> Result<Option<ProposalFile>> {
    let workspace = invocation.workspace()?;
    let real = match invocation.locate(file) {
        Ok(path) => Some(workspace.site.root.join(path.as_path())),
        Err(_) => invocation.dir.join(file).canonicalize().ok(),
    };
    Ok(workspace.plans.proposals()?.into_iter().find(|it| Some(&it.location) == real.as_ref()))
}

/// The session that created a proposal's file. Anyone may have edited it later.
pub fn proposer(workspace: &Workspace, file: &ProposalFile) -> Result<Option<SessionId>> {
    let path = Some(file.path.clone());
    let filter = Filter { path, result: Some(Outcome::Ok), last: Some(1000), ..Filter::default() };
    let creates_it = |entry: &Entry| {
        entry.landed()
            && entry.after.is_some()
            && entry.before.is_none()
            && (&entry.path, &entry.worktree) == (&filter.path, &file.worktree)
    };
    Ok(workspace.query.entries(&filter)?.into_iter().rfind(creates_it).map(|entry| entry.session))
}

impl Prepared {
    /// Finds out which session wrote the proposal's file, so that a run can use its own.
    pub fn written_as(mut self, workspace: &Workspace, file: &ProposalFile) -> Result<Self> {
        self.proposer = proposer(workspace, file)?;
        let is_its_run = |peer: &Peer| {
            let is_run =
                peer.about.mounted.as_ref().is_some_and(|it| it.protection == Protection::Sandbox);
            is_run && Some(&peer.about.id) == self.proposer.as_ref()
        };
        if let Some(run) = workspace.peers.list()?.into_iter().find(is_its_run) {
            self.notes.push(format!(
                "The run {} proposed it, and can write under it at once.",
                run.about.id
            ));
        }
        Ok(self)
    }

    /// What an approver is asked for: all that the plan allows, or what an extension adds.
    pub fn asks_for(&self) -> Wanted {
        self.adds.clone().unwrap_or_else(|| self.plan.allows())
    }

    /// Walks the tree for the files that the scope which is asked for covers.
    pub fn coverage(&self, workspace: &Workspace) -> Result<Coverage> {
        const MOST: usize = 10_000;
        let policy = workspace.context()?.state.policy.clone();
        let entries = self.asks_for().scope;
        let scope = Scope::compile(&entries, &policy.domains)?;
        let mut coverage = Coverage::default();
        let mut dirs = vec![RelPath::ROOT];
        while let Some(dir) = dirs.pop() {
            coverage.more = coverage.files.len() >= MOST;
            if coverage.more {
                break;
            }
            let opened =
                workspace.tree.dir(&dir).and_then(|real| Ok((real, workspace.tree.list(&dir)?)));
            let Ok((real, mut names)) =
                opened.inspect_err(|cause| log::debug!("cannot list {dir}: {cause}"))
            else {
                continue;
            };
            names.sort();
            for (path, stat) in
                names.iter().filter_map(|name| Some((dir.join(name), real.stat(name).ok()?)))
            {
                match policy.zone(&path, stat.is_dir()) {
                    Zone::Free | Zone::Sealed => {}
                    _ if stat.is_dir() => {
                        dirs.extend((scope.leads_to(&path) || scope.covers(&path)).then_some(path))
                    }
                    Zone::Governed | Zone::Review if scope.covers(&path) => {
                        coverage.files.push(path)
                    }
                    _ => {}
                }
            }
        }
        let is_protected = |entry: &&String| {
            RelPath::new(entry).is_ok_and(|path| {
                [true, false].iter().any(|dir| policy.zone(&path, *dir) == Zone::Protected)
            })
        };
        coverage.protected = entries.iter().filter(is_protected).cloned().collect();
        Ok(coverage)
    }

    /// Signs exactly these bytes. If they are approved already, nothing changes.
    pub fn sign(&self, workspace: &Workspace, signer: &Signer) -> Result<PlanId> {
        if let Some(damage) = workspace
            .managed
            .governance_damage(&workspace.ledger.lock()?)
            .filter(|damage| !damage.is_missing())
        {
            return Err(damage.refusal(None).into());
        }
        let plan = self.plan.id;
        workspace.signing.sign(signer, None, |context, _| {
            let known = context.state.plans.get(&plan);
            if known.is_some_and(|it| !wants_approval(&context.state, it, signer.public())) {
                return Ok(None);
            }
            check_against(context, "the plan", &self.plan)?;
            Scope::compile(&self.plan.scope, &context.state.policy.domains).map_err(Error::from)?;
            workspace.store().put_document(&self.bytes)?;
            let proposal = Some(self.proposal).filter(|proposal| *proposal != plan.0);
            let reach = !self.plan.reach.is_empty();
            Ok(Some(Act::Approve { plan, proposal, proposer: self.proposer.clone(), reach }))
        })?;
        if let Some(standing) =
            workspace.context()?.state.plans.get(&plan).filter(|it| it.ending.is_none())
        {
            workspace.drift_lock.verify_task(standing)?;
        }
        Ok(plan)
    }
}
