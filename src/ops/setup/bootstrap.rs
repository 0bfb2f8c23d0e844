//! Bootstrap: the one act that needs no approver, because it names the first.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::git;
use crate::ledger::{Act, Entry, Filter, Store, Tool, write_atomically};
use crate::ops::Invocation;
use crate::ops::invocation::APPROVER_FILE;
use crate::ops::plans::approve;
use crate::plan::{self, Completed, Kind};
use crate::policy::{self, Policy};
use crate::sign::{self, Secret};
use crate::state::plan_path;
use crate::types::{Code, Digest, Error, InputError, PlanId, Refusal, Result, decode};
use crate::workspace::{GOVERNANCE, SECRET_FILE, Site, Workspace};

pub const SECRET_VARIABLE: &str = "KAIZA_BOOTSTRAP_SECRET";
/// In the store, where neither the variable nor the tree has a secret.
pub(crate) const STORED_SECRET: &str = "bootstrap-secret";
const ACTION: &str = "BOOTSTRAP_CREATE_FOUNDATION_PLAN";
const TOLERANCE: SignedDuration = SignedDuration::from_secs(300);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    repo_identifier: String,
    timestamp: i64,
    nonce: String,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_hash: Option<String>,
}

/// A plan's bytes, and the name of their file.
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
}

fn refuse<T>(code: Code, reason: impl Into<String>, hint: impl Into<String>) -> Result<T> {
    Err(Refusal::new(code, reason, hint).into())
}

fn find_secret(root: &Path, store: Option<&Store>) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct File {
        bootstrap_secret: String,
    }
    if let Some(secret) = std::env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty()) {
        return Ok(Some(secret));
    }
    let Ok(bytes) = fs::read(root.join(SECRET_FILE)) else {
        return Ok(store.and_then(|store| fs::read_to_string(store.path(STORED_SECRET)).ok()));
    };
    let text = decode(&bytes, "secret", 1 << 16).map_err(|fault| fault.in_file(SECRET_FILE))?;
    // The parser's own message could quote the secret.
    let file: File = serde_json::from_str(&text).map_err(|cause| {
        InputError::new(r#"it must hold {"bootstrap_secret": "..."}"#)
            .in_file(SECRET_FILE)
            .at_line(cause.line())
    })?;
    Ok(Some(file.bootstrap_secret).filter(|secret| !secret.is_empty()))
}

/// The entry that bootstrapped the workspace, if one has.
fn earlier(workspace: &Workspace) -> Result<Option<(Entry, Bootstrapped)>> {
    let law = workspace.law()?;
    if let Some(fault) = &law.fault {
        return refuse(Code::GovernanceCorrupted, &fault.reason, &fault.hint);
    }
    let filter = Filter {
        state: true,
        tool: Some(Tool::BootstrapCreateFoundationPlan),
        ..Filter::default()
    };
    Ok(workspace.entries(&filter)?.pop().zip(law.state.trust).and_then(|(entry, trust)| {
        let (plan, root) = (entry.plan_hash?, workspace.site.root.display().to_string());
        Some((
            entry,
            Bootstrapped { workspace: root, trust: trust.workspace, plan, created: false },
        ))
    }))
}

fn says(entry: &Entry, field: &str, value: serde_json::Value) -> bool {
    entry.detail.as_ref().and_then(|detail| detail.get(field)) == Some(&value)
}

fn was_given(entry: &Entry, plan: &[u8]) -> bool {
    says(entry, "given", json!(Digest::of(plan)))
}

fn disabled<T>() -> Result<T> {
    refuse(
        Code::BootstrapDisabled,
        "This workspace has been bootstrapped, which happens once.",
        "Approve further plans with `kaizafs plan approve FILE`.",
    )
}

/// Bootstraps in one step, with a secret that it makes if there is none. Run again, it restores
/// kaizafs's own files.
pub fn init(invocation: &Invocation, plan: Option<Foundation>) -> Result<Bootstrapped> {
    let site = invocation.site_at_root()?;
    if let Some(workspace) = site.clone().map(|site| invocation.open(site)).transpose()?
        && let Some((entry, done)) = earlier(workspace)?
    {
        if plan.is_some_and(|plan| !was_given(&entry, plan.bytes)) {
            return disabled();
        }
        git::exclude(&workspace.site.via)?;
        workspace.lock()?.restore_missing()?;
        return Ok(done);
    }

    let (root, now) = (invocation.root()?, Timestamp::now());
    let real = site.as_ref().map_or(&root, |site| &site.via);
    let found = find_secret(real, site.as_ref().map(|site| &site.store))?;
    let secret = found.clone().map_or_else(Secret::generate, Ok)?;
    let own = plan::propose(
        "Set up kaizafs in this workspace",
        &["BOOTSTRAP_ONLY".into()],
        Kind::Ordinary,
        now,
    );
    let own = plan::complete(own.as_bytes(), now)?.bytes;
    let payload = Payload {
        repo_identifier: root.file_name().unwrap_or_default().to_string_lossy().into(),
        timestamp: now.as_millisecond(),
        nonce: hex::encode(sign::random::<16>()?),
        action: ACTION.into(),
        plan_hash: None,
    };
    let payload = serde_json::to_string(&payload).map_err(io::Error::from)?;
    let signature = Secret::new(&secret)?.sign(payload.as_bytes());
    let plan = plan.unwrap_or(Foundation { file: Path::new("the first plan"), bytes: &own });
    let done = found_workspace(invocation, site, &plan, (&payload, signature), false)?;
    if found.is_none() {
        write_atomically(&invocation.workspace()?.store().path(STORED_SECRET), secret.as_bytes())?;
    }
    Ok(done)
}

