//! What a run can have done with one of the person's URLs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Repository;
use super::known::{Address, Known, Search};
use super::push::Pusher;
use crate::git::transport::{Fetch, Launcher, Listing, ObjectId, Push, Pushed};
use crate::ledger::{RemoteRefMove, Tool, TransferFacts};
use crate::sandbox::Spec;
use crate::types::{Result, os_path};
use crate::workspace::Session;

/// The most refs in one entry of the ledger.
const REFS_AN_ENTRY: usize = 500;

#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    List,
    /// Like `List`, but an earlier answer will do.
    ListAgain,
    ListForPush,
    Fetch(Fetch),
    Push(Push),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The person did not set up the URL.
    Unknown,
    Listed(Listing),
    Fetched {
        /// Where the asker finds the new objects.
        #[serde(with = "os_path")]
        objects: PathBuf,
        shallow: BTreeSet<ObjectId>,
    },
    Pushed(Pushed),
}

/// Connects for one session.
pub struct Transfers {
    pub session: Arc<Session>,
    pub repository: Repository,
    /// The directory that the sandbox can read.
    pub shown: PathBuf,
    /// By URL, what it last listed.
    pub listings: Mutex<HashMap<String, Listing>>,
}

impl Transfers {
    /// Does what is asked. The directory that comes with a fetch's answer has its objects.
    pub fn perform(
        &self,
        launcher: &Launcher,
        address: &Address,
        action: Action,
    ) -> Result<(Answer, Option<TempDir>)> {
        let is_for_push = matches!(action, Action::ListForPush | Action::Push(..));
        let search = Search { repository: &self.repository, launcher, address, is_for_push };
        let Some(known) = search.find()? else { return Ok((Answer::Unknown, None)) };
        let answer = match action {
            Action::List => {
                let listing = self.list(&known)?;
                self.record_fetch(&known, &listing)?;
                Answer::Listed(listing)
            }
            Action::ListAgain => Answer::Listed(self.last_listing(&known)?),
            Action::ListForPush => Answer::Listed(self.list(&known)?),
            Action::Fetch(fetch) => {
                self.last_listing(&known)?;
                let fetched = known.link.fetch(&fetch, &self.shown)?;
                let name = fetched.objects.path().file_name().unwrap_or_default();
                let objects = PathBuf::from(Spec::GIT_DIR).join(name);
                let answer = Answer::Fetched { objects, shallow: fetched.shallow };
                return Ok((answer, Some(fetched.objects)));
            }
            Action::Push(push) => {
                let listing = &self.last_listing(&known)?;
                let pusher = Pusher { session: &self.session, known: &known, listing };
                Answer::Pushed(pusher.push(push)?)
            }
        };
        Ok((answer, None))
    }

    fn list(&self, known: &Known) -> Result<Listing> {
        let listing = known.link.list()?;
        self.listings.lock().insert(known.url.clone(), listing.clone());
        Ok(listing)
    }

    /// The session's last listing of a URL. A first one is recorded as a fetch.
    fn last_listing(&self, known: &Known) -> Result<Listing> {
        if let Some(listing) = self.listings.lock().get(&known.url) {
            return Ok(listing.clone());
        }
        let listing = self.list(known)?;
        self.record_fetch(known, &listing).map(|()| listing)
    }

    /// Records how the remote's branches and tags differ from the last fetch.
    fn record_fetch(&self, known: &Known, listing: &Listing) -> Result<()> {
        let workspace = &self.session.workspace;
        let before = workspace.query.fetched()?.remove(&known.url).unwrap_or_default();
        let is_recorded = |name: &str| {
            (name.starts_with("refs/heads/") || name.starts_with("refs/tags/"))
                && !name.ends_with("^{}")
        };
        let now = listing.refs.iter().filter(|(name, _)| is_recorded(name));
        let now: BTreeMap<_, _> = now.map(|(name, id)| (name.clone(), id.to_string())).collect();
        let names: BTreeSet<_> = before.tips.keys().chain(now.keys()).collect();
        let moves = names.into_iter().map(|name| RemoteRefMove {
            name: name.clone(),
            old: before.tips.get(name).cloned(),
            new: now.get(name).cloned(),
        });
        let mut moves = moves.filter(|it| it.old != it.new).peekable();
        loop {
            let facts = TransferFacts {
                url: known.url.clone(),
                remote: known.remote.clone(),
                head: listing.head.as_ref().map(ToString::to_string),
                refs: moves.by_ref().take(REFS_AN_ENTRY).collect(),
            };
            workspace.recorder.record(Tool::Fetch, facts)?;
            if moves.peek().is_none() {
                return Ok(());
            }
        }
    }
}
