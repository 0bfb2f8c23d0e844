//! Where a sync connects to. The store remembers each remote's URLs, so that a change to git's
//! config cannot send the ledger elsewhere unnoticed.

use std::collections::BTreeMap;
use std::io;

use super::fault::refusal;
use crate::git::remote::{self, Urls};
use crate::git::transport::Settings;
use crate::git::transport::url::without_credentials;
use crate::ledger::{Store, write_atomically};
use crate::types::{Context, InputError, Result};
use crate::workspace::Workspace;

/// The remote to use when none is named: the first that was synced with, or else `origin`, or else
/// the only one.
pub fn usual_remote(workspace: &Workspace) -> Result<String> {
    let names = remote::names(&workspace.tree.via())?;
    let remembered =
        workspace.mirrors.usual_remote().filter(|it| names.contains(it) || remote::is_url(it));
    let origin = names.iter().find(|name| *name == "origin" || names.len() == 1).cloned();
    remembered.or(origin).ok_or_else(|| {
        let hint = "Name a remote or a URL, or add one with `git remote add origin URL`.";
        InputError::new("this repository has no remote called origin").hint(hint).into()
    })
}

/// The URLs that the person's settings give for a remote's name, or for a URL.
pub fn urls(workspace: &Workspace, settings: &Settings, given: &str) -> Result<Urls> {
    let fetch = settings.remote_values(given, "url").first().map(|url| settings.fetch_url(url));
    let push = settings.push_urls(given).into_iter().next().map(|(_, url)| url);
    if let Some((fetch, push)) = fetch.zip(push) {
        return Ok(Urls { fetch, push });
    }
    let fault = if remote::names(&workspace.tree.via())?.iter().any(|name| name == given) {
        InputError::new(format!("a session set the URL of `{given}`, or it is in the workspace"))
            .hint("If `git remote -v` shows the right one, give that in place of the name.")
    } else if remote::is_url(given) {
        return Ok(Urls { fetch: settings.fetch_url(given), push: settings.push_url(given) });
    } else {
        InputError::new(format!("`{given}` is not a remote of this repository"))
            .hint("See `git remote`, or give a URL or a path with a `/` in it.")
    };
    Err(fault.into())
}

/// By remote, the URLs to fetch from and to push to. None of it has credentials.
type Remembered = BTreeMap<String, [String; 2]>;

fn remembered(store: &Store) -> Result<Remembered> {
    match std::fs::read(store.remote_urls_file()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Remembered::new()),
        read => serde_json::from_slice(&read?).context("the store's list of remotes is damaged"),
    }
}

fn plain(urls: &Urls) -> [String; 2] {
    [&urls.fetch, &urls.push].map(|url| without_credentials(url))
}

/// Refuses if the remote was synced with at another URL, or stands in for one that was.
pub fn require_unchanged(workspace: &Workspace, given: &str, urls: &Urls) -> Result<()> {
    let known = remembered(workspace.store())?;
    let name = without_credentials(given);
    let replaced = || {
        let is_usual = usual_remote(workspace).is_ok_and(|usual| usual == given);
        known.get(&without_credentials(&workspace.mirrors.usual_remote().filter(|_| is_usual)?))
    };
    let before = known.get(&name).or_else(replaced).into_iter().flatten();
    let Some((old, new)) = before.zip(plain(urls)).find(|(old, new)| *old != new) else {
        return Ok(());
    };
    Err(refusal(
        format!("{name} now leads to {new}, and the last sync went to {old}."),
        "If that is right, run `kaizafs sync --accept-url`, with the remote's name if it is not \
         the usual one.",
    ))
}

pub fn remember(store: &Store, given: &str, urls: &Urls) -> Result<()> {
    let mut known = remembered(store)?;
    if known.insert(without_credentials(given), plain(urls)) != Some(plain(urls)) {
        let text = serde_json::to_vec(&known).map_err(io::Error::from)?;
        write_atomically(&store.remote_urls_file(), &text)?;
    }
    Ok(())
}
