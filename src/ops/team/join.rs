//! Making a clone a device of a workspace that exists.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;

use super::sync::{Link, Synced};
use crate::git;
use crate::ledger::{Binding, write_atomically};
use crate::ops::Invocation;
use crate::ops::invocation::APPROVER_FILE;
use crate::sign::PublicKey;
use crate::types::{Code, Digest, Error, InputError, Refusal, Result};
use crate::workspace::{Site, Workspace};

#[derive(Serialize)]
pub struct Joined {
    pub trust: Digest,
    /// What an approver admits, if this clone is to write.
    pub device: PublicKey,
    /// The key that this person signs with, if they are made an approver.
    pub owner: PublicKey,
    #[serde(flatten)]
    pub synced: Synced,
}

pub fn workspace_id(text: &str) -> Result<Digest, InputError> {
    text.trim_start_matches('\u{feff}').trim().to_ascii_lowercase().parse().map_err(|_| {
        InputError::new("--trust takes a whole workspace id, 64 hex digits")
            .hint("`kaizafs status` shows it in a clone that you trust.")
    })
}

/// A failure leaves no store behind. Run again, it only takes in what is new. With `anew`, the
/// clone's store stays in the home, and belongs to no directory.
pub fn join(
    invocation: &Invocation,
    trust: Digest,
    remote: Option<&str>,
    anew: bool,
) -> Result<Joined> {
    let (mut known, mut set_aside) = (invocation.site_at_root()?, None);
    if let Some(site) = known.take_if(|_| anew) {
        if Workspace::open(site.clone())?.peers()?.iter().any(|peer| !peer.dead) {
            return Err(Error::input("a session is using this clone's store; end it first"));
        }
        let binding = site.store.binding()?;
        site.store.bind(&Binding { path: PathBuf::new(), ino: 0, born: 0, ..binding })?;
        set_aside = Some((site.store, binding));
    }
    let is_new = known.is_none();
    let site = known.map_or_else(|| Site::create(&invocation.home, &invocation.root()?), Ok)?;
    let store = site.store.clone();
    let mut joined = enrol(invocation, site, trust, remote);
    let has_joined =
        || invocation.workspace().and_then(|it| it.law()).is_ok_and(|it| it.state.trust.is_some());
    if joined.is_err() && is_new && !has_joined() {
        fs::remove_dir_all(store.dir())?;
        set_aside.iter().try_for_each(|(store, binding)| store.bind(binding))?;
    }
    if let Some((joined, (old, _))) = joined.as_mut().ok().zip(set_aside) {
        joined.synced.notes.push(format!("The old store is kept as {}.", old.dir().display()));
    }
    joined
}

fn enrol(
    invocation: &Invocation,
    site: Site,
    trust: Digest,
    remote: Option<&str>,
) -> Result<Joined> {
    let workspace = invocation.open(site)?;
    let own = workspace.law()?.state.trust.map(|own| own.workspace);
    if let Some(own) = own.filter(|own| *own != trust) {
        let reason = format!("This clone belongs to the workspace {own}.");
        return Err(
            Refusal::new(Code::BootstrapDisabled, reason, "Join from a fresh clone.").into()
        );
    }
    let owner = if own.is_some() { invocation.own_signer() } else { invocation.first_signer() }?;
    let mut link = Link::trusting(invocation, remote, trust)?;
    link.receive()?;
    if workspace.law()?.state.trust.is_none() {
        let reason = format!("{} has nothing of the workspace {trust}.", link.done.remote);
        let hint =
            "It is not synced, or the id is wrong. Run `kaizafs sync` in a clone that has it.";
        return Err(Refusal::new(Code::SyncRefused, reason, hint).into());
    }
    link.remember()?;
    workspace.lock()?.restore_missing()?;
    git::exclude(&workspace.site.via)?;
    let key = owner.path().as_os_str().as_encoded_bytes();
    write_atomically(&workspace.store().path(APPROVER_FILE), key)?;
    let (device, owner) = (workspace.device().clone(), owner.public().clone());
    Ok(Joined { trust, device, owner, synced: link.done })
}
