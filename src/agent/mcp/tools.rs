//! The tools for plans, writes and the ledger. Each one's arguments are a type, whose comments the
//! model reads.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool::{Arguments, Call};
use crate::history::PlanStatus;
use crate::ledger::Outcome;
use crate::ops::agent::edit::{self, Edit};
use crate::ops::history::audit;
use crate::ops::plans::{self, cite, proposal};
use crate::ops::read_input;
use crate::ops::review::why;
use crate::ops::setup::bootstrap::{self, Foundation};
use crate::plan::{self, Kind};
use crate::state::Status;
use crate::types::reach::Reach;
use crate::types::{Error, Result};

const POLL: Duration = Duration::from_millis(100);

fn summary(plan: &PlanStatus) -> Value {
    let PlanStatus { id, status, purpose, scope, expires, superseded_by, .. } = plan;
    json!({"id": id, "status": status, "purpose": purpose, "scope": scope, "expires": expires,
        "superseded_by": superseded_by})
}

fn within_limit(content: String) -> Result<String> {
    let cause = format!("the content is larger than the limit of {} MiB", edit::MAX_BYTES >> 20);
    if edit::fits(&content) { Ok(content) } else { Err(Error::input(cause)) }
}

/// List the workspace's approved plans that are active.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListPlans {
    /// Also list those that have ended.
    #[serde(default)]
    all: bool,
}

impl Arguments for ListPlans {
    fn run(self, call: &Call) -> Result<Value> {
        let plans = call.ask(plans::List)?;
        let wanted = plans.iter().filter(|plan| self.all || plan.status == Status::Active);
        Ok(json!({"plans": wanted.map(summary).collect::<Vec<_>>()}))
    }
}

/// Read an approved plan.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadPlan {
    /// Its id, or the first 6 or more digits.
    #[serde(alias = "id")]
    plan: String,
}

impl Arguments for ReadPlan {
    fn run(self, call: &Call) -> Result<Value> {
        let (plan, bytes) = call.ask(plans::Show { id: self.plan })?;
        Ok(json!({"plan": summary(&plan), "content": String::from_utf8_lossy(&bytes)}))
    }
}

/// Check that a proposal could be approved as it is. Give `path` or `content`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LintPlan {
    path: Option<String>,
    content: Option<String>,
}

impl Arguments for LintPlan {
    fn run(self, call: &Call) -> Result<Value> {
        let (name, bytes) = match (self.path, self.content) {
            (None, Some(content)) => ("the plan".into(), content.into_bytes()),
            (Some(path), None) => {
                let path = call.locate(Some(&path))?;
                let file = call.client.invocation.visible_root()?.join(path.as_path());
                (path.to_string(), read_input(&file, plan::MAX_BYTES)?)
            }
            _ => return Err(Error::input("give either `path` or `content`")),
        };
        crate::types::decode(&bytes, "plan", plan::MAX_BYTES)?;
        Ok(json!({"ok": true, "notes": call.ask(plans::Lint { name, bytes })?}))
    }
}

/// Write a proposal for the person to approve. It permits nothing until they do. Give `purpose` and
/// `scope`; or `extends` and `scope`, to widen a plan; or only `content`, a whole plan with its header.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProposePlan {
    /// What the change is for, in a line.
    purpose: Option<String>,
    /// The files, directories and globs to be changed, from the workspace's root.
    #[serde(default)]
    scope: Vec<String>,
    /// The hosts to connect to, such as `api.example.com` or `localhost:5432`.
    #[serde(default)]
    network: Vec<String>,
    /// The secrets to read, such as `.env` or `$STRIPE_KEY`.
    #[serde(default)]
    secrets: Vec<String>,
    /// The branches to push.
    #[serde(default)]
    push: Vec<String>,
    /// The steps, in Markdown.
    content: Option<String>,
    /// The id of an active plan that is too narrow.
    extends: Option<String>,
}

impl Arguments for ProposePlan {
    fn run(self, call: &Call) -> Result<Value> {
        fn read<T: std::str::FromStr>(entries: &[String]) -> Result<Vec<T>, T::Err> {
            entries.iter().map(|entry| entry.parse()).collect()
        }
        let Self { purpose, scope, network, secrets, push, content, extends } = self;
        let reach =
            Reach { network: read(&network)?, secrets: read(&secrets)?, push: read(&push)? };
        let wanted = plan::Wanted { scope, reach };
        let submit = |text| {
            call.ask(proposal::Submit { text: within_limit(text)?, unfinished: false })
                .map(|it| it.path)
        };
        let path = match (purpose, content, extends, wanted.is_empty()) {
            (None, None, Some(id), false) => call.ask(plans::ProposeWider { id, more: wanted }),
            (None, Some(whole), None, true) => submit(whole),
            (Some(purpose), steps, None, false) => {
                let header =
                    plan::propose_wanted(&purpose, &wanted, Kind::Ordinary, Timestamp::now(), None);
                submit(
                    header + &steps.map(|it| format!("\n{}\n", it.trim_end())).unwrap_or_default(),
                )
            }
            _ => Err(Error::input(
                "give `purpose` and `scope`, `extends` and `scope`, or only `content`",
            )),
        }?;
        let next = format!(
            "Ask the person to run `kaizafs plan approve {path}`, and call wait_for_approval."
        );
        Ok(json!({"path": path, "status": "proposed", "next": next}))
    }
}

/// Wait until the person approves or rejects a proposal. If the status is still `waiting`, call it again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForApproval {
    /// The proposal's file.
    path: String,
    /// 50 if left out, and 3600 at most.
    timeout_seconds: Option<u32>,
}

