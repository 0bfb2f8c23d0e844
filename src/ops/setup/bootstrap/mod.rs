//! `init` and `bootstrap`: the one act that needs no approver, because it names the first.

mod foundation;
mod payload;
mod secret;

pub use foundation::{Bootstrapped, Foundation};
pub use payload::Payload;
pub(super) use secret::SECRET_VARIABLE;

use std::io;
use std::path::Path;

use jiff::Timestamp;

use crate::git;
use crate::ledger::{Entry, Filter, Tool, write_atomically};
use crate::ops::Invocation;
use crate::plan::{self, Kind};
use crate::sign::Secret;
use crate::types::{Code, Digest, Result};
use crate::workspace::{SECRET_FILE, Workspace};
use foundation::{BootstrapFacts, create, disabled, refuse};
use secret::find_secret;

/// The entry that bootstrapped the workspace, if one has.
fn earlier(workspace: &Workspace) -> Result<Option<(Entry, Bootstrapped)>> {
    let context = workspace.context()?;
    if let Some(fault) = &context.fault {
        return refuse(Code::GovernanceCorrupted, &fault.reason, &fault.hint);
    }
    let filter = Filter {
        state: true,
        tool: Some(Tool::BootstrapCreateFoundationPlan),
        ..Filter::default()
    };
    Ok(workspace.query.entries(&filter)?.pop().zip(context.state.trust).and_then(
        |(entry, trust)| {
            let plan = entry.plan_hash?;
            let root = workspace.site.root.display().to_string();
            Some((
                entry,
                Bootstrapped {
                    workspace: root,
                    trust: trust.workspace,
                    plan,
                    created: false,
                    hidden: None,
                    network: Vec::new(),
                },
            ))
        },
    ))
}

/// Whether the workspace was bootstrapped with these bytes as its plan.
fn was_given(entry: &Entry, plan: &[u8]) -> bool {
    entry.try_facts().is_some_and(|facts: BootstrapFacts| facts.given == Digest::of(plan))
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
        workspace.managed.restore_missing(&workspace.ledger.lock()?)?;
        return Ok(done);
    }

    let root = invocation.root()?;
    let now = Timestamp::now();
    let real = site.as_ref().map_or(&root, |site| &site.via);
    let existing = find_secret(real, site.as_ref().map(|site| &site.store))?;
    let secret = existing.clone().map_or_else(Secret::generate, Ok)?;
    let own = plan::propose(
        "Set up kaizafs in this workspace",
        &["BOOTSTRAP_ONLY".into()],
        Kind::Ordinary,
        now,
    );
    let own = plan::complete(own.as_bytes(), now)?.bytes;
    let payload = serde_json::to_string(&Payload::new(&root, now)?).map_err(io::Error::from)?;
    let signature = Secret::new(&secret)?.sign(payload.as_bytes());
    let plan = plan.unwrap_or(Foundation { file: Path::new("the first plan"), bytes: &own });
    let done = create(invocation, site, &plan, &payload, signature, false)?;
    if existing.is_none() {
        write_atomically(
            &invocation.workspace()?.store().bootstrap_secret_file(),
            secret.as_bytes(),
        )?;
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
    let site = invocation.site_at_root()?;
    let signature = signature.trim().parse::<Digest>().ok();
    if let Some(workspace) = site.clone().map(|site| invocation.open(site)).transpose()?
        && let Some((entry, done)) = earlier(workspace)?
    {
        let repeated = was_given(&entry, plan.bytes)
            && entry.try_facts().is_some_and(|facts: BootstrapFacts| {
                facts.payload == payload && Some(facts.signature) == signature
            });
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
    let authorised = payload::verify(&invocation.home, &secret, payload, signature, plan.bytes)?;
    let done = create(invocation, site, plan, payload, authorised.signature, true)?;
    authorised.spend()?;
    Ok(done)
}
