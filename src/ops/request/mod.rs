//! Operations that also work inside a mount, where they go through `.kaiza/request`.
//!
//! A request has its session's role, and none can approve. It is a file because agents' own
//! sandboxes block sockets.

mod unmounted;

use std::fs::File;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent::{briefing, edit};
use super::history::audit;
use super::plans::{self, cite, proposal};
use super::review::why;
use super::task::{self, checkpoint, jobs};
use super::{Invocation, policy, status};
use crate::gate::Writer;
use crate::types::{Context, Error, InputError, Refusal, Result};
use crate::workspace::{Caller, Session, Workspace};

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
enum Failure {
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

fn answer_as<R: Request>(request: Value, asked: &Asked) -> Result<Value> {
    let request: R = serde_json::from_value(request)
        .map_err(|cause| Error::input(format!("bad request: {cause}")))?;
    serde_json::to_value(request.answer(asked)?).context("cannot encode the answer")
}

/// The bytes come from inside a sandbox, and may be anything.
pub(crate) fn answer(asked: &Asked, request: &[u8]) -> Vec<u8> {
    let dispatch = || {
        let (name, request): (String, Value) = serde_json::from_slice(request)
            .map_err(|cause| Error::input(format!("bad request: {cause}")))?;
        macro_rules! one_of {
            ($($request:ty),*) => {
                match name.as_str() {
                    $(<$request>::NAME => answer_as::<$request>(request, asked),)*
                    _ => Err(Error::input(format!("there is no request `{name}`"))),
                }
            };
        }
        one_of!(
            audit::Log,
            audit::Verify,
            briefing::Brief,
            briefing::Who,
            checkpoint::List,
            checkpoint::Make,
            checkpoint::Show,
            jobs::Poll,
            task::List,
            task::Show,
            edit::Check,
            edit::Write,
            super::team::git_hooks::Trailers,
            proposal::Approval,
            proposal::Submit,
            status::Ask,
            why::Why,
            cite::Cite,
            cite::List,
            policy::Show,
            plans::List,
            plans::Show,
            plans::Lint,
            plans::Propose,
            plans::ProposeWider
        )
    };
    let answer = dispatch().map_err(|error| match error {
        Error::Refused(refusal) => Failure::Refused(refusal),
        Error::Input(error) => Failure::Input(error),
        other => Failure::Failed(other.to_string()),
    });
    serde_json::to_vec(&answer).unwrap_or_default()
}