/// Bootstraps on the word of whoever holds the secret. A failure changes nothing.
pub fn bootstrap(
    invocation: &Invocation,
    plan: &Foundation,
    payload: &str,
    signature: &str,
) -> Result<Bootstrapped> {
    let (site, signature) = (invocation.site_at_root()?, signature.trim().parse::<Digest>().ok());
    if let Some(workspace) = site.clone().map(|site| invocation.open(site)).transpose()?
        && let Some((entry, done)) = earlier(workspace)?
    {
        let repeated = was_given(&entry, plan.bytes)
            && says(&entry, "payload", json!(payload))
            && says(&entry, "signature", json!(signature));
        return if repeated { Ok(done) } else { disabled() };
    }

    let root = invocation.root()?;
    let real = site.as_ref().map_or(&root, |site| &site.via);
    let Some(secret) = find_secret(real, site.as_ref().map(|site| &site.store))? else {
        let hint = format!("Set {SECRET_VARIABLE}, or use `kaizafs init`, which makes one.");
        return refuse(
            Code::BootstrapSecretMissing,
            format!("Neither {SECRET_VARIABLE} nor {SECRET_FILE} has a secret."),
            hint,
        );
    };
    let fields: Payload =
        serde_json::from_str(payload.trim_start_matches('\u{feff}')).map_err(|cause| {
            InputError::new(cause.to_string()).in_file("--payload").at_line(cause.line())
        })?;
    let secret = Secret::new(&secret)?;
    let sign_again = "Sign a new payload's exact bytes with HMAC-SHA256 under the secret.";
    let Some(signature) =
        signature.filter(|signature| secret.verify(payload.as_bytes(), signature))
    else {
        return refuse(
            Code::InvalidBootstrapSignature,
            "The signature is not that of this payload.",
            sign_again,
        );
    };
    if fields.action != ACTION {
        return refuse(
            Code::InvalidBootstrapSignature,
            format!("The payload's action is not {ACTION}."),
            sign_again,
        );
    }
    if fields.plan_hash.is_some_and(|hash| hash.parse() != Ok(Digest::of(plan.bytes))) {
        return refuse(
            Code::InvalidBootstrapSignature,
            "The payload's planHash is that of another plan.",
            sign_again,
        );
    }
    let age = Timestamp::now().as_millisecond().abs_diff(fields.timestamp);
    if u128::from(age) > TOLERANCE.unsigned_abs().as_millis() {
        return refuse(
            Code::BootstrapRequestExpired,
            "The payload's timestamp is more than five minutes from now.",
            sign_again,
        );
    }
    // Within its five minutes, a request could otherwise be played again in another workspace.
    let spent = invocation
        .home
        .path()
        .join("nonces")
        .join(secret.sign(fields.nonce.as_bytes()).to_string());
    if spent.exists() {
        return refuse(
            Code::BootstrapRequestExpired,
            "The payload's nonce has been used.",
            sign_again,
        );
    }
    let done = found_workspace(invocation, site, plan, (payload, signature), true)?;
    fs::create_dir_all(spent.parent().unwrap_or(&spent))?;
    fs::write(spent, "")?;
    Ok(done)
}

fn found_workspace(
    invocation: &Invocation,
    site: Option<Site>,
    plan: &Foundation,
    (payload, signature): (&str, Digest),
    must_say_approved: bool,
) -> Result<Bootstrapped> {
    let root = invocation.root()?;
    let real = site.as_ref().map_or(root.clone(), |site| site.via.clone());
    let policy = policy::starting(&git::survey(&real)?);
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
    if fs::read(real.join(GOVERNANCE))
        .is_ok_and(|text| serde_json::from_slice::<serde_json::Value>(&text).is_err())
    {
        return refuse(
            Code::GovernanceCorrupted,
            format!("{GOVERNANCE} is there already, and is not JSON."),
            "Find out what wrote it, remove it, and try again.",
        );
    }
    for dir in [".kaiza", "docs", "docs/plans"] {
        if real.join(dir).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            let fault =
                InputError::new("kaizafs keeps files there, so it must be a real directory");
            return Err(fault
                .in_file(dir)
                .hint("Move it away, or put a directory in its place.")
                .into());
        }
    }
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
    let detail =
        json!({"payload": payload, "signature": signature, "given": Digest::of(plan.bytes)});
    let trust = workspace.sign(&signer, Some(detail), |law, _| {
        if law.state.trust.is_some() {
            return disabled();
        }
        write_atomically(&store.path(APPROVER_FILE), signer.path().as_os_str().as_encoded_bytes())?;
        Ok(Some(Act::Bootstrap {
            nonce: hex::encode(sign::random::<16>()?),
            approver: signer.public().clone(),
            device: workspace.device().clone(),
            plan: PlanId(store.put_document(&bytes)?),
            policy: store.put_document(policy.as_bytes())?,
        }))
    })?;
    // It may not exist, or not be ours.
    let _ = fs::set_permissions(real.join(SECRET_FILE), fs::Permissions::from_mode(0o600));
    Ok(Bootstrapped {
        workspace: root.display().to_string(),
        trust: trust.unwrap_or_default(),
        plan: parsed.id,
        created: true,
    })
}
