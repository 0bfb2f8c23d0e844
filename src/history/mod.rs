//! Reading the past: diffs, the auditor's view, verification, reports, and what an undo would do.

mod audit;
mod chain;
mod commits;
mod counts;
mod drift;
mod lost_tests;
mod net_changes;
mod patch;
mod report;
mod task;
mod undo;

pub use audit::export::export;
pub use audit::status::{PlanStatus, changes, link_names};
pub use chain::mirrors::{Sequel, ends_in_seal};
pub use chain::query::{Chains, has_checkpoint};
pub use chain::read::walk;
pub use chain::salvage::salvage;
pub use chain::verification::Verification;
pub use chain::verify::{verify, verify_with};
pub use commits::attest::{attest, attest_uncommitted};
pub use commits::explain::{Explained, Range, explain, plans_between};
pub use commits::route::Class;
pub use counts::{ByPath, Counts, Period, counts, paths_under};
pub use drift::{Drifted, unadopted};
pub use net_changes::{landed_in_one_tree, with_undos};
pub use patch::diff::{write_diff, write_patch};
pub use report::compose::{Report, report_plan, report_range};
pub use report::markdown::write_markdown;
pub use task::{CheckpointStatus, PhaseState, Task, TaskPhase};
pub use undo::preview::{Preview, Target, preview};
pub use undo::sessions::{changed_git, last_session};
pub use undo::steps::steps_to;

/// A callback for long work, given how much is done and how much there is.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
