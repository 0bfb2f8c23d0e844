//! Checks a workspace's first plan, and signs its first statement.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::ledger::{Act, Detail, Facts, write_atomically};
use crate::ops::Invocation;
use crate::ops::plans::approve;
use crate::ops::setup::hidden::{self, Hidden};
use crate::plan::{Completed, Kind};
use crate::policy::{self, Policy};
use crate::sandbox::hosts;
use crate::state::plan_path;
use crate::types::reach::HostPattern;
use crate::types::{Code, Digest, Error, InputError, PlanId, Refusal, Result};
use crate::workspace::{GOVERNANCE, SECRET_FILE, Site};
use crate::{git, sign};

/// The first plan's bytes, and the name of their file.
pub struct Foundation<'a> {
    pub file: &'a Path,
    pub bytes: &'a [u8],
}

#[derive(Serialize)]
pub struct Bootstrapped {
    pub workspace: String,
    pub trust: Digest,
    pub plan: PlanId,
    /// False if an earlier call had done it.
    pub created: bool,
    /// What runs will not see, if this call made the workspace.
    pub hidden: Option<Hidden>,
    /// The hosts that the starting policy lets every run reach.
    pub network: Vec<HostPattern>,
}

/// The request that bootstrapped a workspace, by which a repeat of it is recognised.
#[derive(Serialize, Deserialize)]
pub struct BootstrapFacts {
    pub payload: String,
    /// The secret's signature of the payload.
    pub signature: Digest,
    /// The hash of the first plan as it was given, before it was completed.
    pub given: Digest,
}

impl Facts for BootstrapFacts {}

pub fn refuse<T>(code: Code, reason: impl Into<String>, hint: impl Into<String>) -> Result<T> {
    Err(Refusal::new(code, reason, hint).into())
}

pub fn disabled<T>() -> Result<T> {
    refuse(
        Code::BootstrapDisabled,
        "This workspace has been bootstrapped, which happens once.",
        "Approve further plans with `kaizafs plan approve FILE`.",
    )
}

/// Makes the store if need be, and signs the first plan and the starting policy. With
/// `must_say_approved`, the plan's own STATUS must be APPROVED.
pub fn create(
    invocation: &Invocation,
    site: Option<Site>,
    plan: &Foundation,
    payload: &str,
    signature: Digest,
    must_say_approved: bool,
) -> Result<Bootstrapped> {
    let root = invocation.root()?;
    let real = site.as_ref().map_or(root.clone(), |site| site.via.clone());
    let mut survey = git::survey(&real)?;
    survey.registries = hosts::of_project(&real, &survey.manifests);
    survey.dependencies = hidden::path_dependencies(&root, &survey);
    let policy = policy::starting(&survey);
    let name = plan.file.display().to_string();
    let linted = approve::lint(&name, plan.bytes, &Policy::parse(policy.as_bytes())?.domains);
    let Completed { bytes, plan: parsed, was_approved, .. } = match linted {
        Err(Error::Input(fault)) => {
            let hint = fault.hint.clone().unwrap_or("Correct the plan and try again.".into());
            return refuse(
                Code::PlanLintFailed,
                InputError { hint: None, ..fault }.to_string(),
                hint,
            );
        }
        linted => linted?,
    };
    if parsed.kind != Kind::Ordinary || parsed.supersedes.is_some() {
        return refuse(
            Code::PlanLintFailed,
            format!("{name}: a first plan cannot set KIND or SUPERSEDES"),
            "Remove the key.",
        );
    }
    if must_say_approved && !was_approved {
        return refuse(
            Code::FoundationPlanMustBeApproved,
            format!("The STATUS of {name} is not APPROVED."),
            "Set `STATUS: APPROVED`.",
        );
    }
    require_room(&real)?;
    let place = root.join(plan_path(parsed.id).as_path());
    if place.symlink_metadata().is_ok()
        && place.canonicalize().ok() != plan.file.canonicalize().ok()
    {
        let reason =
            format!("{} is there already, though nothing has approved it.", plan_path(parsed.id));
        return refuse(Code::PlanAlreadyExists, reason, "Move it away and try again.");
    }

    let signer = invocation.first_signer()?;
    let workspace = match site {
        Some(_) => invocation.workspace()?,
        None => invocation.open(Site::create(&invocation.home, &root)?)?,
    };
    let store = workspace.store();
    git::exclude(&real)?;
    let facts =
        BootstrapFacts { payload: payload.into(), signature, given: Digest::of(plan.bytes) };
    let trust = workspace.signing.sign(&signer, Some(Detail::of(facts)), |context, _| {
        if context.state.trust.is_some() {
            return disabled();
        }
        write_atomically(
            &store.approver_path_file(),
            signer.path().as_os_str().as_encoded_bytes(),
        )?;
        Ok(Some(Act::Bootstrap {
            nonce: hex::encode(sign::random::<16>()?),
            approver: signer.public().clone(),
            device: workspace.device().clone(),
            plan: PlanId(store.put_document(&bytes)?),
            policy: store.put_document(policy.as_bytes())?,
        }))
    })?;
    // The secret's file may not exist, or may belong to another user.
    if let Err(cause) =
        fs::set_permissions(real.join(SECRET_FILE), fs::Permissions::from_mode(0o600))
    {
        log::debug!("cannot make {SECRET_FILE} private: {cause}");
    }
    Ok(Bootstrapped {
        workspace: root.display().to_string(),
        trust: trust.unwrap_or_default(),
        plan: parsed.id,
        created: true,
        hidden: Some(Hidden::of(&real, &workspace.context()?.state.policy, &survey.tracked)),
        network: survey.registries,
    })
}

/// Refuses if something of the project's is where kaizafs's own files go.
fn require_room(real_root: &Path) -> Result<()> {
    let is_json = |text: &[u8]| serde_json::from_slice::<serde_json::Value>(text).is_ok();
    if fs::read(real_root.join(GOVERNANCE)).is_ok_and(|text| !is_json(&text)) {
        return refuse(
            Code::GovernanceCorrupted,
            format!("{GOVERNANCE} is there already, and is not JSON."),
            "Find out what wrote it, remove it, and try again.",
        );
    }
    for dir in [".kaiza", "docs", "docs/plans"] {
        if real_root.join(dir).symlink_metadata().is_ok_and(|it| !it.is_dir()) {
            let fault =
                InputError::new("kaizafs keeps files there, so it must be a real directory");
            return Err(fault
                .in_file(dir)
                .hint("Move it away, or put a directory in its place.")
                .into());
        }
    }
    Ok(())
}
