//! `verify` and `recover`.

use clap::Args;

use super::output::count;
use super::{Context, Exit};
use crate::history;
use crate::ops::recover;
use crate::types::{Result, printable};

/// Check the ledger's chain, its seals and statements, and the plans
#[derive(Args)]
#[command(after_help = "Example: kaizafs verify")]
pub struct Verify {}

impl Verify {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let found = history::verify(context.here()?.workspace()?)?;
        context.out.report(&found, |out| {
            found.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
            for path in &found.duplicates {
                writeln!(
                    out,
                    "Note: {path} is a copy of an approved plan; `kaizafs recover` removes it."
                )?;
            }
            let Some(trust) = found.trust.filter(|_| found.ok) else {
                return writeln!(out, "NOT VERIFIED.");
            };
            let counts = [
                (found.entries, "entry"),
                (found.seals, "seal"),
                (found.statements, "statement"),
                (found.plans as u64, "plan"),
            ];
            writeln!(
                out,
                "Verified {}.\nWorkspace id: {trust}",
                counts.map(|(number, noun)| count(number, noun)).join(", ")
            )
        })?;
        Ok(if found.ok { Exit::Done } else { Exit::No })
    }
}

/// Restore plan files and governance.json from the store
#[derive(Args)]
#[command(after_help = "Example: kaizafs recover")]
pub struct Recover {}

impl Recover {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let repairs = recover::recover(context.here()?.workspace()?)?;
        context.out.report(&repairs, |out| match repairs.is_empty() {
            true => writeln!(out, "Nothing needs recovering."),
            false => repairs
                .iter()
                .try_for_each(|repair| writeln!(out, "Put right: {}.", printable(&repair.found))),
        })
    }
}
