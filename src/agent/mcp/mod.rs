//! The MCP server, over standard input and output. It is the only user of tokio.

mod catalog;
mod tasks;
mod tool;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tool::{Call, Tool};

use crate::ops::agent::briefing::Who;
use crate::ops::plans::Options;
use crate::ops::{Grant, Invocation};
use crate::types::{Context, Error, InputError, Result, Role};
use catalog::TOOLS;

pub(super) const NAME: &str = "kaizafs";

const INSTRUCTIONS: &str = "Files in this workspace change only under a plan that a person has \
    approved. Look for one with list_plans; otherwise call propose_plan, tell the person, and call \
    wait_for_approval. Your usual editing tools then work within its scope. After a \"Permission \
    denied\", call why_refused. No tool approves a plan.";

/// The tools that change no code, and so need no question to the person.
pub(super) fn harmless_tools() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().filter(|tool| tool.is_harmless()).map(|tool| tool.name)
}

/// Where the client works, and what it may do there.
struct Client {
    invocation: Invocation,
    grant: Grant,
}

struct Server(Arc<Client>);

/// Serves until the client closes its end. A mount's session has its role and plans already.
pub fn serve(invocation: Invocation, role: Option<Role>, plans: Vec<String>) -> Result<()> {
    let grant = if invocation.is_mounted() {
        let own = invocation.ask(Who)?;
        if role.is_some_and(|role| role != own) || !plans.is_empty() {
            let cause = format!("in a mount the session's plans and its role, {own}, apply");
            return Err(InputError::new(cause).hint("Leave out --role and --plan.").into());
        }
        Grant { role: own, ..Grant::default() }
    } else {
        let role = role.unwrap_or_default();
        match (role, plans.is_empty()) {
            (Role::Operator, _) => return Err(Error::input("the operator role is for people")),
            // There may be no workspace yet.
            (_, true) => Grant { role, ..Grant::default() },
            (_, false) => Options { plans, role, ..Options::default() }.grant(&invocation)?,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let served = runtime.block_on(async {
        let server = Server(Arc::new(Client { invocation, grant }));
        match server.serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(running) => running.waiting().await.map(drop).context("the MCP server failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(Error::input(format!("the MCP client did not start: {cause}"))),
        }
    });
    // A write gets time to finish. The thread that reads standard input may never.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    served
}

impl Server {
    fn offered(&self) -> impl Iterator<Item = &'static Tool> {
        TOOLS.iter().filter(|tool| tool.is_offered(self.0.grant.role, &self.0.invocation))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(NAME, env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offered().map(Tool::describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.offered().find(|tool| tool.name == request.name) else {
            let name = &request.name;
            let role = self.0.grant.role;
            let cause = format!("there is no tool `{name}` here for the {role} role");
            return Err(ErrorData::invalid_params(cause, None));
        };
        let client = self.0.clone();
        let arguments = request.arguments.unwrap_or_default();
        let work = move || {
            let call = Call { client: &client, is_cancelled: &|| context.ct.is_cancelled() };
            (tool.call)(&call, Value::Object(arguments))
        };
        let done = tokio::task::spawn_blocking(work).await;
        Ok(result(done.context("the tool failed").flatten()).into())
    }
}

/// Turns an error into a tool's result, which the model reads, rather than a fault in the protocol.
fn result(done: Result<Value>) -> CallToolResult {
    let error = match done {
        Ok(value) => return CallToolResult::structured(value),
        Err(error) => error,
    };
    let mut result = CallToolResult::error(vec![ContentBlock::text(format!("kaizafs: {error}"))]);
    if let Error::Refused(refusal) = error {
        result.structured_content = Some(json!({"error": refusal}));
    }
    result
}
