//! Reading the past: diffs, the auditor's view, verification, reports, and what an undo would do.

mod attest;
mod audit;
mod authority;
mod binary;
mod commits;
mod counts;
mod diff;
mod drift;
mod export;
mod markdown;
mod mirrors;
mod reach;
mod read;
mod report;
mod routes;
mod salvage;
mod task;
mod undo;
mod verify;
mod walk;

pub use attest::{attest, attest_uncommitted};
pub use audit::{PlanStatus, changes, link_names};
pub use commits::{Explained, Range, explain, plans_between};
pub use counts::{ByPath, Counts, Period, counts, paths_under};
pub use diff::{landed_in_one_tree, net_steps, write_diff, write_patch};
pub use drift::{Drifted, unadopted};
pub use export::export;
pub use markdown::write_markdown;
pub use mirrors::{Chains, Seen, Sequel, ends_in_seal, has_checkpoint};
pub use read::walk;
pub use report::{Report, report_plan, report_range};
pub use routes::Class;
pub use salvage::salvage;
pub use task::{CheckpointStatus, PhaseState, Task, TaskPhase};
pub use undo::{Preview, Target, changed_git, last_session, preview, steps_to, with_undos};
pub use verify::{Verification, verify, verify_with};

/// Told how much of how much is done.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
