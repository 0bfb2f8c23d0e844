//! The sandbox's end of a transfer: what git's remote helper does for each of git's commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use tempfile::TempDir;

use super::known::Address;
use super::relay::{Poll, Start};
use super::transfer::{Action, Answer};
use crate::git::transport::{
    Client, Fetch, Launcher, Link, Listing, ObjectId, Push, Pushed, RefName, Settings, Update, url,
};
use crate::ops::Invocation;
use crate::types::{Error, Result};

/// How many objects one request asks for, so that it fits into the request file.
const WANTED_AT_ONCE: usize = 20_000;

/// One ref that git wants to push.
pub struct Refspec {
    /// What to push, as a revision. It is empty for a deletion.
    pub source: String,
    pub name: RefName,
    pub is_forced: bool,
}

/// One run of the helper, for one URL.
pub struct Helper<'a> {
    invocation: &'a Invocation,
    client: Client,
    address: Address,
    /// The way to a URL that the person did not set up, and the directory that it works in.
    ordinary: Option<(Link, TempDir)>,
    listing: Listing,
}

fn unexpected() -> Error {
    Error::Failed("the session gave an answer of another kind".into())
}

impl<'a> Helper<'a> {
    pub fn new(invocation: &'a Invocation, remote: String, url: String) -> Result<Self> {
        let client = Client::find()?;
        let git_dir = client.git_dir.clone();
        let address = Address { remote, url, git_dir, common_dir: client.common_dir.clone() };
        Ok(Self { invocation, client, address, ordinary: None, listing: Listing::default() })
    }

    /// Has the session do something, and waits for the answer.
    fn ask(&self, action: Action) -> Result<Answer> {
        self.invocation.ask(Start { address: self.address.clone(), action })?;
        loop {
            if let Some(answer) = self.invocation.ask(Poll {})? {
                return Ok(answer);
            }
        }
    }

    /// Lists the remote's refs. This also settles who connects.
    pub fn list(&mut self, is_for_push: bool) -> Result<&Listing> {
        let action = match is_for_push {
            true => Action::ListForPush,
            false if self.client.is_filling_gaps() => Action::ListAgain,
            false => Action::List,
        };
        self.listing = match self.ask(action)? {
            Answer::Listed(listing) => listing,
            Answer::Unknown => self.list_ordinarily()?,
            _ => return Err(unexpected()),
        };
        Ok(&self.listing)
    }

    /// Connects from inside the sandbox, with no more than any program there has.
    fn list_ordinarily(&mut self) -> Result<Listing> {
        let dir = TempDir::new()?;
        let env = std::env::vars_os().collect();
        let launcher = Launcher { dir: dir.path().into(), env, is_abandoned: Arc::new(|| false) };
        let settings = Settings::of_repository(&self.client.git_dir)?;
        let url = url::absolute(&self.address.url, &std::env::current_dir()?);
        let link =
            Link::new(launcher, self.client.common_dir.join("objects"), &settings, &url, &[]);
        let listing = link.list().map_err(|cause| {
            Error::Failed(format!(
                "{cause}\nkaizafs connects only to URLs that were set up outside a run, so this \
                 one was tried from the sandbox, without credentials."
            ))
        });
        self.ordinary = Some((link, dir));
        listing
    }

    /// Brings objects into the repository. Of `options`, the wanted objects and the history are
    /// filled in here.
    pub fn fetch(&self, wanted: &[ObjectId], options: &Fetch) -> Result<()> {
        for wanted in wanted.chunks(WANTED_AT_ONCE) {
            let history = self.client.history()?;
            let fetch = Fetch { wanted: wanted.to_vec(), history, ..options.clone() };
            let shallow = if let Some((link, dir)) = &self.ordinary {
                let fetched = link.fetch(&fetch, dir.path())?;
                self.client.add_objects(fetched.objects.path())?;
                fetched.shallow
            } else {
                let Answer::Fetched { objects, shallow } =
                    self.ask(Action::Fetch(fetch.clone()))?
                else {
                    return Err(unexpected());
                };
                self.client.add_objects(&objects)?;
                shallow
            };
            self.client.move_shallow(&fetch.history.shallow, &shallow)?;
        }
        Ok(())
    }

    /// Pushes refs over what was listed. Of `options`, the updates and the shallow commits are
    /// filled in here.
    pub fn push(&self, refspecs: &[Refspec], options: &Push) -> Result<Pushed> {
        let mut push = Push { shallow: self.client.shallow()?, ..options.clone() };
        let mut behind = BTreeMap::new();
        for Refspec { source, name, is_forced } in refspecs {
            let old = self.listing.refs.get(name.as_str()).cloned();
            let new = (!source.is_empty()).then(|| self.client.resolve(source)).transpose()?;
            match (&old, &new) {
                (Some(old), Some(new)) if !is_forced && !self.client.is_ancestor(old, new) => {
                    behind.insert(name.clone(), "fetch first".to_owned());
                }
                _ => push.updates.push(Update { name: name.clone(), old, new }),
            }
        }
        if push.atomic && !behind.is_empty() {
            behind.extend(push.updates.drain(..).map(|it| (it.name, "atomic push failed".into())));
        }
        let mut pushed = match &self.ordinary {
            _ if push.updates.is_empty() => Pushed::default(),
            Some((link, _)) => link.push(&push)?,
            None => self.push_through_session(push)?,
        };
        pushed.rejected.extend(behind);
        Ok(pushed)
    }

    fn push_through_session(&self, push: Push) -> Result<Pushed> {
        // Only from the remote's present tips can the session tell which commits it has already.
        let moved = self.client.behind(&self.address.remote, &self.listing)?;
        let filter = self.client.filter(&self.address.remote);
        if let Err(cause) = self.fetch(&moved, &Fetch { filter, ..Fetch::default() }) {
            log::debug!("cannot fetch before the push: {cause}");
        }
        match self.ask(Action::Push(push))? {
            Answer::Pushed(pushed) => Ok(pushed),
            _ => Err(unexpected()),
        }
    }
}
