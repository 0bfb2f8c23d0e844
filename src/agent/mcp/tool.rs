//! What an MCP tool is: its schema, who is offered it, and the call in which it runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::handler::server::common::schema_for_type;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Client;
use crate::ops::{Invocation, Request};
use crate::types::{Error, RelPath, Result, Role};

/// How long a tool waits by default. Clients commonly give up on a call after a minute.
const WAIT_SECONDS: u32 = 50;

const LONGEST_WAIT_SECONDS: u32 = 3600;

/// What a tool is for, which decides the roles that are offered it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Propose,
    Await,
    Foresee,
    Cite,
    Write,
    Advance,
    Bootstrap,
}

pub(super) struct Tool {
    pub name: &'static str,
    used_to: Use,
    schema: fn() -> Arc<JsonObject>,
    pub call: fn(&Call, Value) -> Result<Value>,
}

/// A tool's arguments. Their schema and comments describe the tool to the model.
pub(super) trait Arguments: DeserializeOwned + JsonSchema + 'static {
    fn run(self, call: &Call) -> Result<Value>;
}

pub const fn tool<A: Arguments>(name: &'static str, used_to: Use) -> Tool {
    let call = |call: &Call, arguments| match serde_json::from_value::<A>(arguments) {
        Ok(arguments) => arguments.run(call),
        Err(cause) => Err(Error::input(format!("bad arguments: {cause}"))),
    };
    Tool { name, used_to, schema: schema_for_type::<A>, call }
}

impl Tool {
    pub fn is_offered(&self, role: Role, invocation: &Invocation) -> bool {
        match self.used_to {
            Use::Read => true,
            Use::Propose => role.may_propose(),
            Use::Await => role != Role::Auditor,
            Use::Foresee | Use::Cite | Use::Write | Use::Advance => role.may_write(),
            Use::Bootstrap => role.may_propose() && !invocation.is_sandboxed(),
        }
    }

    pub fn is_harmless(&self) -> bool {
        !matches!(self.used_to, Use::Write | Use::Bootstrap)
    }

    pub fn describe(&self) -> rmcp::model::Tool {
        let mut schema = Arc::unwrap_or_clone((self.schema)());
        schema.remove("title");
        schema.entry("properties").or_insert(json!({}));
        let about = schema.remove("description").unwrap_or_default();
        let hints = ToolAnnotations::new()
            .read_only(matches!(self.used_to, Use::Read | Use::Await | Use::Foresee))
            .destructive(!self.is_harmless())
            .open_world(false);
        let about = about.as_str().unwrap_or_default().replace('\n', " ");
        rmcp::model::Tool::new(self.name, about, schema).with_annotations(hints)
    }
}

/// One call of a tool.
pub(super) struct Call<'a> {
    pub client: &'a Client,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Call<'_> {
    /// Returns a test for whether to stop waiting: after `seconds`, or once the call is cancelled.
    pub fn time_limit(&self, seconds: Option<u32>) -> impl Fn() -> bool {
        let seconds = seconds.unwrap_or(WAIT_SECONDS).min(LONGEST_WAIT_SECONDS);
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        move || Instant::now() >= deadline || (self.is_cancelled)()
    }

    pub fn ask<R: Request>(&self, request: R) -> Result<R::Answer> {
        self.client.invocation.ask_with(&self.client.grant, request)
    }

    /// Turns a path argument into one from the root. A relative path starts at the root, as those
    /// in answers do.
    pub fn locate(&self, path: Option<&str>) -> Result<RelPath> {
        let full = self.client.invocation.visible_root()?.join(path.unwrap_or_default());
        self.client.invocation.locate(&full.canonicalize().unwrap_or(full))
    }
}
