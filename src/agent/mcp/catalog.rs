//! Every tool that the server has, and what each is used for.

use super::tasks;
use super::tool::{Tool, Use, tool};
use super::tools::{
    Bootstrap, CheckWrite, CitePlan, LintPlan, ListPlans, ProposePlan, ReadAuditLog, ReadPlan,
    Verify, WaitForApproval, WhyRefused, WriteFile,
};

pub(super) const TOOLS: &[Tool] = &[
    tool::<ListPlans>("list_plans", Use::Read),
    tool::<ReadPlan>("read_plan", Use::Read),
    tool::<LintPlan>("lint_plan", Use::Read),
    tool::<ProposePlan>("propose_plan", Use::Propose),
    tool::<WaitForApproval>("wait_for_approval", Use::Await),
    tool::<CitePlan>("cite_plan", Use::Cite),
    tool::<CheckWrite>("check_write", Use::Foresee),
    tool::<WriteFile>("write_file", Use::Write),
    tool::<tasks::TaskStatus>("task_status", Use::Read),
    tool::<tasks::Checkpoint>("checkpoint", Use::Advance),
    tool::<tasks::ClosePlan>("close_plan", Use::Advance),
    tool::<WhyRefused>("why_refused", Use::Read),
    tool::<ReadAuditLog>("read_audit_log", Use::Read),
    tool::<Verify>("verify_workspace_integrity", Use::Read),
    tool::<Bootstrap>("bootstrap_create_foundation_plan", Use::Bootstrap),
];
