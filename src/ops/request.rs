//! Operations that also work inside a mount, where they go through `.kaiza/request`.
//!
//! A request has its session's role, and none can approve. It is a file because agents' own
//! sandboxes block sockets.

use std::fs::File;
use std::io::{self, Read, Write};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Grant, Invocation};
use crate::gate::Writer;
use crate::types::{Context, Error, InputError, Refusal, Result};
use crate::workspace::{Caller, Mounted, Protection, Session, Workspace};

pub(crate) const REQUEST_FILE: &str = "request";

/// Who asks, and of what.
pub struct Asked<'a> {
    pub workspace: &'a Workspace,
    /// The session in whose mount the request was made.
    pub session: Option<&'a Session>,
    pub caller: &'a Caller,
}

impl Asked<'_> {
    /// Whether the caller is the user that this process runs as.
    pub fn is_by_owner(&self) -> bool {
        self.caller.owner.uid == rustix::process::geteuid().as_raw()
    }

    pub fn writer(&self) -> Writer {
        self.session.map(|session| session.writer().clone()).unwrap_or_default()
    }
}

pub trait Request: Serialize + DeserializeOwned {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned;

    fn answer(self, asked: &Asked) -> Result<Self::Answer>;
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    Refused(Box<Refusal>),
    Input(InputError),
    Failed(String),
}

impl Invocation {
    pub fn ask<R: Request>(&self, request: R) -> Result<R::Answer> {
        let Some((root, _)) = &self.mount else {
            let workspace = self.workspace()?;
            return request.answer(&Asked {
                workspace,
                session: None,
                caller: &Caller::this_process(),
            });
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
}

impl Invocation {
    pub fn is_mounted(&self) -> bool {
        self.mount.is_some()
    }

    /// In a mount its session answers, whatever the grant. Elsewhere one is made for the request.
    pub fn ask_with<R: Request>(&self, grant: &Grant, request: R) -> Result<R::Answer> {
        if self.is_mounted() {
            return self.ask(request);
        }
        self.in_session(grant, |asked| request.answer(asked))
    }

    pub(crate) fn in_session<T>(
        &self,
        grant: &Grant,
        work: impl FnOnce(&Asked) -> Result<T>,
    ) -> Result<T> {
        let workspace = self.workspace()?;
        let mounted = Mounted {
            mountpoint: workspace.site.root.clone(),
            protection: Protection::Mount,
            role: grant.role,
            plans: grant.plans.clone(),
            own_plan: grant.own_plan,
            started: Timestamp::now(),
        };
        Session::briefly(workspace.clone(), mounted, |session| {
            let done =
                work(&Asked { workspace, session: Some(session), caller: &Caller::this_process() });
            workspace.close_own_plan(&session.mounted).and(done)
        })
    }
}

impl Asked<'_> {
    pub(crate) fn in_session(&self) -> Result<&Session> {
        self.session.ok_or_else(|| Error::Failed("this request needs a session".into()))
    }
}
