//! Putting a request to gates 1 to 3, with the citations and the exceptions that apply to it.

use std::sync::Arc;

use rustix::fs::FileType;
use rustix::io::Errno;

use super::citations::Citations;
use super::git_settings::{self, is_read_by_git};
use super::outputs::Outputs;
use crate::gate::{self, Act, Admission, GateContext, Request, Writer};
use crate::policy::{GitFile, Zone, is_placeholder, task_of_note};
use crate::types::{Code, Content, Error, Level, Refusal, RelPath, Result};
use crate::workspace::session::quirks;
use crate::workspace::session::trust::Trust;
use crate::workspace::session::view::{View, is_hidden};
use crate::workspace::session::zones::Zones;
use crate::workspace::storage::body;
use crate::workspace::{Body, Caller, Snapshot, Workspace};

/// Puts a session's requests to gates 1 to 3.
pub struct Admitter {
    workspace: Arc<Workspace>,
    zones: Arc<Zones>,
    view: Arc<View>,
    trust: Arc<Trust>,
    pub writer: Writer,
    pub citations: Citations,
    pub(super) outputs: Outputs,
}

/// Whether a refusal may be waived for a change that needs no plan, such as one that changes
/// nothing. A sealed path, a lock or a damaged workspace refuses even those.
pub fn is_for_want_of_a_plan(refusal: &Refusal) -> bool {
    !matches!(
        refusal.code,
        Code::Immutable | Code::NotBootstrapped | Code::SessionLocked | Code::GovernanceCorrupted
    )
}

impl Admitter {
    pub fn new(
        workspace: Arc<Workspace>,
        zones: Arc<Zones>,
        view: Arc<View>,
        trust: Arc<Trust>,
        writer: Writer,
    ) -> Self {
        let citations = Citations::new(workspace.clone(), writer.clone());
        let outputs = Outputs::new(workspace.clone(), zones.clone(), trust.clone());
        Self { workspace, zones, view, trust, writer, citations, outputs }
    }

    /// Fails with EROFS for a session that may not even change free zones and temporary files.
    pub fn require_may_change(&self) -> Result<()> {
        Ok(gate::may_change_anything(self.writer.role).map_err(|_| Errno::ROFS)?)
    }

    /// Puts a request to gates 1 to 3, with the path's citations, and checks the task's drift lock.
    pub fn admit(&self, path: &RelPath, kind: FileType, act: Act) -> Result<Admission> {
        self.workspace.health.require_working()?;
        if is_hidden(path) {
            let reason = "kaizafs keeps this name for itself.";
            return Err(Refusal::new(Code::Immutable, reason, "Choose another name.")
                .at(path)
                .into());
        }
        let (root, inner) = &self.zones.split(path);
        let mut context = self.workspace.context()?;
        let citations = &self.citations.on(&context, path, kind);
        let request = Request { citations, ..Request::new(root, inner, kind, act) };
        let ask = |context: &GateContext| {
            let damage = &|cited| self.workspace.managed.damage_for(&context.state, cited);
            gate::admit(context, &self.writer, &Request { damage, ..request })
        };
        let answer = match ask(&context) {
            // A command may be rewriting kaizafs's files just now. It holds the lock while it does.
            Err(refusal) if is_damage(refusal.code) => {
                let locked = self.workspace.ledger.lock()?;
                context = locked.context();
                ask(&context)
            }
            Err(mut refusal) if refusal.code == Code::PlanCitationMissing => {
                if let Some(proposal) = self.workspace.plans.proposal_for(&context.state, inner) {
                    refusal.hint = format!(
                        "The proposal {proposal} covers it, and waits for approval in `kaizafs review`."
                    );
                }
                Err(refusal)
            }
            answer => answer,
        };
        if let Some(admission) = self.as_output(&context, &request, path, &answer) {
            return Ok(admission);
        }
        let admission = answer?;
        // A task that drift has locked can still say so in its notes.
        let standing = admission.plan().and_then(|plan| context.state.plans.get(&plan));
        let guarded = standing.filter(|it| it.level >= Level::L2 && task_of_note(path).is_none());
        match guarded.map(|standing| self.workspace.drift_lock.require_no_drift(standing)) {
            Some(Err(Error::Refused(refusal))) => Err(refusal.at(path).into()),
            Some(Err(error)) => Err(error),
            _ => Ok(admission),
        }
    }

