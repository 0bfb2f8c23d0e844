//! Reading the past: diffs, the auditor's view, verification, reports, and what an undo would do.

mod activity;
mod audit;
mod chain;
mod commits;
mod counts;
mod drift;
mod lost_tests;
mod net_changes;
mod own_work;
mod patch;
mod reached;
mod report;
mod stat;
mod subject;
mod task;
mod undo;
mod undone;

pub(crate) use activity::Activity;
pub(crate) use audit::export::export;
pub(crate) use audit::plan_files::{Audience, PlanFile};
pub(crate) use audit::status::{PlanStatus, link_names};
pub(crate) use chain::mirrors::{Sequel, ends_in_seal};
pub(crate) use chain::query::{Chains, has_checkpoint};
pub(crate) use chain::read::walk;
pub(crate) use chain::salvage::salvage;
pub use chain::verification::Verification;
pub use chain::verify::verify;
pub(crate) use chain::verify::verify_with;
pub(crate) use commits::attest::{attest, attest_uncommitted};
pub(crate) use commits::explain::explain_in;
pub(crate) use commits::explain::{Range, explain, first_unexplained, plans_between};
pub(crate) use commits::route::{Attested, Class};
pub(crate) use counts::{ByPath, Counts, Period, counts, paths_under};
pub(crate) use drift::unadopted;
pub(crate) use net_changes::{by_worktree, with_undos};
pub(crate) use own_work::own_work;
pub(crate) use patch::diff::{write_diff, write_patch};
pub(crate) use reached::Reaches;
pub(crate) use report::compose::{Report, report_plan, report_range};
pub(crate) use report::markdown::write_markdown;
pub(crate) use stat::{FileStat, LineCounts, changed_files};
pub(crate) use subject::subject;
pub(crate) use task::{CheckpointStatus, PhaseState, Task};
pub(crate) use undo::preview::{Preview, Target, preview};
pub(crate) use undo::sessions::{changed_git, last_session};
pub(crate) use undo::steps::steps_to;
pub(crate) use undone::{Extent, UndoneCounts};

/// A callback for long work, given how much is done and how much there is.
pub(crate) type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
