//! Operations that also work inside a mount, where they go through the file `.kaiza/request`.
//!
//! A request has its session's role, and none can approve. The channel is a file because agents'
//! own sandboxes block sockets.

use std::fs::File;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Grant, Invocation};
use crate::gate::Writer;
use crate::types::{Context, Error, InputError, Protection, Refusal, Result};
use crate::workspace::{Caller, Session, Workspace};

pub const REQUEST_FILE: &str = "request";

/// The circumstances of a request: who asks, and where.
pub struct Asked<'a> {
    pub workspace: &'a Workspace,
    /// The session in whose mount the request was made.
    pub session: Option<&'a Session>,
    pub caller: &'a Caller,
}

impl<'a> Asked<'a> {
    /// For a request that is made outside any session.
    pub fn directly(workspace: &'a Workspace, caller: &'a Caller) -> Self {
        Self { workspace, session: None, caller }
    }

    /// Whether the caller is the user that this process runs as.
    pub fn is_by_owner(&self) -> bool {
        self.caller.owner.uid == rustix::process::geteuid().as_raw()
    }

    /// The role and the plans of the session, or the defaults if there is none.
    pub fn writer(&self) -> Writer {
        self.session.map(|session| session.writer().clone()).unwrap_or_default()
    }

    /// The session, for a request that needs one.
    pub(super) fn in_session(&self) -> Result<&Session> {
        self.session.ok_or_else(|| Error::Failed("this request needs a session".into()))
    }
}

/// An operation whose arguments and answer can be sent to a mount's session. Each is listed in
/// `run::dispatch`.
pub trait Request: Serialize + DeserializeOwned {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned;

    fn answer(self, asked: &Asked) -> Result<Self::Answer>;
}

/// An [`Error`], as it crosses the request file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Refused(Box<Refusal>),
    Input(InputError),
    Failed(String),
}

impl Invocation {
    /// Has a request answered: by the session in a mount, and by this process elsewhere.
    pub fn ask<R: Request>(&self, request: R) -> Result<R::Answer> {
        let Some((root, _)) = &self.mount else {
            return request.answer(&Asked::directly(self.workspace()?, &Caller::this_process()));
        };
        let exchange = || -> io::Result<Result<R::Answer, Failure>> {
            let mut file = File::options()
                .read(true)
                .write(true)
                .open(root.join(".kaiza").join(REQUEST_FILE))?;
            file.write_all(&serde_json::to_vec(&(R::NAME, request))?)?;
            let mut answer = Vec::new();
            file.read_to_end(&mut answer)?;
            Ok(serde_json::from_slice(&answer)?)
        };
        exchange().context("cannot ask the session")?.map_err(|failure| match failure {
            Failure::Refused(refusal) => Error::Refused(refusal),
            Failure::Input(error) => Error::Input(error),
            Failure::Failed(cause) => Error::Failed(cause),
        })
    }

    /// Like [`Self::ask`], for a request that needs a session. Outside a mount one is started for
    /// it, with `grant`.
    pub fn ask_with<R: Request>(&self, grant: &Grant, request: R) -> Result<R::Answer> {
        if self.is_mounted() {
            return self.ask(request);
        }
        self.in_session(grant, |asked| request.answer(asked))
    }

    /// Does `work` in a short session that has no mount.
    pub(super) fn in_session<T>(
        &self,
        grant: &Grant,
        work: impl FnOnce(&Asked) -> Result<T>,
    ) -> Result<T> {
        let workspace = self.workspace()?;
        let mounted = grant.start_at(workspace.site.root.clone(), Protection::Mount);
        Session::briefly(workspace.clone(), mounted, |session| {
            let done =
                work(&Asked { workspace, session: Some(session), caller: &Caller::this_process() });
            workspace.signing.close_own_plan(&session.mounted).and(done)
        })
    }
}