    /// The admission that goes before the gates' `answer`, if the path is ignored output.
    fn as_output(
        &self,
        context: &GateContext,
        request: &Request,
        path: &RelPath,
        answer: &Result<Admission, Refusal>,
    ) -> Option<Admission> {
        let cited = match answer {
            Ok(admission) if admission.zone() == Zone::Governed => admission.plan(),
            Err(refusal) if is_for_want_of_a_plan(refusal) => refusal.plan,
            _ => return None,
        };
        if !self.outputs.contains(path, request.kind) {
            return None;
        }
        let covering = cited.filter(|_| answer.is_ok()).and_then(|it| context.state.plans.get(&it));
        if covering.is_some_and(|it| self.outputs.is_named(&it.approval.scope, path, request.kind))
        {
            return None;
        }
        let admission = gate::admit_output(context, &self.writer, request, cited)?;
        // What git reads is judged by whether a plan names it.
        (admission.plan().is_some() || !is_read_by_git(path)).then_some(admission)
    }

    /// Gates 1 to 3 for a save that is beginning. The inner refusal is one that waits for the
    /// bytes, which may turn out to change nothing or to need no plan.
    pub fn admit_save(
        &self,
        path: &RelPath,
        author: &Caller,
        exists: bool,
        in_step: bool,
    ) -> Result<Result<Admission, Refusal>> {
        let refusal = match self.admit(path, FileType::RegularFile, Act::Write) {
            Err(Error::Refused(refusal)) if is_for_want_of_a_plan(&refusal) => *refusal,
            other => return other.map(Ok),
        };
        let is_gits_setting = match self.git_file(path) {
            // Git replaces a config by a rename.
            Some(GitFile::Config) => !exists,
            None | Some(GitFile::Hook | GitFile::Redirect) => false,
            Some(_) => true,
        };
        let may_wait = is_gits_setting
            || if exists {
                in_step || self.zones.is_regenerated(path)
            } else {
                self.may_be_checkout(author, path) || in_step && self.could_move(author, path)
            };
        if may_wait && self.require_may_change().is_ok() {
            Ok(Err(refusal))
        } else {
            Err(refusal.into())
        }
    }

    /// What a path is to git, if only that keeps it out of a free zone.
    fn git_file(&self, path: &RelPath) -> Option<GitFile> {
        self.zones.policy().git_file(&self.zones.split(path).1, false)
    }

    /// Gates 1 to 3 with the content in view. That matters for the files that git reads: an inert
    /// change needs no more than the files around it do, and any other a plan that names the path.
    pub fn admit_change(
        &self,
        path: &RelPath,
        kind: FileType,
        act: Act,
        (old, new): (&Body, &Body),
    ) -> Result<Admission> {
        self.zones.git_limits.admit_path(path)?;
        let answer = self.admit(path, kind, act);
        if kind.is_dir() || !is_read_by_git(path) {
            return answer;
        }
        let effect =
            || git_settings::effect(&self.workspace, &self.zones, (path, kind), (old, new));
        match answer {
            Ok(admission) if new.size() > 0 => match self.unnamed_under(&admission, path)? {
                Some(refusal) => effect()?.require_inert(refusal).map(|()| admission),
                None => Ok(admission),
            },
            Err(Error::Refused(refusal))
                if is_for_want_of_a_plan(&refusal) && self.git_file(path).is_some() =>
            {
                effect()?.require_inert((*refusal).clone())?;
                let old = old.read(0, usize::MAX)?;
                let new = new.read(0, usize::MAX)?;
                let roots: Vec<_> = self.zones.roots().iter().map(|root| root.as_path()).collect();
                let context = self.workspace.context()?;
                match gate::admit_inert(&context, &self.writer, path, (&old, &new), &roots) {
                    Some(admission) if !self.zones.claims_a_directory(path, &old, &new)? => {
                        Ok(admission)
                    }
                    _ => Err(Error::Refused(refusal)),
                }
            }
            other => other,
        }
    }

    /// The refusal that an admitted path would get if it were protected, if any.
    fn unnamed_under(&self, admission: &Admission, path: &RelPath) -> Result<Option<Refusal>> {
        let context = self.workspace.context()?;
        let Some(standing) = admission.plan().and_then(|plan| context.state.plans.get(&plan))
        else {
            return Ok(None);
        };
        let (root, inner) = &self.zones.split(path);
        let request = Request::new(root, inner, FileType::RegularFile, Act::Write);
        let reached = gate::reach(&context.state.policy, standing, Zone::Protected, &request);
        Ok(reached.err().map(|refusal| refusal.at(path)))
    }

