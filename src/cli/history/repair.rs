//! `recover` and `gc`.

use clap::Args;

use crate::cli::terminal::output::count;
use crate::cli::terminal::progress::Meter;
use crate::cli::{Context, Exit};
use crate::ops::history::{gc, recover};
use crate::types::{Result, printable};

/// Rebuild the indexes, continue a damaged ledger, and restore plan files and governance.json
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs recover")]
pub struct Recover {}

impl Recover {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let repairs = Meter::during("Recovering", |progress| {
            recover::recover(&context.invocation()?, progress)
        })?;
        context.out.report(&repairs, |out| {
            if repairs.is_empty() {
                writeln!(out, "Nothing needs recovering.")
            } else {
                repairs.iter().try_for_each(|repair| {
                    writeln!(out, "Put right: {}.", printable(&repair.found))
                })
            }
        })
    }
}

/// Drop the file versions of plans that ended longer ago than the policy's retention
#[derive(Args)]
#[command(after_help = "Example:\n  kaizafs gc")]
pub struct Gc {}

impl Gc {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let invocation = context.invocation()?;
        let done =
            Meter::during("Collecting", |progress| gc::collect(invocation.workspace()?, progress))?;
        context.out.report(&done, |out| {
            let bytes = count(done.freed_bytes, "byte");
            let plans = count(done.plans.len(), "plan");
            writeln!(out, "Freed {bytes}; {plans} past retention.")
        })
    }
}