impl Arguments for WaitForApproval {
    fn run(self, call: &Call) -> Result<Value> {
        let gives_up = call.time_limit(self.timeout_seconds);
        let path = call.locate(Some(&self.path))?;
        loop {
            match call.ask(proposal::Approval { path: path.clone() })? {
                proposal::Answer::Approved(plan) => {
                    let is_sandboxed = call.client.invocation.is_sandboxed();
                    let next = (!is_sandboxed).then_some("Call cite_plan to use it.");
                    return Ok(json!({"status": "approved", "plan": summary(&plan), "next": next}));
                }
                proposal::Answer::Rejected { reason } => {
                    let next =
                        "Do not propose the same again. Go on without it, or ask the person.";
                    return Ok(json!({"status": "rejected", "reason": reason, "next": next}));
                }
                proposal::Answer::Waiting if gives_up() => return Ok(json!({"status": "waiting"})),
                proposal::Answer::Waiting => {}
            }
            std::thread::sleep(POLL);
        }
    }
}

/// Say that changes at and below a path are made under an approved plan.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CitePlan {
    /// Its id, or the first 6 or more digits.
    #[serde(alias = "id")]
    plan: String,
    /// The whole workspace, if left out.
    path: Option<String>,
}

impl Arguments for CitePlan {
    fn run(self, call: &Call) -> Result<Value> {
        let path = call.locate(self.path.as_deref())?;
        let plan = call.ask(cite::Cite { path: path.clone(), plan: Some(self.plan) })?;
        Ok(json!({"plan": plan, "path": path}))
    }
}

/// Ask whether a write would pass the gates, under the plans that apply now. Nothing is written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckWrite {
    /// From the workspace's root, or absolute.
    path: String,
    /// The whole new file. Without it, only the path is checked.
    content: Option<String>,
}

impl Arguments for CheckWrite {
    fn run(self, call: &Call) -> Result<Value> {
        let edit = self.content.map(within_limit).transpose()?.map_or(Edit::Open, Edit::Write);
        match call.ask(edit::Check { path: call.locate(Some(&self.path))?, edit }) {
            Ok(it) => {
                Ok(json!({"allowed": true, "plan": it.plan, "needs_review": it.needs_review}))
            }
            Err(Error::Refused(refusal)) => Ok(json!({"allowed": false, "refusal": refusal})),
            Err(error) => Err(error),
        }
    }
}

/// Create or replace a text file, through the gates. A refused file stays as it was.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// From the workspace's root, or absolute.
    path: String,
    /// The whole new file.
    content: String,
    /// The id of the plan to write under. If left out, the plans that apply now.
    plan: Option<String>,
}

impl Arguments for WriteFile {
    fn run(self, call: &Call) -> Result<Value> {
        let path = call.locate(Some(&self.path))?;
        let content = within_limit(self.content)?;
        Ok(json!(call.ask(edit::Write { path, content, plan: self.plan })?))
    }
}

/// Give the reason for the latest refusal, and the next step.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WhyRefused {
    /// Only at or below this path.
    path: Option<String>,
}

impl Arguments for WhyRefused {
    fn run(self, call: &Call) -> Result<Value> {
        Ok(json!({"refusal": call.ask(why::Why { path: call.locate(self.path.as_deref())? })?}))
    }
}

/// Read the newest entries of the ledger, oldest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadAuditLog {
    /// Only under this plan.
    plan: Option<String>,
    /// Only at or below this path.
    path: Option<String>,
    /// Only `ok`, or only `refused`.
    #[schemars(with = "Option<String>")]
    result: Option<Outcome>,
    /// Only before the entry with this `seq`, to page back.
    before_seq: Option<u64>,
    /// 20 if left out, and 1000 at most.
    limit: Option<usize>,
}

impl Arguments for ReadAuditLog {
    fn run(self, call: &Call) -> Result<Value> {
        let Self { plan, path, result, before_seq, limit } = self;
        let path = path.map(|path| call.locate(Some(&path))).transpose()?;
        let last = limit.unwrap_or(20);
        Ok(json!({"entries": call.ask(audit::Log { plan, path, result, before_seq, last })?}))
    }
}

/// Check the ledger's chain, its signatures and the plans.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verify {}

impl Arguments for Verify {
    fn run(self, call: &Call) -> Result<Value> {
        call.ask(audit::Verify)
    }
}

/// Set up a new workspace with its first plan. It works once, and only with a payload that the
/// holder of the bootstrap secret has signed.
#[derive(Deserialize, JsonSchema)]
pub struct Bootstrap {
    /// The first plan's text.
    #[serde(alias = "planContent")]
    content: String,
    payload: Payload,
    /// HMAC-SHA256 of the payload, in hex.
    signature: String,
}

/// The text that was signed, or its fields, if they were signed as compact JSON in the usual order.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Payload {
    Text(String),
    Fields(#[schemars(with = "JsonObject")] bootstrap::Payload),
}

impl Arguments for Bootstrap {
    fn run(self, call: &Call) -> Result<Value> {
        let payload = match self.payload {
            Payload::Text(text) => text,
            Payload::Fields(fields) => {
                serde_json::to_string(&fields).map_err(std::io::Error::from)?
            }
        };
        let plan = Foundation { file: Path::new("the first plan"), bytes: self.content.as_bytes() };
        Ok(json!(bootstrap::bootstrap(&call.client.invocation, &plan, &payload, &self.signature)?))
    }
}