    /// Gates 1 to 3 for removing a real file.
    pub fn admit_removal(
        &self,
        author: &Caller,
        path: &RelPath,
        real: &Snapshot,
    ) -> Result<Admission> {
        let kind = real.stat.kind();
        let answer = self.admit_change(path, kind, Act::Remove, (&real.body, &Body::default()));
        self.or_checkout(answer, (author, Act::Remove), (path, kind), &real.body)
    }

    /// Whether the caller's change to a path could be a part of a git step's move to a trusted tree,
    /// so that only the step's end can tell whether it passes.
    pub fn could_move(&self, author: &Caller, path: &RelPath) -> bool {
        let step = self.view.holds.step_of(author, path);
        step.is_some_and(|step| self.trust.could_move(&step, path))
    }

    /// Whether a new file could be a part of setting a worktree up, which only its content can tell.
    pub fn may_be_checkout(&self, author: &Caller, path: &RelPath) -> bool {
        let is_nested = || !self.zones.split(path).0.is_root();
        self.view.holds.step_of(author, path).is_some() && is_nested()
            || self.is_installed_in_worktree(path)
    }

    /// Whether tools regenerate this file, as husky does its hooks, and it is in a linked worktree.
    fn is_installed_in_worktree(&self, path: &RelPath) -> bool {
        self.zones.is_regenerated(path)
            && (self.workspace.site.worktree.is_some() || !self.zones.split(path).0.is_root())
    }

    /// Admits the making or removing of `content` as a part of setting a worktree up or clearing it
    /// away, or else returns `answer`. Git's checkout goes before a plan, under which the commit's
    /// old findings would count as new.
    pub fn or_checkout(
        &self,
        answer: Result<Admission>,
        (author, act): (&Caller, Act),
        (path, kind): (&RelPath, FileType),
        content: &Body,
    ) -> Result<Admission> {
        let could_be = match &answer {
            Ok(_) => !kind.is_dir(),
            Err(Error::Refused(refusal)) => is_for_want_of_a_plan(refusal),
            Err(_) => false,
        };
        let is_installed = || {
            let file = if kind.is_dir() { &path.join("any") } else { path };
            answer.is_err() && act == Act::Write && self.is_installed_in_worktree(file)
        };
        let step = self.view.holds.step_of(author, path);
        // A step's removal of a file is `git rm`'s, or else a part of a move to a trusted tree.
        let is_gits = match (act == Act::Remove, &step) {
            (true, None) => quirks::is_git_worktree(author.process(), self.zones.roots()),
            (true, Some(_)) => kind.is_dir(),
            (false, _) => step.is_some(),
        };
        if !could_be || !(is_gits || kind.is_dir() || is_installed()) {
            return answer;
        }
        let (root, inner) = self.zones.split(path);
        let passes = match (kind.is_dir(), root.is_root()) {
            _ if is_installed() && self.is_as_in_main(&inner, kind, content)? => true,
            (true, true) => {
                // An agent keeps its worktrees below its own directory, which may not exist yet.
                let is_governed = self.zones.zone(path, kind)? == Zone::Governed;
                (is_governed || is_placeholder(path, true))
                    && self.zones.is_for_a_worktree(author, path)
            }
            _ if !is_gits => false,
            (true, false) => true,
            (false, true) => false,
            (false, false) => {
                self.is_as_in_main(&inner, kind, content)?
                    || self.trust.is_in_head(
                        step.as_ref(),
                        path,
                        (kind, content),
                        act == Act::Remove,
                    )
            }
        };
        let context = self.workspace.context()?;
        let checkout = passes.then(|| gate::admit_checkout(&context, &self.writer, (&root, path)));
        checkout.flatten().map_or(answer, Ok)
    }

    /// Whether the main worktree has this content at `path`.
    fn is_as_in_main(&self, path: &RelPath, kind: FileType, content: &Body) -> Result<bool> {
        let original = Snapshot::take(&self.workspace.storage.primary, path)?;
        let original = original.filter(|original| original.stat.kind() == kind);
        Ok(original.map_or(Ok(false), |original| body::same(&original.body, content))?)
    }
}

fn is_damage(code: Code) -> bool {
    matches!(code, Code::GovernanceCorrupted | Code::PlanStatusMismatch | Code::BrokenPlanReference)
}
