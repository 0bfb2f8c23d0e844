//! Reading the past: diffs, the auditor's view, verification, reports, and what an undo would do.

mod audit;
mod chain;
mod commits;
mod counts;
mod drift;
mod patch;
mod report;
mod task;
mod undo;

pub use audit::export::export;
pub use audit::status::{PlanStatus, changes, link_names};
pub use chain::mirrors::{Chains, Seen, Sequel, ends_in_seal, has_checkpoint};
pub use chain::read::walk;
pub use chain::salvage::salvage;
pub use chain::verify::{Verification, verify, verify_with};
pub use commits::attest::{attest, attest_uncommitted};
pub use commits::explain::{Explained, Range, explain, plans_between};
pub use commits::routes::Class;
pub use counts::{ByPath, Counts, Period, counts, paths_under};
pub use drift::{Drifted, unadopted};
pub use patch::diff::{landed_in_one_tree, net_steps, write_diff, write_patch};
pub use report::compose::{Report, report_plan, report_range};
pub use report::markdown::write_markdown;
pub use task::{CheckpointStatus, PhaseState, Task, TaskPhase};
pub use undo::{Preview, Target, changed_git, last_session, preview, steps_to, with_undos};

/// Told how much of how much is done.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
