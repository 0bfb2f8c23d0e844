//! Answers the requests that are written to a mount's `.kaiza/request`.

use serde_json::Value;

use crate::ops::agent::{briefing, edit};
use crate::ops::history::audit;
use crate::ops::plans::{self, cite, proposal};
use crate::ops::remote::relay;
use crate::ops::request::Failure;
use crate::ops::review::why;
use crate::ops::task::{self, checkpoint, jobs};
use crate::ops::team::git_hooks;
use crate::ops::{Asked, Request, policy, status};
use crate::types::{Context, Error, Result};

fn answer_as<R: Request>(request: Value, asked: &Asked) -> Result<Value> {
    let request: R = serde_json::from_value(request)
        .map_err(|cause| Error::input(format!("bad request: {cause}")))?;
    serde_json::to_value(request.answer(asked)?).context("cannot encode the answer")
}

/// Answers one request. Its bytes come from inside a sandbox, and may be anything.
pub fn answer(asked: &Asked, request: &[u8]) -> Vec<u8> {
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
            git_hooks::Trailers,
            proposal::Approval,
            proposal::Submit,
            relay::Poll,
            relay::Start,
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
    serde_json::to_vec(&answer).unwrap_or_else(|cause| {
        log::error!("cannot encode the answer to a request: {cause}");
        Vec::new()
    })
}
